"""The choice of an executor for a batch."""

from jbn._arrays import AnyArray, has_tracers
from jbn._engine.executors.primitive import run_now, run_primitive
from jbn._engine.task import Inputs, Task


def evaluate(task: Task, inputs: Inputs) -> tuple[AnyArray, AnyArray]:
    """Return a task's value and gradient: as NumPy arrays, unless an input is traced."""
    return run_primitive(task, inputs) if has_tracers(inputs) else run_now(task, inputs)
