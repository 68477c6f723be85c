"""Parents in earlier steps, and what a network must remember for them."""

import re
from typing import NamedTuple, Self

from jbn._arguments import whole_number
from jbn._errors import ArgumentError

MAX_LAG = 10_000

_LAGGED = re.compile(r"(.+)\[t-([1-9][0-9]{0,8})\]", re.DOTALL)


class Previous(str):
    """A variable `lag` steps earlier, as a parent in the transition. It is a name such as `"Rain[t-1]"`.

    A variable keeps its CPD of the first step until all its parents exist.

    >>> sales = Previous("Sales", 12)
    >>> sales, sales.variable, sales.lag
    ('Sales[t-12]', 'Sales', 12)
    """

    variable: str
    lag: int

    def __new__(cls, variable: str, lag: int = 1) -> Self:
        if not isinstance(variable, str) or isinstance(variable, Previous):
            raise ArgumentError(
                f"Previous takes the name of a variable, not {variable!r}. To look back further, give a lag, as in "
                "Previous(name, 2)."
            )
        if (lag := whole_number("lag", lag)) > MAX_LAG:
            raise ArgumentError(f"The lag of {variable!r} is {lag:,}, and the limit is {MAX_LAG:,}.")
        name = super().__new__(cls, f"{variable}[t-{lag}]")
        name.variable, name.lag = variable, lag
        return name

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return self.variable, self.lag


def earlier(variable: str, lag: int = 1) -> str:
    """The name of a variable so many steps earlier, which at lag 0 is its own."""
    return f"{variable}[t-{lag}]" if lag else variable


def as_previous(name: object) -> Previous | None:
    """The `Previous` that a name spells, if any."""
    match = _LAGGED.fullmatch(name) if isinstance(name, str) else None
    return Previous(match[1], int(match[2])) if match else None


class Template(NamedTuple):
    variables: tuple[str, ...]
    carried: tuple[str, ...]
    """The interface variables: those that a later step depends on."""
    first_names: tuple[str, ...]
    """For each variable, the name in the store of its CPD for the first step."""
    first_parents: tuple[tuple[str, ...], ...]
    lags: tuple[tuple[int, ...], ...] = ()
    """For each carried variable, the lags at which it is a parent, in rising order. It is empty if all are 1."""

    @property
    def max_lag(self) -> int:
        return max(map(max, self.lags), default=1)

    @property
    def previous(self) -> dict[str, Previous]:
        """The parents in earlier steps, by name."""
        lags = zip(self.carried, self.lags or ((1,),) * len(self.carried), strict=True)
        parents = sorted((Previous(v, lag) for v, own in lags for lag in own), key=lambda parent: parent.lag)
        return {str(parent): parent for parent in parents}

    @property
    def window(self) -> list[tuple[str, int]]:
        """What a step gets from the one before: each carried variable at every lag up to its longest, by lag."""
        depths = dict(zip(self.carried, map(max, self.lags), strict=True)) if self.lags else {}
        return [(v, lag) for lag in range(1, self.max_lag + 1) for v in self.carried if lag <= depths.get(v, 1)]

    @property
    def incoming(self) -> tuple[str, ...]:
        """The names of the window in the step that gets it."""
        return tuple(earlier(v, lag) for v, lag in self.window)

    @property
    def outgoing(self) -> tuple[str, ...]:
        """Its names in the step that hands it on."""
        return tuple(earlier(v, lag - 1) for v, lag in self.window)
