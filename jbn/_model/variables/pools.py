"""States that pool several labels, such as `one of ["Laos", "Peru"]`.

The name carries the labels, so fitting and saving keep them, and a misspelled label is still an error.
"""

import json
from collections.abc import Iterable

_PREFIX = "one of "


def pool_name(labels: Iterable[str]) -> str:
    """The most frequent label should come first."""
    return _PREFIX + json.dumps(list(labels), ensure_ascii=False)


def pooled_labels(state: str) -> tuple[str, ...]:
    """The labels that a state pools. Any other state has none."""
    if not state.startswith(_PREFIX + '["'):
        return ()
    try:
        labels = json.loads(state.removeprefix(_PREFIX))
    except (ValueError, RecursionError):
        return ()
    return tuple(labels) if all(isinstance(label, str) for label in labels) else ()
