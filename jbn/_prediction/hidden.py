"""The names of the hidden variables that `learn` adds for a target. No table has a column for them."""

import re
from collections.abc import Container

from jbn._model import fresh_name

_HIDDEN = re.compile(r"(.*) (?:score \d+|group)'*", re.DOTALL)


def hidden_name(target: str, link: int | None, names: Container[str]) -> str:
    """That of a link in a chain of sums, or with None that of the features' common cause."""
    return fresh_name(f"{target} group" if link is None else f"{target} score {link}", names)


def is_hidden(name: str, names: Container[str]) -> bool:
    return (found := _HIDDEN.fullmatch(name)) is not None and found[1] in names
