"""The likelihood of rows whose shared plan does not fit, and its gradient, from each row's own evidence.

The observed cells of a row cut the graph into connected components of unobserved variables. `components` finds them,
`stacks` runs those that are alike through one plan of the engine, and `likelihood` adds the results up.
"""

from jbn._exact.by_rows.likelihood import check_rows_fit, log_probs_by_rows, table_gradient_by_rows, too_wide
