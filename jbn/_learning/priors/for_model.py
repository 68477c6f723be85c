"""A caller's `prior`, checked and laid over the CPDs of a model."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._cpd import Kind
from jbn._errors import ArgumentError, ModelError, listing
from jbn._learning.priors.discrete import BDeu, Beta, Dirichlet, _Counts
from jbn._learning.priors.gaussian import NormalInverseGamma
from jbn._model.layout import Regressions, Structure

Single: TypeAlias = Dirichlet | Beta | BDeu | NormalInverseGamma

Prior: TypeAlias = Single | tuple[Single, Single] | Mapping[str, Single]
"""One prior for all the CPDs that it fits, a pair for the tables and the Gaussians, or one for each variable."""


def check_prior(prior: object, *, required: bool = False) -> None:
    """Refuse what is no prior, before any data is read."""
    if prior is None and not required:
        return
    pair = prior if isinstance(prior, tuple | list) else ()
    if sorted(isinstance(one, NormalInverseGamma) for one in pair) == [False, True]:
        prior = dict(enumerate(pair))
    for one in prior.values() if isinstance(prior, Mapping) else [prior]:
        if not isinstance(one, Single):
            raise ArgumentError(
                "A prior must be a Dirichlet, Beta or BDeu, such as jbn.Dirichlet(1.0), a NormalInverseGamma, a "
                f"pair of one of each sort, or a mapping from variables to those, not {one!r}."
            )


def _of_sort(prior: Prior | None, sort: type) -> Any:
    if isinstance(prior, Mapping):
        return {name: one for name, one in prior.items() if isinstance(one, sort)}
    return next((one for one in (prior if isinstance(prior, tuple | list) else [prior]) if isinstance(one, sort)), None)


def only_for(variable: str, prior: Prior | None) -> Prior | None:
    """A prior that is no mapping, for the table of this variable alone."""
    return None if (one := _of_sort(prior, _Counts)) is None else {variable: one}


def covers_gaussians(prior: Prior | None) -> bool:
    """Whether any variable that became Gaussian would have a prior."""
    return isinstance(_of_sort(prior, NormalInverseGamma), NormalInverseGamma)


def gaussian_priors(
    regressions: Regressions, prior: Prior | None, *, required: bool = False
) -> dict[int, NormalInverseGamma]:
    """By position, the priors of the Gaussian variables that have one."""
    gaussians = {regressions.name(one): one for one in regressions if one.kind is Kind.GAUSSIAN}
    for name, one in prior.items() if isinstance(prior, Mapping) else ():
        has_table = regressions.domain.position(name, continuous=True) not in regressions.of
        if not (name in gaussians if isinstance(one, NormalInverseGamma) else has_table):
            raise ArgumentError(f"A {type(one).__name__} is no prior for the kind of CPD that {name!r} has.")
    given = _of_sort(prior, NormalInverseGamma)
    given = given if isinstance(given, Mapping) else dict.fromkeys(gaussians if given else (), given)
    if required and (absent := [name for name in gaussians if name not in given]):
        raise ArgumentError(
            f"A posterior needs a prior for every variable, and there is none for {listing(absent)}. Pass a pair, "
            "such as (jbn.Dirichlet(1.0), jbn.NormalInverseGamma())."
        )
    return {
        one.child: given[name]._spread(name, one.shape, len(one.inputs))
        for name, one in gaussians.items()
        if name in given
    }


def prior_counts(structure: Structure, prior: Prior | None, *, required: bool = False) -> AnyArray:
    """The prior's count for each entry of the flat buffer. It is zero for a variable that has no prior."""
    check_prior(prior, required=required)
    names, given = structure.domain.variables, _of_sort(prior, _Counts)
    if not names or (given is None and not required):
        return np.zeros(structure.offsets[-1])
    given = {} if given is None else given
    advice = "" if isinstance(given, Mapping) else " To give each variable its own, pass a mapping."
    if not isinstance(given, Mapping):
        if not given._array.ndim:  # one operation for all tables, which matters under a trace
            cells = np.diff(structure.offsets)
            return given._checked / np.repeat(cells if isinstance(given, BDeu) else np.ones(len(cells)), cells)
        given = dict.fromkeys(names, given)
    structure.domain.positions(given)
    if required and (absent := [name for name in names if name not in given]):
        raise ArgumentError(f"A posterior needs a prior for every variable, and there is none for {listing(absent)}.")
    tables = []
    for name, family, shape in zip(names, structure.families, structure.shapes, strict=True):
        try:
            tables.append(given[name]._cells(shape).ravel() if name in given else np.zeros(math.prod(shape)))
        except ModelError:
            raise
        except ValueError:
            axes = ["rows", name] if family[-1] in structure.forms else [names[v] for v in family]
            raise ArgumentError(
                f"The prior {given[name]!r} does not fit the table of {name!r}, which has shape {shape} and axes "
                f"{listing(axes)}.{advice}"
            ) from None
    return namespace(*tables).concatenate(tables)
