"""Reading rows to learn from, and finding their variables' states."""

from jbn._learning.data.column_types import AmbiguousColumns, FewValues, binning_advice, may_be_measurement
from jbn._learning.data.reading import (
    Batch,
    Observations,
    Weights,
    aligned_table,
    empty_data,
    find_header,
    is_stream,
    named_columns,
    select,
)
from jbn._learning.data.states import StateFinder
from jbn._learning.data.structure_from_data import States, StructureFinder, read_with_layout
