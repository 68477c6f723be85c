"""Cutting continuous variables into bins, in data and in networks."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, overload

import jax
import numpy as np

from jbn._arguments import check_key, whole_number
from jbn._arrays import Host, real_array
from jbn._discretization.binned_tables import binned_nodes
from jbn._errors import ArgumentError, EvidenceError, FitWarning, listing, warn, wrong_kind
from jbn._graph import spelled
from jbn._learning.data import is_stream, named_columns, read_with_layout
from jbn._model import Network, is_hybrid, network
from jbn._model.data import Cases, Data, Encoded, Evidence, as_data, cases_of, data_on_device, encode
from jbn._model.variables import Bins, mixed_domain, spellings
from jbn._sampling import sample

MAX_BINS = 10_000

_DIGITS = 4
_TAIL = 1e-3
"""The share of a network's samples in each tail that equal-width bins ignore, since a Gaussian is unbounded."""


_Bins: TypeAlias = int | Mapping[str, int | Sequence[float]]
_Method: TypeAlias = Literal["quantile", "width"]


@overload
def discretize(
    source: Network, bins: _Bins = ..., *, method: _Method = ..., key: jax.Array, num_samples: int = ...
) -> Network: ...
@overload
def discretize(source: Evidence, bins: _Bins = ..., *, method: _Method = ...) -> Data: ...
def discretize(
    source: Network | Evidence,
    bins: _Bins = 5,
    *,
    method: _Method = "quantile",
    key: jax.Array | None = None,
    num_samples: int = 100_000,
) -> Network | Data:
    """Cut the continuous variables of a table or of a network into bins, and return `Data` or a `Network`.

    `bins` is the number of bins. Or it maps some variables to a number or to the edges between their bins, and the
    others get 5. `method` is "quantile" for equal frequencies or "width" for equal widths. The outer bins are
    unbounded, and each bin includes its lower edge. The states are named after the edges, such as "[1.5, 3)", so raw
    numbers still work as evidence, also after fitting or saving.

    A network needs a `key`, because its bins are placed from `num_samples` samples.

    >>> import jbn
    >>> data = discretize({"Age": [3.5, 17, 40, 71], "Votes": ["no", "no", "yes", "yes"]}, {"Age": [18]})
    >>> data.states("Age")
    ('[-inf, 18)', '[18, inf)')
    >>> jbn.query(jbn.fit(jbn.DAG({"Votes": "Age"}), data), "Votes", {"Age": 25.0}).values.tolist()
    [0.0, 1.0]
    """
    if method not in ("quantile", "width"):
        raise ArgumentError(f"method must be 'quantile' or 'width', not {method!r}.")
    named = {spelled(name): wanted for name, wanted in bins.items()} if isinstance(bins, Mapping) else {}
    if isinstance(source, Network):
        check_key(key, "To discretise a network, `key`")
        assert key is not None
        data = cases_of(sample(key, source, num_samples))
    else:
        data = _read_cases(source, named)
    if data.is_traced:
        raise ArgumentError("The bins depend on the numbers, so those must be concrete.")
    if not data.domain.continuous and not isinstance(source, Network):
        raise ArgumentError("No column has a fractional number. Name those to cut, as in bins={'Age': 5}.")
    domain, values = data.domain, np.asarray(data.flat().values, np.float64)
    if discrete := [name for name in named if domain.column(name) is None]:
        raise ArgumentError(f"{discrete[0]!r} is discrete already, so it takes no bins.")
    tail, default = _TAIL if isinstance(source, Network) else 0, 5 if isinstance(bins, Mapping) else bins
    columns = dict(zip(domain.continuous, values.T, strict=True)) if domain.continuous else {}
    cuts = {name: _bins(name, column, named.get(name, default), method, tail) for name, column in columns.items()}
    binned = mixed_domain(
        {name: cuts[name].labels if name in cuts else domain.states_of(name) for name in domain.names}
    )
    if not isinstance(source, Network):
        return data_on_device(encode(binned, source))
    if not is_hybrid(source):
        return source
    assert key is not None
    return network(binned_nodes(key, source, values, encode(binned, as_data(data))))


def _read_cases(source: Evidence, continuous: Mapping[str, object]) -> Cases:
    if isinstance(source, Encoded):
        return cases_of(source)
    if type(source).__module__.startswith("jbn.") or is_stream(source):
        raise wrong_kind("discretize takes one table, or a Network", source)
    names = [spellings(header)[0] for header, _ in named_columns(source)]
    (data, _, _), finder = read_with_layout(source, names, dict.fromkeys(continuous))
    if stateless := [name for name in data.domain.variables if not data.states(name)]:
        raise EvidenceError(f"Every cell is empty in the column of {stateless[0]!r}. Leave it out.")
    if data.domain.continuous and (uncut := list(finder.ambiguous_columns().taken_as_labels)):
        warn(
            f"Whole numbers of many values are left uncut, as unordered labels, in {listing(uncut)}. To cut them, add "
            f"{dict.fromkeys(uncut, 5)} to `bins`. If they are labels, give them as strings or as a categorical "
            "column.",
            FitWarning,
        )
    return data


def _bins(name: str, values: Host, wanted: object, method: str, tail: float) -> Bins:
    if not isinstance(wanted, numbers.Real):
        edges = real_array(wanted)
        rising = edges is not None and edges.ndim == 1 and (np.diff(edges) > 0).all() and not np.isnan(edges).any()
        if edges is None or not rising or len(edges) >= MAX_BINS:
            raise ArgumentError(
                f"The bins of {name!r} must be a count, or fewer than {MAX_BINS:,} rising edges, not {wanted!r}."
            )
        return Bins((-math.inf, *(float(str(edge)) for edge in edges[np.isfinite(edges)]), math.inf))
    count, values = whole_number(f"The number of bins of {name!r}", wanted, most=MAX_BINS), values[~np.isnan(values)]
    if not len(values):
        raise EvidenceError(f"Every cell is empty in the column of {name!r}, so its edges must be given.")
    shares, (low, high) = np.arange(1, count) / count, np.quantile(values, [tail, 1 - tail])
    edges = np.quantile(values, shares) if method == "quantile" else low + shares * (high - low)
    # Ties can make two quantiles equal. Their bins are merged, but the minimum keeps a bin of its own.
    if not len(above := np.sort(values[values > values.min()])):
        return Bins((-math.inf, math.inf))
    edges = np.unique(np.where(edges > values.min(), edges, above[0]))
    nearest = np.diff([values.min(), *edges, values.max()])
    digits = _DIGITS - 1 - math.floor(math.log10(nearest[nearest > 0].min()))
    # An edge is rounded for its label, but never up past a value.
    rounded = [round(edge, digits) for edge in edges.tolist()]
    passed = np.searchsorted(above, rounded) > np.searchsorted(above, edges)
    kept = (round(x - 10.0**-digits, digits) if too_high else x for x, too_high in zip(rounded, passed, strict=True))
    return Bins((-math.inf, *kept, math.inf))
