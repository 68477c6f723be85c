"""The choice of an executor for a batch."""

import jax
import numpy as np

from jbn._arrays import AnyArray, has_tracers
from jbn._engine.executors import native
from jbn._engine.executors.primitive import run_primitive
from jbn._engine.executors.tiling import run_concrete
from jbn._engine.task import Inputs, Task
from jbn._runtime import backend_is_cpu


def evaluate(task: Task, inputs: Inputs) -> tuple[AnyArray, AnyArray]:
    """Return a task's value and gradient: as NumPy arrays, unless an input is traced."""
    if has_tracers(inputs):
        return run_primitive(task, inputs)
    if backend_is_cpu() and native.covers(task):
        return native.run(task, jax.tree.map(np.asarray, inputs))
    with jax.core.eval_context():
        task, inputs = task.normalized(inputs)
    return run_concrete(task, jax.tree.map(np.asarray, inputs))
