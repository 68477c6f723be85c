"""Writing and reading one variable and its CPD in jbn's JSON format."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields as fields_of
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import Host, float_dtype
from jbn._cpd import (
    CPD,
    BetaRegression,
    Binomial,
    Deterministic,
    Expression,
    Family,
    Formula,
    Gamma,
    Kind,
    LinearGaussian,
    LogNormal,
    NegativeBinomial,
    NoisyMax,
    NoisyOr,
    Poisson,
    Probit,
    RandomSum,
    Ranked,
    Regressed,
    Softmax,
    StudentT,
    Table,
    Tree,
    Uniform,
    bind,
    regress,
)
from jbn._errors import FormatError, class_text
from jbn._io.json.expressions import describe_expression, read_expression
from jbn._io.json.values import Value
from jbn._model import Network, Node, dtype_of
from jbn._model.variables import state_names

Object = dict[str, Any]

States = Mapping[str, Mapping[str, int]]
"""For each variable, the position of each state. A continuous variable has none."""

_DISCRETE = "table", "noisy_or", "noisy_max", "tree", "gate", "deterministic", "ranked"
_DISTRIBUTIONS: dict[str, type[Any]] = {
    "linear_gaussian": LinearGaussian,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "binomial": Binomial,
    "log_normal": LogNormal,
    "gamma": Gamma,
    "beta_regression": BetaRegression,
    "student_t": StudentT,
}
"""The keys of each are the fields of its class: the weights, and then one number for each configuration."""

HOW_TO_PICKLE_A_FORMULA = "A lambda does not pickle, so define the function with def, at the top level of a module."


def describe_variable(net: Network, name: str) -> Object:
    states = {"states": net.states(name)} if net.states(name) else {}
    return {"name": name, **states, "parents": net.parents(name), "cpd": _describe_cpd(net, name, net[name])}


def _describe_cpd(net: Network, name: str, cpd: Any) -> Object:
    def numbers(kind: str, **arrays: object) -> Object:
        return {"kind": kind} | {key: None if x is None else np.asarray(x) for key, x in arrays.items()}

    if kind := next((kind for kind, class_ in _DISTRIBUTIONS.items() if type(cpd) is class_), None):
        arrays = {key: x for key, x in vars(cpd).items() if key != "exposure"}
        return numbers(kind, **arrays) | ({"exposure": True} if getattr(cpd, "exposure", False) else {})
    # `network` turns a subclass of a built-in CPD into that CPD, so whatever matches no case is custom.
    match cpd:
        case Table():
            return numbers("table", probabilities=cpd.probs)
        case NoisyOr():
            return numbers("noisy_or", strengths=cpd.strengths, leak=cpd.leak)
        case NoisyMax():
            off = [net.states(p)[cpd.off[i] if cpd.off else 0] for i, p in enumerate(net.parents(name))]
            rows = {"effects": list(map(np.asarray, cpd.effects)), "leak": np.asarray(cpd.leak)}
            return {"kind": "noisy_max", "order": "descending" if cpd.descending else "ascending", "off": off, **rows}
        case Tree():
            (leaves,), (splits, _, _) = cpd.tree_flatten()
            tests = [
                {"parent": parent, "branches": list(map(_describe_branch, branches))} for parent, branches in splits
            ]
            return {"kind": "tree", "tests": tests, "leaves": np.asarray(leaves)}
        case Deterministic() if isinstance(cpd.function, str):
            return {"kind": "gate", "gate": cpd.function}
        case Deterministic():
            labels = np.array(net.states(name), object)[np.ravel(cpd.function)]  # type: ignore[arg-type]
            return {"kind": "deterministic", "outcomes": labels.reshape(np.shape(cpd.function))}  # type: ignore[arg-type]
        case Ranked() if type(cpd) is Ranked:
            return _describe_ranked(cpd, dtype_of(net))
        case RandomSum():
            return {"kind": "random_sum", "term": _describe_cpd(net, name, cpd.term)}
        case Formula() if isinstance(cpd.function, Expression):
            return {"kind": "formula", **describe_expression(cpd.function, net.parents(name))}
        case Formula():
            raise FormatError(
                f"The Formula of {name!r} does more than the arithmetic that a file can hold, as a loop, a sort or a "
                f"lookup in an array would. Write it with jnp.where and such arithmetic, or pickle the model. "
                f"{HOW_TO_PICKLE_A_FORMULA}"
            )
        case Uniform():
            return numbers("uniform", low=cpd.low, high=cpd.high)
        case Probit():
            return numbers("probit", weights=cpd.weights, bias=cpd.bias)
        case Softmax():
            by_state = cpd.bias.ndim > sum(bool(net.states(parent)) for parent in net.parents(name))
            return numbers("softmax" if by_state else "sigmoid", weights=cpd.weights, bias=cpd.bias)
    table = f", or build it with jbn.Table(net.table({name!r})) in that CPD's place, where net is the Network that "
    raise FormatError(
        f"The CPD of {name!r} is {class_text(cpd)}, a custom CPD, which only code could load. Pickle the model"
        + (f"{table}holds it." if net.states(name) else ".")
    )


def _describe_ranked(cpd: Ranked, dtype: np.dtype[Any]) -> Object:
    """It keeps its own arrays, so their dtype may differ from the network's."""
    center = {"weights": np.asarray(cpd.weights)} | ({} if cpd.mean is None else {"mean": np.asarray(cpd.mean)})
    own = {} if cpd.scale.dtype == dtype else {"dtype": cpd.scale.dtype.name}
    scale = np.asarray(cpd.scale)
    return {"kind": "ranked", "function": cpd.function, **center, "scale": scale, "reverse": cpd.reverse, **own}


