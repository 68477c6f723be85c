"""What becomes of JAX in a forked process, which has the memory of its parent and none of XLA's threads.

If the parent has only made arrays, the child gets a backend of its own. Once it has compiled something, threads that
XLA starts only once are lost too. The child is then stranded: work in NumPy goes on, and compiled work is refused,
since it would wait for those threads for ever.
"""

import time
from functools import cache

import jax
import jax.extend.backend
import jax.monitoring

from jbn._errors import ForkError
from jbn._runtime.caches import clear_caches
from jbn._runtime.xla import OLD_BACKEND_SERVES_A_FORK, backend_is_cpu

_COMPILING = "/jax/core/compile/jaxpr_to_mlir_module_duration", "/jax/core/compile/backend_compile_duration"
_SETTLING_SECONDS = 0.5
"""A new thread of XLA's may measure the processor's clock rate, under a lock of Abseil's. A child that is forked
meanwhile would wait for that lock for ever."""

is_stranded = False
_has_compiled = False
_inherited: list[object] = []
"""The parent's backend and its code. They are never freed, since that waits for the missing threads."""


def _before_compiling(event: str, value: float, **details: str | int) -> None:
    global _has_compiled
    if event not in _COMPILING:
        return
    if is_stranded:
        raise ForkError(
            "This process was forked after JAX had started work, so it lacks the threads that compiled code needs. "
            'Start it with multiprocessing.get_context("spawn") or get_context("forkserver"), and keep the work of '
            'the parent under `if __name__ == "__main__":`.'
        )
    _has_compiled = True


def before_fork() -> None:
    if not _has_compiled and _has_backend():
        _let_threads_settle()


@cache
def _let_threads_settle() -> None:
    time.sleep(_SETTLING_SECONDS)


def after_fork() -> None:
    global is_stranded
    if is_stranded or not _has_backend():
        return
    client = jax.devices()[0].client
    executables = client.live_executables()
    _inherited.extend([client, executables])
    if executables or _has_compiled or not _can_replace_backend():
        is_stranded = True
    else:
        jax.extend.backend.clear_backends()
    clear_caches()  # so that jbn compiles anew, which a stranded process refuses


def _has_backend() -> bool:
    """JAX has no function that tells without starting one, but it refuses this setting once one has started."""
    count = jax.config.values["jax_num_cpu_devices"]
    try:
        jax.config.update("jax_num_cpu_devices", count + 1)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", count)
    return False


def _can_replace_backend() -> bool:
    """Not if a mesh, a setting or an array could send work to a device of the old one."""
    if not backend_is_cpu() or jax.device_count() > 1 or jax.config.values["jax_default_device"]:
        return False
    return OLD_BACKEND_SERVES_A_FORK or not any(array.committed for array in jax.live_arrays())


jax.monitoring.register_scalar_listener(_before_compiling)
