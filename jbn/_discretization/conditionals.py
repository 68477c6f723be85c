"""The three kinds of node that are tabulated. Variables are numbers, and a discrete one's value is its position."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from jbn._arrays import Host
from jbn._cpd import Distribution

Values: TypeAlias = Mapping[int, Host]
"""The values of a node's parents, in arrays that broadcast."""


class Unsuitable(Exception):
    """Cells cannot answer this question, for instance because their tables would be too large. Samplers may."""


class Function(NamedTuple):
    """A number that its parents determine."""

    parents: tuple[int, ...]
    value: Callable[[Values], Host]
    switches: tuple["Function", ...] = ()
    """Where one of these changes its sign, the value may jump or turn. One that depends on another comes after it."""


class Random(NamedTuple):
    """A number that its parents do not determine."""

    parents: tuple[int, ...]
    distribution: Callable[[Values], Distribution]
    has_cdf: bool = True
    has_density: bool = True
    draw: Callable[[Values, int], Host] | None = None
    """For a custom CPD, whose atoms and whole numbers show only in draws. A built-in one has `ends` and `moments`."""

    @property
    def is_drawn(self) -> bool:
        """Whether its table can only come from draws."""
        return not self.has_cdf and not self.has_density


class Choice(NamedTuple):
    """A discrete child of numeric parents."""

    parents: tuple[int, ...]
    log_probability: Callable[[Values, Host], Host]
    """Of the states at some positions."""


Conditional: TypeAlias = Function | Random | Choice
