"""Checks on the model and the targets that a query is given."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from jbn._engine.plan import Scope
from jbn._errors import NEEDS_DIRECTION, ArgumentError, wrong_kind
from jbn._graph import spelled_names
from jbn._model.bayesian import Network, tables_of
from jbn._model.layout.expansion import Expansion
from jbn._model.markov import MarkovNetwork
from jbn._model.results.factor import Factor
from jbn._model.variables.domain import Domain

Model: TypeAlias = Network | MarkovNetwork | Factor
"""A distribution. A factor stands for the one that it is proportional to."""


def directed_domain_of(net: object, *, continuous: bool = False) -> Domain:
    """For the functions that need a directed model, and as a rule a discrete one."""
    if isinstance(net, MarkovNetwork):
        raise ArgumentError(NEEDS_DIRECTION)
    if not isinstance(net, Network):
        raise wrong_kind("The first argument must be a Network", net)
    return net._domain if continuous else tables_of(net).structure.domain


def checked_domain_of(model: Model) -> Domain:
    if not isinstance(model, Model):
        raise wrong_kind("The first argument must be a Network, a MarkovNetwork or a Factor", model)
    return model._domain


def discrete_domain_of(model: Model) -> Domain:
    """For the functions that take any distribution with no continuous variable."""
    return directed_domain_of(model) if isinstance(model, Network) else checked_domain_of(model)


def expansion_of(model: Model) -> Expansion:
    """A discrete model as inference sees it. A hybrid network is refused."""
    return model._expansion


def target_positions(domain: Domain, targets: str | Iterable[str] | None, *, continuous: bool = False) -> Scope:
    """The positions of the targets, which are all the variables if none are given. Only discrete ones by default."""
    if targets is None:
        mixed = continuous and domain.continuous
        return domain.positions(domain.names, continuous=True) if mixed else tuple(range(len(domain.variables)))
    if isinstance(targets, Mapping):
        raise ArgumentError("The targets must be names, but they are a mapping. Are targets and evidence swapped?")
    if not (positions := domain.positions(spelled_names(targets), continuous=continuous)):
        raise ArgumentError("The targets are empty. Name at least one variable.")
    return tuple(sorted(positions)) if isinstance(targets, (set, frozenset)) else positions


def joint_positions(domain: Domain, targets: str | Iterable[str]) -> tuple[Scope, Scope]:
    """The targets of a joint: either the positions of discrete variables, or the columns of continuous ones."""
    if targets is None:
        raise ArgumentError("query needs targets. For every variable's own posterior, use marginals.")
    positions, columns = domain.split(target_positions(domain, targets, continuous=True))
    if positions and columns:
        raise ArgumentError(
            f"A joint is over discrete or over continuous variables, and {domain.variables[positions[0]]!r} and "
            f"{domain.continuous[columns[0]]!r} are one of each. Ask for the continuous ones given each state."
        )
    return positions, columns
