"""The error for a draw that is NaN or infinite."""

from collections.abc import Iterable, Sequence

from jbn._errors import NonFiniteDrawError
from jbn._model import NetworkParts


def non_finite_error(net: NetworkParts, names: Sequence[str], flags: Iterable[bool], method: str) -> NonFiniteDrawError:
    """It names the first flagged variable in topological order, which is the cause of the others."""
    flagged = {name for name, flag in zip(names, flags, strict=True) if flag}
    name = next(name for name in net.regressions.dag.order if name in flagged)
    one = net.regressions.of[net.domain.position(name, continuous=True)]
    example = "the logarithm of a negative number is"
    if one.kind.traits.has_counting_parent:
        need = "0 or more" if one.kind.traits.has_exposure else "a whole number from 0"
        example = f"it is unless {net.domain.continuous[one.inputs[0]]!r} is {need}"
    return NonFiniteDrawError(
        f"{method} drew NaN or infinity for {name!r}. Either its CPD is undefined for some values of its parents, as "
        f"{example}, or it overflows {net.dtype}. Change the model so that those values cannot occur, or measure the "
        "variable in larger units."
    )
