"""A parameter posterior in jbn's JSON format. Prior and data are saved apart: the marginal likelihood needs both."""

import math
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._cpd import CPD, LinearGaussian, Table
from jbn._io.json.cpds import (
    Context,
    Object,
    by_name,
    describe_variable,
    kinds_for,
    read_cpd,
    read_node,
    read_states,
    read_tree,
)
from jbn._io.json.values import Value
from jbn._learning.conjugate import Posterior, contents_of
from jbn._learning.priors import Belief, NormalInverseGamma
from jbn._learning.statistics import Scatter
from jbn._model import network, parts_of

_KINDS = "table", "tree", "gate", "deterministic", "linear_gaussian"
_PRIOR = "mean", "count", "shape", "rate", "weights"
_DATA = "count", "mean", "squares"


def describe_posterior(belief: Posterior) -> Object:
    outline, prior_counts, counts, beliefs = contents_of(belief)
    parts = parts_of(outline)
    tables, regressions = parts.structure, parts.regressions
    counted = {"prior": np.asarray(prior_counts), "counts": np.asarray(counts)}
    variables = [describe_variable(outline, name) for name in outline.variables]
    for variable in variables:
        v, cpd = regressions.domain.position(variable["name"], continuous=True), variable["cpd"]
        if cpd["kind"] in ("table", "tree"):
            del cpd["probabilities" if cpd["kind"] == "table" else "leaves"]
            cpd |= {key: flat[tables.span(v)].reshape(tables.shapes[v]) for key, flat in counted.items()}
        elif v in beliefs:
            (prior, data), shape = beliefs[v], regressions.of[v].shape
            arrays = {"prior": _describe_arrays(prior, _PRIOR, shape), "data": _describe_arrays(data, _DATA, shape)}
            variable["cpd"] = {"kind": cpd["kind"], **arrays}
    return _describe_dtypes(counted) | {"variables": variables}


def _describe_arrays(owner: object, keys: tuple[str, ...], shape: tuple[int, ...]) -> Object:
    arrays = {key: np.asarray(getattr(owner, key)) for key in keys if getattr(owner, key) is not None}
    return {key: x.reshape((*shape, *x.shape[1:])) for key, x in arrays.items()} | _describe_dtypes(arrays)


def _describe_dtypes(arrays: dict[str, Host]) -> Object:
    others = {key: array.dtype.name for key, array in arrays.items() if array.dtype != np.float64}
    return {"dtypes": others} if others else {}


def read_posterior(fields: dict[str, Value], dtype: np.dtype[Any]) -> Posterior:
    reader = _Reader(_read_dtypes(fields, ("prior", "counts")))
    states = read_states(variables := by_name(fields["variables"]))
    outline = parts_of(network([read_node(x, states, dtype, reader.read_cpd) for x in variables.values()]))
    prior, counts = (np.concatenate(pieces) for pieces in reader.pieces.values())
    beliefs = {one.child: reader.beliefs[outline.regressions.name(one)] for one in outline.regressions}
    return Posterior(prior, counts, beliefs, outline.structure, outline.regressions, dtype)


class _Reader:
    """Collects each variable's prior and data, and returns a stand-in CPD from which to build the structure."""

    def __init__(self, dtypes: dict[str, str]) -> None:
        self.dtypes = dtypes
        self.pieces = {key: [np.zeros(0, dtype)] for key, dtype in dtypes.items()}
        self.beliefs: dict[str, Belief] = {}

    def read_cpd(self, value: Value, at: Context) -> CPD:
        kind = value.member("kind").choice([kind for kind in kinds_for(at) if kind in _KINDS])
        if kind == "table":
            return Table(self._count(value.fields("kind", "prior", "counts"), (*at.axes(value), at.size)))
        if kind == "tree":
            fields = value.fields("kind", "tests", "prior", "counts")
            return read_tree(fields["tests"], at, self._count(fields, (len(fields["prior"].items()), at.size)))
        if kind == "linear_gaussian":
            self.beliefs[at.child] = _read_belief(value, at)
            return LinearGaussian(np.zeros(len(at.inputs)), 0, 1)
        return read_cpd(value, at)

    def _count(self, fields: dict[str, Value], shape: tuple[int, ...]) -> Host:
        prior, counts = (fields[key].numbers(shape, dtype).ravel() for key, dtype in self.dtypes.items())
        if (prior <= 0).any():
            raise fields["prior"].fault("must be positive")
        if (counts < 0).any():
            raise fields["counts"].fault("must not be negative")
        self.pieces["prior"].append(prior)
        self.pieces["counts"].append(counts)
        return np.full(shape, 1 / shape[-1])


def _read_belief(value: Value, at: Context) -> Belief:
    fields, shape, width = value.fields("kind", "prior", "data"), at.axes(value), len(at.inputs) + 1
    tails: dict[str, tuple[int, ...]] = dict.fromkeys(_PRIOR, ()) | {"weights": (width - 1,)}
    if fields["prior"].members().keys().isdisjoint(("mean", "rate", "weights")):  # then they are set from the data
        tails = dict.fromkeys(("count", "shape"), ())
    prior = _read_arrays(fields["prior"], shape, tails)
    if odd := [key for key in ("count", "shape", "rate") if key in prior and (prior[key] <= 0).any()]:
        raise fields["prior"].member(odd[0]).fault("must be positive")
    data = Scatter(**_read_arrays(fields["data"], shape, dict(zip(_DATA, [(), (width,), (width, width)], strict=True))))
    if (data.count < 0).any():
        raise fields["data"].member("count").fault("must not be negative")
    # The tolerance allows for sums that were computed in float32.
    squares = data.squares / abs(data.squares.astype(np.float64)).max((1, 2), keepdims=True, initial=1e-300)
    if abs(squares - squares.swapaxes(1, 2)).max() > 1e-3 or np.linalg.eigvalsh(squares).min() < -1e-3:
        raise fields["data"].member("squares").fault("must be symmetric and positive semidefinite")
    return Belief(NormalInverseGamma(**prior), data)


def _read_arrays(value: Value, shape: tuple[int, ...], tails: dict[str, tuple[int, ...]]) -> dict[str, Host]:
    """Read arrays of shape `[*shape, *tail]` as `[configurations of the discrete parents, *tail]`."""
    fields = value.fields(*tails, optional=["dtypes"])
    return {
        key: fields[key].numbers(shape + tails[key], dtype).reshape(math.prod(shape), *tails[key])
        for key, dtype in _read_dtypes(fields, tuple(tails)).items()
    }


def _read_dtypes(fields: dict[str, Value], keys: tuple[str, ...]) -> dict[str, str]:
    given = fields["dtypes"].fields(optional=keys) if "dtypes" in fields else {}
    return {
        key: given[key].choice(["float32", "float64", "int32", "int64"]) if key in given else "float64" for key in keys
    }
