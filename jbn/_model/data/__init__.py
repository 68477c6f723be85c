"""Evidence: from mappings and frames to arrays of positions, and back."""

from jbn._model.data import frames
from jbn._model.data.alignment import aligned_columns, aligned_with_cases, matching_cases
from jbn._model.data.cases import Cases, assemble
from jbn._model.data.columns import Labels, labels_of, labels_of_each
from jbn._model.data.data import Data, Encoded, Evidence, as_data, cases_of, data_on_device
from jbn._model.data.encoding import encode, from_codes
from jbn._model.data.index_marks import flattened, library_of, register_cases
from jbn._model.data.interval_encoding import Intervals, encode_with_intervals
from jbn._model.data.intervals import Between
from jbn._model.data.mappings import Columns, Likelihood, match_columns, match_headers
from jbn._model.data.numeric_cells import first_row, has_fractions, measurements
from jbn._model.data.row_index import (
    FrameKind,
    RowIndex,
    broadcast,
    index_of,
    is_pandas,
    shared_kind,
    stacked_sequences,
)
from jbn._model.data.validity import (
    check_codes,
    check_log_weights,
    check_range,
    extreme_codes,
    invalid_cases,
    invalid_codes,
    valid_weights,
)