def _describe_branch(branch: tuple[tuple[str, ...], int]) -> Object:
    states, target = branch
    return {"states": states, "test": target} if target >= 0 else {"states": states, "leaf": ~target}


def by_name(variables: Value) -> dict[str, Value]:
    """Index a list of JSON objects by their names, which also replace their positions in the paths of errors."""
    named = {}
    for item in variables.items():
        if not (name := item.member("name").text()).strip() or name in named:
            raise item.fault(f"has the name {name!r}, which is {'taken' if name in named else 'blank'}")
        named[name] = Value(item.raw, f"{variables.path}[{name!r}]")
    return named


def read_states(variables: Mapping[str, Value]) -> dict[str, dict[str, int]]:
    listed = {name: variable.members().get("states") for name, variable in variables.items()}
    return {
        name: {} if states is None else {state: i for i, state in enumerate(state_names(name, states.names()))}
        for name, states in listed.items()
    }


class Context(NamedTuple):
    """The variable whose CPD is being read, with its parents and their states."""

    child: str
    parents: tuple[str, ...]
    states: States
    dtype: np.dtype[Any]

    @property
    def given(self) -> tuple[str, ...]:
        """The discrete parents."""
        return tuple(parent for parent in self.parents if self.states[parent])

    @property
    def inputs(self) -> tuple[str, ...]:
        """The continuous parents."""
        return tuple(parent for parent in self.parents if not self.states[parent])

    @property
    def size(self) -> int:
        return len(self.states[self.child])

    @property
    def family(self) -> Family:
        names = (*self.given, self.child)
        labels = tuple(tuple(self.states[name]) for name in names)
        return Family(names, labels, lambda axis, label: self.states[names[axis]][str(label)])

    def axes(self, value: Value) -> tuple[int, ...]:
        return value.axes(self.states[parent] for parent in self.given)

    def array(self, value: Value, *tail: int) -> Host:
        """Read an array of shape `[*discrete parents, *tail]`."""
        return value.numbers((*self.axes(value), *tail), self.dtype)


def read_node(
    variable: Value, states: States, dtype: np.dtype[Any], read: Callable[[Value, Context], CPD] | None = None
) -> Node:
    """Read a node whose CPD has been checked but still holds the file's numbers, which `network` will renormalize."""
    fields = variable.fields("name", "parents", "cpd", optional=["states"])
    name, parents = fields["name"].text(), fields["parents"].names(states)
    cpd = (read or read_cpd)(fields["cpd"], Context(name, parents, states, dtype))
    return Node(name, cpd, parents=parents, states=tuple(states[name]) or None)


def read_cpd(value: Value, at: Context) -> CPD:
    kind = value.member("kind").choice(kinds_for(at))
    if kind in _DISCRETE:
        return bind(_discrete(kind, value, at), at.family)
    regression = regress(_regression(kind, value, at), at.family, at.inputs, at.parents)
    return Regressed(Kind.SIGMOID, regression.rows) if kind == "sigmoid" else regression


def kinds_for(at: Context) -> list[str]:
    if not at.size:
        return [*_DISTRIBUTIONS, "uniform", "random_sum", "formula"]
    if not at.inputs:
        return list(_DISCRETE)
    return ["probit", "sigmoid", "softmax"] if at.size == 2 else ["softmax"]


def _regression(kind: str, value: Value, at: Context) -> CPD:
    if kind in _DISTRIBUTIONS:
        return _distribution(kind, value, at, len(at.inputs))
    if kind == "random_sum":
        term = value.fields("kind", "term")["term"]
        return RandomSum(_distribution(term.member("kind").choice(_DISTRIBUTIONS), term, at, len(at.inputs) - 1))
    if kind == "formula":
        fields = value.fields("kind", "steps", "result")
        return Formula(read_expression(fields["steps"], fields["result"], at.parents))
    if kind == "uniform":
        fields = value.fields("kind", "low", "high")
        return Uniform(at.array(fields["low"]), at.array(fields["high"]))
    fields, tail = value.fields("kind", "weights", "bias"), [at.size] if kind == "softmax" else []
    weights, bias = at.array(fields["weights"], len(at.inputs), *tail), at.array(fields["bias"], *tail)
    # `Softmax` could mistake a sigmoid's shapes for its own, so a sigmoid is read as a `Probit` and then relabelled.
    return Softmax(weights, bias) if tail else Probit(weights, bias)


