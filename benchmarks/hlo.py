"""What a program that XLA has compiled for a GPU launches and moves, read from its HLO text.

Only the common path is counted. That is the branch of each conditional with the fewest launches, and the body of each
loop times its trip count, or once if XLA does not know the count.

A kernel reads each element that it needs once: repeated reads within a kernel are taken to hit the cache, and reads in
a later kernel to miss it. So a gather or a slice reads the size of its result, capped at that of its operand. A scatter
or a `dynamic-update-slice` that works in place touches the size of its update, with the same cap.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?(%\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?")
_ARRAY = re.compile(r"\b(pred|[a-z]+\d\w*)\[([\d,]*)\]")
_NAME = re.compile(r"%[\w.-]+")

_FREE = {"add-dependency", "after-all", "bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
_SELECTING = {"broadcast", "dynamic-slice", "gather", "slice"}
"""They read one element of their first operand for each of their result."""
_UPDATING = {"dynamic-update-slice", "scatter"}


@dataclass(frozen=True)
class Cost:
    launches: int = 0
    """Kernels, library calls and copies, among them the copy of a predicate to the host."""
    float64_launches: int = 0
    unknown_loops: int = 0
    """Loops with no known trip count. The host waits for the device at each of their turns."""
    conditionals: int = 0
    """The host waits for the device at each of these too."""
    bytes: int = 0
    flops: int = 0
    """Of matrix products only."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: int) -> "Cost":
        return Cost(*(a * times for a in astuple(self)))


class _Array(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> float:
        bits = re.search(r"\d+", self.dtype)
        return int(bits[0]) / 8 if bits else 1


class _Instruction(NamedTuple):
    name: str
    arrays: list[_Array]
    """Its result, or the members of that tuple."""
    opcode: str
    operands: list["_Instruction"]
    attributes: str

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays)

    def bytes_of(self, elements: float) -> float:
        """The bytes of so many of its elements, up to all of them."""
        return min(1, elements / max(self.size, 1)) * sum(array.size * array.itemsize for array in self.arrays)

    def named(self, attribute: str) -> list[str]:
        """The computations that an attribute names, which is given as a regular expression."""
        values = re.findall(rf"\b{attribute}=(%[\w.-]+|\{{.*?\}})", self.attributes)
        return _NAME.findall(" ".join(values))


class _Computation(NamedTuple):
    instructions: list[_Instruction]
    """Each comes after its operands."""
    root: _Instruction


def cost(text: str) -> Cost:
    """The cost of one call of a compiled module, given the result of its `as_text()`."""
    return sum((each for _, each in costs(text)), Cost())


def costs(text: str) -> list[tuple[str, Cost]]:
    """The same for each instruction on the common path that launches, by its name."""
    computations = _COMPUTATION.findall(text)
    (entry,) = (name for is_entry, name, _ in computations if is_entry)
    return list(_Module({name: body for _, name, body in computations}).path(entry))


