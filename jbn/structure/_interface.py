"""What other packages of jbn use of this one, beyond its public names."""

from jbn.structure._comparison import AnyGraph, partly_directed
from jbn.structure._table import refuse_identifier
from jbn.structure._warnings import DirectionWarning, DuplicateWarning
