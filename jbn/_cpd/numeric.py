"""From any CPD that has a numeric child or a numeric parent to its kind and coefficients, and back."""

from collections.abc import Sequence
from typing import cast

from jbn._arrays import AnyArray
from jbn._cpd.base import CPD, Family
from jbn._cpd.continuous import LinearGaussian, Probit, Softmax, Uniform
from jbn._cpd.custom import is_custom_numeric, regress_custom
from jbn._cpd.formula import Formula, regress_formula
from jbn._cpd.generalized import GENERALIZED, Binomial, NegativeBinomial, Poisson, RandomSum
from jbn._cpd.kinds import AnyKind, FunctionKind, Kind, Regressed, Regressive, SumKind
from jbn._errors import ModelError
from jbn._runtime import to_device


def has_continuous_child(cpd: object) -> bool:
    return cpd._has_continuous_child if isinstance(cpd, Regressive) else is_custom_numeric(cpd)


def regress(cpd: object, family: Family, inputs: tuple[str, ...], parents: Sequence[str] = ()) -> Regressed:
    """Check a CPD. `family` has its discrete parents and its child, and `inputs` its numeric parents.

    A formula and a custom CPD also need all the `parents`, in declared order.
    """
    child, is_continuous = family.names[-1], not family.states[-1]
    if is_continuous and not has_continuous_child(cpd):
        raise ModelError(
            f"{child!r} is continuous, so its CPD must be one for numbers, such as a LinearGaussian or a Poisson.",
            variable=child,
        )
    if has_continuous_child(cpd) and not is_continuous:
        raise family.fault(f"is a {type(cpd).__name__}, which is for a continuous variable. Leave `states` out")
    is_numeric = tuple(parent in inputs for parent in parents)
    if isinstance(cpd, Formula):
        return regress_formula(cpd, family, is_numeric)
    if isinstance(cpd, Regressive):
        return cpd._regress(family, inputs)
    if isinstance(cpd, CPD) and is_continuous:
        return regress_custom(cpd, family, is_numeric)
    raise family.fault(f"has the continuous parent {inputs[0]!r}, so it must be a Probit or a Softmax")


def cpd_of(kind: AnyKind, rows: AnyArray, size: int) -> CPD:
    """The CPD as users know it. `size` is the number of the child's states."""
    if isinstance(kind, FunctionKind):
        return kind.cpd(rows)
    if isinstance(kind, SumKind):
        return RandomSum(cpd_of(kind.term, rows[..., 1:], size))
    if kind is Kind.SOFTMAX:
        by_state = rows.reshape(*rows.shape[:-1], size, -1)
        return Softmax(to_device(by_state[..., :-1].swapaxes(-1, -2)), to_device(by_state[..., -1]))
    bias = rows.shape[-1] - 1 - kind.traits.num_extras
    weights = to_device(rows[..., kind.traits.has_counting_parent : bias])
    others = [to_device(rows[..., k]) for k in range(bias, rows.shape[-1])]
    if kind is Kind.UNIFORM:
        return Uniform(*others)
    if kind is Kind.BINOMIAL_OF_PARENT:
        return Binomial(weights, others[0], None)
    if kind.traits.has_exposure:
        rate: type = Poisson if kind is Kind.POISSON_RATE else NegativeBinomial
        return cast(CPD, rate(weights, *others, exposure=True))
    classes: dict[Kind, type] = {Kind.GAUSSIAN: LinearGaussian, Kind.PROBIT: Probit, Kind.SIGMOID: Softmax}
    return cast(CPD, (classes | GENERALIZED)[kind](weights, *others))
