"""No program and no array makes the CPU kernel read out of bounds. `make sanitize` is what would show it."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from tasks import KINDS, random_task

from jbn._engine.executors import native
from jbn._engine.lowering.bytecode import source_number


def arguments(task, inputs):
    gradient = task.gradient_type(inputs)
    return {
        "program": native.program_of(task),
        "tables": inputs.tables,
        "weights": inputs.weights,
        "codes": inputs.codes,
        "scale": inputs.scale,
        "direction": inputs.directions[0] if task.along else np.zeros(0),
        "value": np.zeros(len(inputs.codes), task.dtype),
        "gradient": np.zeros(gradient.shape, gradient.dtype),
        "along": source_number(task.along[0] if task.along else None),
        "threads": 1,
    }


def with_a_fallback(task):
    problem = task.problem
    return replace(task, problem=replace(problem, support=None, likely_support=problem.support))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variant", ["plain", "sliced", "fallback"])
def test_a_damaged_program_is_refused_or_harmless(kind, variant, kernel):
    task, inputs = random_task(3, kind, 3, logs=variant == "sliced", sliced=variant == "sliced")
    given, rng, refused = (
        arguments(with_a_fallback(task) if variant == "fallback" else task, inputs),
        np.random.default_rng(0),
        0,
    )
    whole = given["program"]
    # A huge number of slices is valid, and only takes long.
    numbers = [0, 1, 2, 100] if variant == "sliced" else [0, 1, 2, 2**16, 2**31, 2**32 - 1]
    for _ in range(1_000):
        program = whole[: rng.integers(len(whole))].copy() if rng.random() < 0.05 else whole.copy()
        program[:4] = rng.integers(2**32, size=4)[: len(program)]  # the digest
        for place in rng.integers(len(program), size=rng.integers(1, 3)) if len(program) else ():
            program[place] = rng.choice([*numbers, int(program[place]) + 1, int(program[place]) - 1]) % 2**32
        try:
            with contextlib.suppress(MemoryError):
                kernel.contract(*(given | {"program": program}).values())
        except ValueError:
            refused += 1
    assert 200 < refused < 1_000


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["tables", "weights", "codes", "scale", "direction", "value", "gradient"])
def test_an_array_that_does_not_fit_is_refused(kind, name, kernel):
    given = arguments(*random_task(4, kind, 5))
    kernel.contract(*given.values())
    if not (array := given[name]).size:
        return
    misaligned = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    wrong = [array[..., :1].copy(), array.astype(np.float16), array[None, None], *[misaligned] * (array.itemsize > 1)]
    for other in wrong + ([array[:-1]] if array.ndim == 2 else []):
        with pytest.raises(ValueError, match=r"not fit|neither one axis"):
            kernel.contract(*(given | {name: other}).values())


def test_any_code_and_any_number_is_safe(kernel):
    rng, specials = np.random.default_rng(0), [0, -0.0, -1, np.nan, np.inf, -np.inf, 1e-320, 1e308, 1]
    for kind in KINDS:
        task, inputs = random_task(5, kind, logs=True)
        expected, _ = native.run(task, inputs)
        codes, weights = inputs.codes.astype(np.int32), inputs.weights.astype(np.float64)
        codes[::2], weights[::2] = (
            rng.integers(-(2**31), 2**31, codes[::2].shape),
            rng.choice(specials, weights[::2].shape),
        )
        found, _ = native.run(task, inputs._replace(codes=codes, weights=weights))
        np.testing.assert_allclose(found[1::2], expected[1::2], rtol=1e-12)
        native.run(task, inputs._replace(tables=rng.choice(specials, inputs.tables.shape)))
