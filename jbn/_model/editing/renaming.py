"""Other names for variables and states. Parameters are laid out by position, so they stay as they are."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jbn._arguments import require_mapping
from jbn._cpd import FormulaKind, state_numbers
from jbn._errors import ArgumentError, ModelError, listing
from jbn._graph import DAG, known, spelled
from jbn._model.layout.regressions import discrete_part, intern_regressions
from jbn._model.layout.structure import intern_structure
from jbn._model.parts import NetworkParts
from jbn._model.variables.domain import Domain, mixed_domain
from jbn._model.variables.labels import MISSING, state_names
from jbn._model.variables.pools import pooled_labels


def renamed(parts: NetworkParts, mapping: Mapping[str, str]) -> NetworkParts:
    require_mapping(mapping, "rename", "{old name: new name}")
    old, dag = parts.domain, parts.regressions.dag
    names = {name: name for name in old.names}
    for name, new in mapping.items():
        if not isinstance(new := spelled(new), str) or not new.strip():
            hint = " For its states, use rename_states." if isinstance(new, Mapping | list | tuple) else ""
            raise ModelError(f"{name!r} needs a non-empty string as its new name, not {new!r}.{hint}")
        names[known(names, spelled(name))] = new
    if shared := [new for new, count in Counter(names.values()).items() if count > 1]:
        both = listing([name for name in names if names[name] == shared[0]])
        raise ModelError(f"{both} would have the one name {shared[0]!r}. Names must differ.", variable=shared[0])
    domain = mixed_domain({new: old.states_of(name) or None for name, new in names.items()})
    return _relabelled(parts, domain, DAG({names[v]: [names[p] for p in dag.parents(v)] for v in names}))


def with_states_renamed(parts: NetworkParts, mapping: Mapping[str, Any]) -> NetworkParts:
    require_mapping(mapping, "rename_states", "{variable: {old label: new label}} or {variable: labels}")
    old = parts.domain
    states = {name: old.states_of(name) or None for name in old.names}
    for name, labels in mapping.items():
        states[spelled(name)] = _new_states(old, spelled(name), labels)
    domain = mixed_domain(states)
    for formula in parts.regressions.formulas:
        assert isinstance(formula.kind, FormulaKind)
        for v, numbers in zip(formula.given, formula.kind.numbers, strict=True):
            if state_numbers(domain.states[v]) != numbers:
                raise ModelError(
                    f"The Formula of {parts.regressions.name(formula)!r} reads the states of {old.variables[v]!r} as "
                    "numbers, so other labels would change it. If that is meant, replace both with with_nodes.",
                    variable=old.variables[v],
                )
    return _relabelled(parts, domain, parts.regressions.dag)


def state_position(domain: Domain, variable: str, label: object) -> int:
    """The position of the state that a label names. Unlike in evidence, it cannot be left blank."""
    if (code := domain.code(domain.position(variable), label)) == MISSING:
        raise ArgumentError(f"{label!r} is no state of {variable!r}, which has {listing(domain.states_of(variable))}.")
    return code


def own_position(domain: Domain, variable: str, label: object) -> int:
    """`state_position` for a state that is to be changed. A bin or a pool is more than any one value in it."""
    code, v = state_position(domain, variable, label), domain.position(variable)
    if label != (state := domain.states[v][code]) and (domain.matcher(v).bins or pooled_labels(state)):
        raise ArgumentError(f"{label!r} is only a part of the state {state!r} of {variable!r}. Give that whole name.")
    return code


def _new_states(domain: Domain, variable: str, labels: Any) -> tuple[str, ...]:
    old = domain.states[domain.position(variable)]
    if isinstance(labels, Mapping):
        chosen = {own_position(domain, variable, label): new for label, new in labels.items()}
        if len(chosen) < len(labels):
            raise ArgumentError(f"Two of {listing([*labels])} name the same state of {variable!r}.")
        labels = [chosen.get(code, state) for code, state in enumerate(old)]
    if len(new := state_names(variable, labels)) != len(old):
        raise ModelError(f"{variable!r} has {len(old)} states, and was given {len(new)} labels.", variable=variable)
    return new


def _relabelled(parts: NetworkParts, domain: Domain, dag: DAG) -> NetworkParts:
    structure = intern_structure(domain.discrete, discrete_part(domain, dag), tuple(parts.structure.forms.items()))
    regressions = intern_regressions(domain, dag, parts.regressions.kinds)
    return replace(parts, structure=structure, regressions=regressions).with_origin(parts.origin)
