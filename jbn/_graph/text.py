"""Graphs as they are typed: paths such as `A->B->C, D->B`."""

import itertools
import re

from jbn._errors import ArgumentError, wrong_kind

_OTHER_LINKS = {"->": "<->?|-->?|->>", "--": "<-|->|---"}
"""What would otherwise become part of a name. An edge from `A-` is written `A- -> B`."""


def parse_paths(text: str, link: str = "->", *, plain_names: bool = True) -> dict[str, tuple[str, ...]]:
    """For each name, in order of appearance, those that stand just before it on a path. A path may be a single name.

    Commas and line breaks separate the paths. With `plain_names` semicolons do too, and no name may hold an arrow.
    """
    if not isinstance(text, str):
        raise wrong_kind(f"from_text takes text such as 'A{link}B, C{link}B'", text)
    before: dict[str, dict[str, None]] = {}
    for path in filter(str.strip, re.split("[,;\n]" if plain_names else "[,\n]", text)):
        names = [name.strip() for name in path.split(link)]
        if not all(names):
            what = "An arrow" if link == "->" else "An edge"
            raise ArgumentError(f"{what} in {path.strip()!r} has no name at one end. Write 'A{link}B, C{link}B'.")
        if plain_names and (other := re.search(_OTHER_LINKS[link], path)):
            raise ArgumentError(f"{path.strip()!r} has {other[0]!r}, but an edge of this graph is written 'A{link}B'.")
        for name in names:
            before.setdefault(name, {})
        for first, second in itertools.pairwise(names):
            before[second][first] = None
    return {name: tuple(others) for name, others in before.items()}
