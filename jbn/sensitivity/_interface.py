"""What other packages of jbn use of this one, beyond its public names."""

from jbn.sensitivity._batches import call_padded, map_cases
from jbn.sensitivity._parameters import evidence_slopes, parameters_of, slopes_of, sum_of_others, with_entry_moved