def _distribution(kind: str, value: Value, at: Context, num_inputs: int) -> CPD:
    _, *keys = (field.name for field in fields_of(_DISTRIBUTIONS[kind]) if not field.kw_only)
    flags = [field.name for field in fields_of(_DISTRIBUTIONS[kind]) if field.kw_only]
    fields = value.fields("kind", "weights", *keys, optional=flags)
    others = {key: None if key == "trials" and fields[key].raw is None else at.array(fields[key]) for key in keys}
    chosen = {key: True for key in flags if key in fields and fields[key].flag()}
    if (num_weights := num_inputs - len(chosen) - any(x is None for x in others.values())) < 0:
        raise value.fault("lacks the continuous parent that holds its count")
    cpd: CPD = _DISTRIBUTIONS[kind](at.array(fields["weights"], num_weights), **others, **chosen)
    return cpd


def _ranked(value: Value, at: Context) -> Ranked:
    fields = value.fields("kind", "function", "weights", "scale", "reverse", optional=["mean", "dtype"])
    dtype = float_dtype(np.dtype(fields["dtype"].choice(["float32", "float64"]))) if "dtype" in fields else at.dtype
    function: Any = fields["function"].text()
    return Ranked(
        fields["weights"].numbers((len(fields["weights"].items()),), dtype),
        fields["scale"].numbers((), dtype),
        function=function,
        reverse=tuple(flag.flag() for flag in fields["reverse"].items()),
        mean=fields["mean"].numbers((), dtype) if "mean" in fields else None,
    )


def _discrete(kind: str, value: Value, at: Context) -> CPD:
    if kind == "table":
        return Table(at.array(value.fields("kind", "probabilities")["probabilities"], at.size))
    if kind == "noisy_or":
        fields = value.fields("kind", "strengths", "leak")
        return NoisyOr(fields["strengths"].numbers((len(at.given),)), fields["leak"].numbers(()))
    if kind == "noisy_max":
        return _noisy_max(value, at)
    if kind == "ranked":
        return _ranked(value, at)
    if kind == "tree":
        fields = value.fields("kind", "tests", "leaves")
        leaves = fields["leaves"].numbers((len(fields["leaves"].items()), at.size), at.dtype)
        return read_tree(fields["tests"], at, leaves)
    if kind == "gate":
        return Deterministic(value.fields("kind", "gate")["gate"].text())
    outcomes, states = value.fields("kind", "outcomes")["outcomes"], at.states[at.child]
    shape = at.axes(outcomes)
    codes = [states[Value(cell, outcomes.path).choice(states)] for cell in outcomes.cells(shape)]
    return Deterministic(np.reshape(codes, shape))


def _noisy_max(value: Value, at: Context) -> CPD:
    fields, causes = value.fields("kind", "order", "off", "effects", "leak"), [at.states[p] for p in at.given]

    def by_parent(key: str) -> Iterable[tuple[Value, Mapping[str, int]]]:
        if len(items := fields[key].items()) != len(causes):
            raise fields[key].fault(f"must have one item for each of the {len(causes)} parents")
        return zip(items, causes, strict=True)

    return NoisyMax(
        [effect.numbers((len(states) - 1, at.size), at.dtype) for effect, states in by_parent("effects")],
        fields["leak"].numbers((at.size,), at.dtype),
        off=[states[label.choice(states)] for label, states in by_parent("off")],
        descending=fields["order"].choice(["ascending", "descending"]) == "descending",
    )


def read_tree(tests: Value, at: Context, leaves: Host) -> Tree:
    splits: list[tuple[str, list[tuple[tuple[str, ...], int]]]] = []
    parents = dict.fromkeys(at.given)
    for test in tests.items():
        fields, branches = test.fields("parent", "branches"), []
        states = at.states[parent := fields["parent"].choice(parents)]
        for branch in fields["branches"].items():
            if "test" in branch.members():
                target = branch.fields("states", "test")["test"].position(len(splits), "earlier tests")
            else:
                target = ~branch.fields("states", "leaf")["leaf"].position(len(leaves), "leaves")
            branches.append((branch.member("states").names(states), target))
        named = [state for labels, _ in branches for state in labels]
        if not len(named) == len(set(named)) == len(states):
            raise fields["branches"].fault(f"must name each state of {parent!r} once")
        splits.append((parent, branches))
    if not splits and len(leaves) != 1:
        raise tests.fault("is empty, so there must be just one leaf")
    return Tree.tree_unflatten((splits, len(leaves), at.given), [leaves])
