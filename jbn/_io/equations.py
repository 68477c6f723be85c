"""The formulas of continuous nodes in NET and XDSL: a linear function of the parents, plus noise."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from jbn._arrays import Host
from jbn._cpd import CPD, LinearGaussian, Uniform
from jbn._errors import FormatError, listing
from jbn._io.limits import MAX_DEPTH

_TOKEN = re.compile(r'(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+\-]?[0-9]+)?|[^\W\d][\w.]*|"[^"]*"|\S')
_MAX_WORK = 2**30
"""The limit on operations times coefficients, since each operation of a formula may touch every coefficient."""

# Each subexpression evaluates to an array `[*discrete parents, terms]`, whose leading axes broadcast. The terms are the
# weights of the continuous parents, followed by these four.
_BIAS, _SCALE, _FROM, _TO = range(-4, 0)
"""The constant, the standard deviation of normal noise, and the ends of uniform noise."""


class Equation:
    """Evaluates the formula of one variable. `parents` gives their states, which a continuous one lacks."""

    def __init__(
        self, name: str, text: str, parents: Mapping[str, Sequence[str]], error: Callable[[str], FormatError]
    ) -> None:
        self._name, self._error, self._states = name, error, parents
        self._discrete = [parent for parent, states in parents.items() if states]
        self._inputs = {parent: i for i, parent in enumerate(p for p, states in parents.items() if not states)}
        self._shape = (*(len(parents[parent]) for parent in self._discrete), len(self._inputs) + 4)
        self._tokens = (match[0] for match in _TOKEN.finditer(text))
        self._next, self._depth, self._work = next(self._tokens, ""), 0, 0

    def definition(self) -> CPD:
        """Read `name = formula`, as XDSL has it."""
        self._expect(self._name)
        self._expect("=")
        value = self._sum()
        self._expect("")
        return self._cpd(np.broadcast_to(value, self._shape))

    def normals(self) -> CPD:
        """Read a `normal(mean, variance)` for each configuration of the discrete parents, as NET has them."""
        rows = []
        while self._next:
            if self._accept("(") or self._accept(")"):
                continue
            self._expect("normal")
            mean, variance = self._arguments(2)
            rows.append(self._noisy(mean, np.sqrt(self._not_negative(variance, "variance"))))
        if len(rows) != (needed := np.prod(self._shape[:-1], dtype=int)) or any(r.size > r.shape[-1] for r in rows):
            raise self._fault(f"needs {needed} normal distributions of its continuous parents, and has {len(rows)}")
        return self._cpd(np.reshape(rows, self._shape))

    def _cpd(self, value: Host) -> CPD:
        if not np.isfinite(value).all():
            raise self._fault("divides by zero, or has a number that is too large")
        weights, bias, scale = value[..., :_BIAS], value[..., _BIAS], value[..., _SCALE]
        if not (uniform := _is_uniform(value)).any():
            return LinearGaussian(weights, bias, scale)
        if self._inputs or scale.any() or not uniform.all():
            raise self._fault("mixes uniform noise with other terms")
        return Uniform(bias + value[..., _FROM:].min(-1), bias + value[..., _FROM:].max(-1))

    def _sum(self) -> Host:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._fault(f"goes past the limit of {MAX_DEPTH} brackets inside one another")
        value = self._product()
        while self._next in ("+", "-"):
            value = self._add(value, self._product())
        self._depth -= 1
        return value

    def _product(self) -> Host:
        value = self._signed()
        while self._next in ("*", "/"):
            if self._take() == "/":
                value = self._times(value, 1 / self._constant(self._signed(), "divides by something that varies"))
                continue
            other = self._signed()
            value, other = (other, value) if _is_constant(value) else (value, other)
            value = self._times(value, self._constant(other, "is not linear"))
        return value

    def _signed(self) -> Host:
        sign = 1
        while self._next in ("+", "-"):
            sign *= -1 if self._take() == "-" else 1
        return self._times(self._atom(), np.array(sign))

    def _atom(self) -> Host:
        token = self._take()
        if token == "(":
            value = self._sum()
            self._expect(")")
            return value
        if re.match(r"\.?[0-9]", token):
            return self._term(_BIAS, np.array(float(token)))
        if self._next == "(" and token.isidentifier():
            return self._call(token)
        if token in self._inputs:
            return self._term(self._inputs[token], np.array(1.0))
        if token not in self._states:
            raise self._fault(f"has {_shown(token)} where it needs a number or one of its parents")
        positions = np.arange(len(self._states[token])).reshape([-1 if p == token else 1 for p in self._discrete])
        if not self._accept("="):
            return self._term(_BIAS, positions)
        if (label := self._take().strip('"')) not in self._states[token]:
            raise self._fault(f"compares {token!r} with {label!r}, and not with one of {listing(self._states[token])}")
        return self._term(_BIAS, positions == self._states[token].index(label))

    def _call(self, function: str) -> Host:
        match function.lower():
            case "normal":
                mean, scale = self._arguments(2)
                return self._noisy(mean, self._not_negative(scale, "standard deviation"))
            case "uniform":
                low, high = (self._constant(end, "has a bound that varies") for end in self._arguments(2))
                if (low >= high).any():
                    raise self._fault("has a Uniform whose first bound is not below its second")
                return self._counted(self._term(_FROM, low) + self._term(_TO, high))
            case "if":
                test, then, otherwise = self._arguments(3)
                is_false = self._constant(test, "branches on a continuous value") == 0
                return self._choose(is_false.astype(int), [then, otherwise])
            case "choose":
                index, *options = self._arguments()
                return self._choose(self._constant(index, "branches on a continuous value"), options)
        raise self._fault(f"calls {function}, and jbn reads only Normal, Uniform, If and Choose")

    def _arguments(self, count: int | None = None) -> list[Host]:
        self._expect("(")
        values = [self._sum()]
        while len(values) != count and self._accept(","):
            values.append(self._sum())
        self._expect(")" if count in (None, len(values)) else ",")
        return values

    def _choose(self, index: Host, options: Sequence[Host]) -> Host:
        if not np.isin(index, range(len(options))).all():
            raise self._fault(f"chooses among {len(options)} formulas, and needs more")
        value = options[0]
        for position, option in enumerate(options[1:], 1):
            value = self._counted(np.where(index[..., None] == position, option, value))
        return value

    def _noisy(self, mean: Host, scale: Host) -> Host:
        return self._add(mean, self._term(_SCALE, scale))

    def _add(self, a: Host, b: Host) -> Host:
        if (_is_uniform(a) & _is_uniform(b)).any():
            raise self._fault("adds uniform noise twice")
        total = self._counted(a + b)
        total[..., _SCALE] = np.hypot(a[..., _SCALE], b[..., _SCALE])
        return total

    def _times(self, value: Host, factor: Host) -> Host:
        product = self._counted(value * factor[..., None])
        product[..., _SCALE] = abs(product[..., _SCALE])
        return product

    def _term(self, term: int, amount: Host) -> Host:
        value = np.zeros((*amount.shape, self._shape[-1]))
        value[..., term] = amount
        return value

    def _constant(self, value: Host, problem: str) -> Host:
        if not _is_constant(value):
            raise self._fault(problem)
        return value[..., _BIAS]

    def _not_negative(self, value: Host, what: str) -> Host:
        if ((amount := self._constant(value, f"has a {what} that varies")) < 0).any():
            raise self._fault(f"has a negative {what}")
        return amount

    def _counted(self, value: Host) -> Host:
        self._work += max(value.size, 2**10)
        if self._work > _MAX_WORK:
            raise self._fault("goes past the limit of about a million operations")
        return value

    def _take(self) -> str:
        token, self._next = self._next, next(self._tokens, "")
        return token

    def _accept(self, token: str) -> bool:
        return self._next == token and self._take() == token

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._fault(f"has {_shown(self._next)} where a linear formula would have {_shown(token)}")

    def _fault(self, problem: str) -> FormatError:
        return self._error(f"the formula of {self._name!r} {problem}.")


def _is_uniform(value: Host) -> Host:
    return np.asarray(value[..., _FROM] != value[..., _TO])


def _is_constant(value: Host) -> bool:
    return not value[..., :_BIAS].any() and not value[..., _SCALE:].any()


def _shown(token: str) -> str:
    return repr(token[:40]) if token else "its end"


def weighted_terms(weights: Host, inputs: Sequence[str]) -> Iterator[str]:
    """Such as " + 0.5 * X" and " - 2.0 * Y"."""
    for weight, name in zip(weights, inputs, strict=True):
        yield f" {'-' if weight < 0 else '+'} {abs(weight)!s} * {name}"
