"""The cells of a continuous variable as numbers, with NaN for those that are unobserved."""

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, float_dtype, is_traced, real_array
from jbn._errors import EvidenceError
from jbn._model.data import frames
from jbn._model.data.columns import Labels, labels_of
from jbn._model.variables.labels import as_number, is_fraction, is_gap_mark, is_missing

_MANY = 20


def plain_numbers(column: object) -> AnyArray | None:
    """The cells, if their type says that all are numbers or null."""
    if frames.is_series(column):
        return frames.numbers(column)
    if isinstance(column, Labels) or (isinstance(column, list | tuple) and isinstance(next(iter(column), 0), str)):
        return None
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind in "fiu":
        return (column * 1.0).filled(np.nan)
    return None if isinstance(column, np.ma.MaskedArray) else real_array(column)


def has_fractions(column: object) -> bool:
    """Whether the cells look like measurements: some number is not whole. Traced ones do.

    Text does only if it all spells numbers, and many different ones: a few may be labels, such as versions.
    """
    if isinstance(column, Labels):
        cells = column.distinct
        if len(cells) > _MANY and all(isinstance(cell, str) for cell in cells) and not column.categories:
            spelled = [as_number(cell) for cell in cells if not is_missing(cell)]
            return None not in spelled and any(map(is_fraction, spelled))
        return not column.categories and any(map(is_fraction, cells)) and any(map(is_fraction, column.used()))
    numbers = frames.numbers(column, integers=False) if frames.is_series(column) else plain_numbers(column)
    if numbers is None or not jnp.issubdtype(numbers.dtype, jnp.floating):
        return False
    return is_traced(numbers) or bool((np.floor(numbers) < numbers).any() or np.isinf(numbers).any())


def measurements(variable: str, column: object) -> AnyArray:
    """The cells as float64, unless they are traced. Text that spells a number is that number."""
    if (numbers := plain_numbers(column)) is None:
        numbers = _from_labels(variable, column)
    if is_traced(numbers):
        return numbers.astype(float_dtype(numbers.dtype))
    if (infinite := np.isinf(numbers)).any():
        raise EvidenceError(
            f"{variable!r} is {numbers.flat[infinite.argmax()]}{first_row(infinite)}. A value must be finite; for one "
            "that is unobserved, use NaN or None."
        )
    return numbers.astype(np.float64, copy=False)


def first_row(marks: Host) -> str:
    """Such as " in row 3", for the first flag that is set. It is empty for a single case."""
    row = ", ".join(map(str, np.unravel_index(marks.argmax(), marks.shape)))
    return f" in row {row}" if row else ""


def _from_labels(variable: str, column: object) -> Host:
    labels = labels_of(variable, column)
    numbers = [*(np.nan if is_missing(label) else as_number(label) for label in labels.distinct), np.nan]
    if (wrong := np.array([number is None for number in numbers])[labels.places]).any():
        shown = labels.distinct[labels.places.flat[wrong.argmax()]]
        shown = shown.item() if isinstance(shown, np.generic) else shown
        remedy = f" If that marks a gap, read it as missing, as with pandas.read_csv(..., na_values={[shown]})."
        raise EvidenceError(
            f"{variable!r} is continuous, so it takes numbers, but it has {shown!r}{first_row(wrong)}."
            + remedy * is_gap_mark(shown)
        )
    return np.asarray(np.array(numbers, np.float64)[labels.places])
