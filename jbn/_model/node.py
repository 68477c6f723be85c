"""A variable as a user declares it."""

from collections.abc import Container, Sequence
from dataclasses import KW_ONLY, dataclass

from jbn._cpd import CPD, caption_of, drop_caption, has_continuous_child


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One variable: its name, its distribution given its parents, and its states. With none it is continuous.

    >>> import jbn
    >>> wet = Node("Wet", jbn.Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=["no", "yes"])
    """

    name: str
    cpd: CPD
    _: KW_ONLY
    parents: Sequence[str] = ()
    states: Sequence[object] | None = None

    def __post_init__(self) -> None:
        # A CPD from a network prints with the names that it had there, which need not be this node's.
        if (caption := caption_of(self.cpd)) and not caption.fits(self.name, self.parents, self.states):
            drop_caption(self.cpd)

    def __repr__(self) -> str:
        if caption_of(self.cpd):
            return f"Node: {self.cpd!r}"
        return f"Node(name={self.name!r}, cpd={self.cpd!r}, parents={self.parents!r}, states={self.states!r})"


def is_continuous(node: Node) -> bool:
    return node.states is None and has_continuous_child(node.cpd)


def fresh_name(wanted: str, *taken: Container[str]) -> str:
    """`wanted`, with as many primes as make it new to all of `taken`."""
    while any(wanted in names for names in taken):
        wanted += "'"
    return wanted
