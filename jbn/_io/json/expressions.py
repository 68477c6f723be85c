"""A formula as data: steps that each apply one of a fixed list of operations. No text is ever run as code."""

import math
from collections.abc import Sequence
from typing import Any

from jbn._cpd import MAX_STEPS, OPERATIONS, Expression, Step
from jbn._io.json.values import Value

_NOT_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}
"""JSON has no numbers for these."""


def describe_expression(expression: Expression, parents: Sequence[str]) -> dict[str, Any]:
    def operand(place: int) -> str | int:
        return parents[place] if place < len(parents) else place - len(parents)

    def describe(step: Step) -> dict[str, Any]:
        if step.operands:
            return {step.operation: [*map(operand, step.operands)]}
        return {"constant": step.constant if math.isfinite(step.constant) else str(step.constant)}

    return {"steps": [*map(describe, expression.steps)], "result": operand(expression.result)}


def read_expression(steps: Value, result: Value, parents: Sequence[str]) -> Expression:
    places, done = {name: place for place, name in enumerate(parents)}, list[Step]()

    def place(operand: Value) -> int:
        if isinstance(operand.raw, str):
            return places[operand.choice(places)]
        return len(parents) + operand.position(len(done), "earlier steps, or the name of a parent")

    if isinstance(steps.raw, list) and len(steps.raw) > MAX_STEPS:
        raise steps.fault(f"has {len(steps.raw):,} steps, and the limit is {MAX_STEPS:,}")
    for step in steps.items():
        if len(members := step.members()) != 1:
            raise step.fault("must have one key: 'constant', or the name of an operation")
        [(operation, value)] = members.items()
        if operation == "constant":
            done.append(Step(operation, (), _constant(value)))
            continue
        if operation not in OPERATIONS:
            raise step.fault(f"has the unknown operation {operation[:40]!r}. The known are {', '.join(OPERATIONS)}")
        if len(operands := value.items()) != (count := OPERATIONS[operation][0]):
            raise value.fault(f"must have {count} operand{'s' if count > 1 else ''}, and has {len(operands):,}")
        done.append(Step(operation, tuple(map(place, operands))))
    return Expression(len(parents), tuple(done), place(result))


def _constant(value: Value) -> float:
    return _NOT_FINITE[value.choice(_NOT_FINITE)] if isinstance(value.raw, str) else float(value.numbers(()))
