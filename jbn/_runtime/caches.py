"""Caches of plans and of compiled code, bounded in bytes, so that a process can run for ever.

`functools.lru_cache` counts entries whatever their size. `jax.jit` keeps thousands of programs, each with hundreds of
memory maps, and Linux ends a process at 65,530 maps. So jbn uses `cached` and `cached_jit` in their place.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import update_wrapper, wraps
from typing import Any, Generic, ParamSpec, TypeVar

import jax

from jbn._runtime.footprint import Footprint, footprint

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MAX_BYTES = 2**29
"""In each of the two caches: for objects and machine code, and again for arrays."""
_MAX_ENTRIES_PER_FUNCTION = 128
"""So that a run of small plans, such as those of single queries, cannot push out a plan that took long to make."""

_clock = itertools.count()


@dataclass(slots=True)
class _Entry:
    value: Any
    size: Footprint
    last_use: int


class _Cache:
    """The least recently used entries go first. Each step on a dictionary is atomic, so threads need no lock."""

    def __init__(self) -> None:
        self.tables: defaultdict[object, dict[Hashable, _Entry]] = defaultdict(dict)
        """The entries of each function."""
        self._bytes_since_trim = 0

    def get(self, function: object, key: Hashable) -> _Entry | None:
        if entry := self.tables[function].get(key):
            entry.last_use = next(_clock)
        return entry

    def add(self, function: object, key: Hashable, value: Any, size: Footprint) -> _Entry:
        """If another thread was first, its entry stays, so that all share one value."""
        table = self.tables[function]
        entry = table.setdefault(key, _Entry(value, size, next(_clock)))
        if len(table) > _MAX_ENTRIES_PER_FUNCTION:
            table.pop(min(table.copy().items(), key=lambda item: item[1].last_use)[0], None)
        self._bytes_since_trim += size.own_bytes + sum(size.arrays.values())
        if self._bytes_since_trim > MAX_BYTES // 128:
            self._trim()
        return entry

    def _trim(self) -> None:
        held = [(table, *item) for table in self.tables.copy().values() for item in table.copy().items()]
        held.sort(key=lambda item: -item[2].last_use)
        # One call on a huge model uses several plans of its size. If they did not fit, each call would plan anew.
        largest = max((sum(entry.size.arrays.values()) for *_, entry in held), default=0)
        own_bytes, array_bytes, arrays = 0, 0, set[int]()
        for rank, (table, key, entry) in enumerate(held):
            own_bytes += entry.size.own_bytes
            array_bytes += sum(size for array, size in entry.size.arrays.items() if array not in arrays)
            arrays.update(entry.size.arrays)
            if rank and (own_bytes > MAX_BYTES or array_bytes > max(MAX_BYTES, 4 * largest)):
                table.pop(key, None)
        self._bytes_since_trim = 0


_values, _programs = _Cache(), _Cache()
_others: list[Callable[[], None]] = []


def clear_caches() -> None:
    """Free the plans and the compiled code that jbn keeps. Later calls make them anew, and give the same results.

    The caches are bounded in bytes, and drop what has gone unused for longest, so this is only for getting memory back
    at once. Your own jitted functions are left alone: `jax.clear_caches` frees those.

    >>> clear_caches()
    """
    _values.tables.clear()
    _programs.tables.clear()
    for clear in _others:
        clear()


def on_clearing(clear: Callable[[], None]) -> None:
    """Have `clear_caches` empty another cache too."""
    _others.append(clear)


def cached(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Remember the results of a function of hashable arguments."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not (entry := _values.get(function, key := (*arguments, *options.items()))):
            value = function(*arguments, **options)
            entry = _values.add(function, key, value, footprint(value))
        result: Result = entry.value
        return result

    return call


class cached_jit(Generic[Result]):
    """`jax.jit`, with one cache entry for each set of static arguments and shapes. Arguments are positional."""

    def __init__(self, function: Callable[..., Result], static_argnums: int | Sequence[int] = (), **options: Any):
        self._function, self._options = function, options
        self._static = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
        update_wrapper(self, function, updated=())

    def __call__(self, *arguments: Any) -> Result:
        result: Result = self._jitted(arguments)(*arguments)
        return result

    def lower(self, *arguments: Any) -> Any:
        return self._jitted(arguments).lower(*arguments)

    def eval_shape(self, *arguments: Any) -> Any:
        return self._jitted(arguments).eval_shape(*arguments)

    def _jitted(self, arguments: tuple[Any, ...]) -> Any:
        leaves, tree = jax.tree.flatten([x for i, x in enumerate(arguments) if i not in self._static])
        shapes = tuple([(getattr(x, "shape", None), getattr(x, "dtype", None)) for x in leaves])
        key = tuple([arguments[i] for i in self._static]), tree, shapes
        if entry := _programs.get(self, key):
            return entry.value

        # JAX holds a function's traces and programs for as long as the function lives, so each entry has its own.
        def own_copy(*given: Any) -> Result:
            return self._function(*given)

        own_copy.__name__ = own_copy.__qualname__ = getattr(self._function, "__name__", "jbn")
        jitted = jax.jit(own_copy, static_argnums=self._static, **self._options)
        return _programs.add(self, key, jitted, footprint(key[0], jitted.trace(*arguments).jaxpr)).value
