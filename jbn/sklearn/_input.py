"""From scikit-learn's `X` and `y` to named columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import validate_data

from jbn._arrays import Host
from jbn._errors import EvidenceError
from jbn._model.data import frames
from jbn._model.variables import spellings

_CHUNK_CELLS = 2**16


class TakesRawCells(BaseEstimator):  # type: ignore[misc]
    """An estimator that takes labels of any type and missing cells, and is fitted once it has a `network_`."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


def columns_of(estimator: BaseEstimator, X: Any, reset: bool) -> dict[str, Any]:
    """Those of an array are named x0, x1 and so on."""
    if frames.frame_kind(X):
        columns = [column for _, column in frames.columns(X)]
        if not columns or not len(columns[0]):
            raise EvidenceError(f"X is empty: it has {len(columns)} columns and {len(X)} rows.")
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    else:
        # NumPy would turn the numbers and NaNs of a list into text, if any cell is text.
        cells = np.array(X, object) if isinstance(X, list | tuple) else X
        cells = validate_data(estimator, cells, reset=reset, dtype=None, ensure_all_finite="allow-nan")
        columns = list(_by_column(cells))
    names = getattr(estimator, "feature_names_in_", [f"x{i}" for i in range(len(columns))])
    return {spellings(name)[0]: column for name, column in zip(names, columns, strict=True)}


def checked_y(y: Any, columns: Mapping[str, Any], dtype: type | None = None) -> Host:
    y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")
    check_consistent_length(next(iter(columns.values())), y)
    return np.asarray(y)


def target_name(wanted: str, columns: Mapping[str, Any]) -> str:
    """A name that no column could be taken for."""
    while wanted in {name.strip().casefold() for name in columns}:
        wanted += "_"
    return wanted


def _by_column(cells: Host) -> Host:
    """Transpose in chunks of rows, since reading one column of a large row-major array touches all of its memory."""
    if cells.flags.f_contiguous:
        return cells.T
    fits_int8 = cells.dtype.kind in "iu"
    columns = np.empty(cells.shape[::-1], np.int8 if fits_int8 else cells.dtype)
    size = _CHUNK_CELLS // cells.shape[1] + 1
    for start in range(0, len(cells), size):
        chunk = cells[start : start + size]
        if fits_int8 and not -128 <= chunk.min() <= chunk.max() < 128:
            columns, fits_int8 = columns.astype(cells.dtype), False
        columns[:, start : start + size] = chunk.T
    return columns
