"""The choice of an executor for a batch."""

import jax
import numpy as np

from jbn._arrays import AnyArray, has_tracers
from jbn._engine.executors import numpy_batch
from jbn._engine.executors.kernel import Inputs, Task
from jbn._engine.executors.primitive import run_primitive
from jbn._engine.executors.tiling import run_concrete
from jbn._runtime import mesh_for


def evaluate(task: Task, inputs: Inputs) -> tuple[AnyArray, AnyArray]:
    """Return a task's value and gradient: as NumPy arrays, unless an input is traced."""
    if has_tracers(inputs):
        return run_primitive(task, inputs)
    inputs = jax.tree.map(np.asarray, inputs)
    return (numpy_batch.run if mesh_for() is None and numpy_batch.pays(task, inputs) else run_concrete)(task, inputs)