class _Module(NamedTuple):
    bodies: dict[str, str]

    def computation(self, name: str) -> _Computation:
        by_name: dict[str, _Instruction] = {}
        for line in self.bodies[name].splitlines():
            if not (match := _INSTRUCTION.fullmatch(line)):
                raise ValueError(f"This line of HLO is not understood: {line[:200]}")
            result, types, opcode, operands, attributes = match.groups("")
            arrays = [_Array(dtype, _numbers(shape)) for dtype, shape in _ARRAY.findall(types)]
            by_name[result] = _Instruction(
                result, arrays, opcode, [by_name[x] for x in _NAME.findall(operands)], attributes
            )
            if line.lstrip().startswith("ROOT "):
                root = by_name[result]
        return _Computation(list(by_name.values()), root)

    def path(self, name: str) -> Iterator[tuple[str, Cost]]:
        for step in self.computation(name).instructions:
            if step.opcode in _FREE or step.opcode.endswith(("-done", "async-update")):
                continue
            if step.opcode == "while":
                yield from self._loop(step)
            elif step.opcode == "conditional":
                yield step.name, Cost(launches=1, conditionals=1)
                branches = (list(self.path(x)) for x in step.named("(?:true|false|branch)_computations?"))
                yield from min(branches, key=lambda branch: sum(each.launches for _, each in branch))
            elif step.opcode in ("call", "call-start", "async-start"):
                yield from self.path(*step.named("(?:to_apply|calls)"))
            else:
                yield step.name, self._kernel(step)

    def _loop(self, loop: _Instruction) -> Iterator[tuple[str, Cost]]:
        """With a known trip count, XLA never runs the condition."""
        body = self.path(*loop.named("body"))
        if trips := re.search(r'"known_trip_count":\{"n":"(\d+)"', loop.attributes):
            yield from ((name, each * int(trips[1])) for name, each in body)
        else:
            yield loop.name, Cost(launches=1, unknown_loops=1)
            yield from self.path(*loop.named("condition"))
            yield from body

    def _kernel(self, step: _Instruction) -> Cost:
        kernel = self.computation(*step.named("calls")) if step.opcode.startswith("fusion") else _alone(step)
        # A scatter into anything but an argument first fills its result, in a kernel of its own.
        launches = 1 + sum(x.opcode == "scatter" and not _is_in_place(x) for x in kernel.instructions)
        has_float64 = any(array.dtype == "f64" for x in kernel.instructions for array in x.arrays)
        return Cost(launches, launches * has_float64, bytes=round(_bytes_moved(kernel)), flops=self._flops(kernel))

    def _flops(self, kernel: _Computation) -> int:
        flops = 0
        for step in kernel.instructions:
            if step.opcode == "fusion":
                flops += self._flops(self.computation(*step.named("calls")))
            elif axes := re.search(r'lhs_contracting_dim\w*(?:=\{|":\[)([\d,"]*)', step.attributes):
                left = step.operands[0].arrays[0]
                flops += 2 * step.arrays[0].size * math.prod(left.shape[axis] for axis in _numbers(axes[1]))
        return flops


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _alone(step: _Instruction) -> _Computation:
    """An instruction as a fusion of itself. What else cuBLAS or an asynchronous copy returns is scratch space."""
    parameters = [x._replace(opcode="parameter", operands=[], attributes="") for x in step.operands]
    has_scratch = step.opcode == "copy-start" or "__cublas" in step.attributes
    root = step._replace(operands=parameters, arrays=step.arrays[:1] if has_scratch else step.arrays)
    return _Computation([*{x.name: x for x in parameters}.values(), root], root)


def _through_bitcasts(step: _Instruction) -> _Instruction:
    return _through_bitcasts(step.operands[0]) if step.opcode == "bitcast" else step


def _is_in_place(step: _Instruction) -> bool:
    if step.opcode not in _UPDATING:
        return False
    target = _through_bitcasts(step.operands[0])
    return target.opcode == "parameter" or _is_in_place(target)


def _bytes_moved(kernel: _Computation) -> float:
    """Follow the demand for elements from the kernel's results back to its parameters."""
    needed: dict[str, float] = defaultdict(float)
    moved = 0.0
    for result in map(_through_bitcasts, kernel.root.operands if kernel.root.opcode == "tuple" else [kernel.root]):
        if not _is_in_place(result):
            needed[result.name] += result.size
            moved += result.bytes_of(result.size)
        while _is_in_place(result):
            target, *others = result.operands
            is_scatter = result.opcode == "scatter"
            update = others[-1] if is_scatter else others[0]
            moved += (2 if is_scatter else 1) * target.bytes_of(update.size)  # a scatter reads what it adds to
            for operand in others:
                needed[operand.name] += operand.size
            result = _through_bitcasts(target)
    for step in reversed(kernel.instructions):
        elements = min(needed[step.name], step.size)
        if step.opcode in ("parameter", "constant") and step.size > 1:
            moved += step.bytes_of(elements)
        for position, operand in enumerate(step.operands):
            selects = position == 0 and step.opcode in _SELECTING
            needed[operand.name] += elements if selects else operand.size * elements / max(step.size, 1)
    return moved
