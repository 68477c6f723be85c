from typing import Any

from jbn._arrays import Host

def contract(
    program: Host,
    tables: Host,
    weights: Host,
    codes: Host,
    scale: Host,
    direction: Host,
    value: Host,
    gradient: Host,
    along: int,
    threads: int,
    /,
) -> None:
    """Fill `value` and `gradient`. A program or an array that does not fit raises `ValueError`."""

def xla_handler() -> Any:
    """The same function, as a capsule for `jax.ffi`."""

def forget_programs() -> None:
    """Free the validated copies of programs."""

def instruction_sets() -> str:
    """The names of those that this processor has, with spaces between. The first is used by default."""

def use_instruction_set(name: str, /) -> None: ...
