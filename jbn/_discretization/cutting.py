"""Cutting continuous variables into bins, in data and in networks."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias, get_args, overload

import jax
import numpy as np

from jbn._arguments import check_key, whole_number
from jbn._arrays import Host, real_array
from jbn._discretization.binned_tables import binned_nodes
from jbn._discretization.hartemink import initial_bins, kept_edges
from jbn._discretization.rounding import rounded_edges
from jbn._discretization.supervised import supervised_edges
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
_Method: TypeAlias = Literal["quantile", "width", "supervised", "hartemink"]


@overload
def discretize(
    source: Network,
    bins: _Bins = ...,
    *,
    method: _Method = ...,
    target: str | None = ...,
    key: jax.Array,
    num_samples: int = ...,
) -> Network: ...
@overload
def discretize(source: Evidence, bins: _Bins = ..., *, method: _Method = ..., target: str | None = ...) -> Data: ...
def discretize(
    source: Network | Evidence,
    bins: _Bins = 5,
    *,
    method: _Method = "quantile",
    target: str | None = None,
    key: jax.Array | None = None,
    num_samples: int = 100_000,
) -> Network | Data:
    """Cut the continuous variables of a table or of a network into bins, and return `Data` or a `Network`.

    `bins` is the number of bins. Or it maps some variables to a number or to the edges between their bins, and the
    others get 5. The outer bins are unbounded, and each bin includes its lower edge. The states are named after the
    edges, such as "[1.5, 3)", so raw numbers still work as evidence, also after fitting or saving. `method` is one of:

    - "quantile", for equal frequencies, or "width", for equal widths.
    - "supervised", for bins that predict the variable `target`: entropy splits that stop by minimum description length
      (Fayyad and Irani, 1993). A number of bins is then the most, and a variable that says nothing of the target gets
      one. A numeric target is cut first, at its quantiles or at its given edges.
    - "hartemink", for bins that keep the dependences between all the variables: from many quantile bins, the adjacent
      pair that loses the least total pairwise mutual information is merged, again and again (Hartemink, 2001).

    A network needs a `key`, because its bins are placed from `num_samples` samples.

    >>> import jbn
    >>> data = discretize({"Age": [3.5, 17, 40, 71], "Votes": ["no", "no", "yes", "yes"]}, {"Age": [18]})
    >>> data.states("Age")
    ('[-inf, 18)', '[18, inf)')
    >>> jbn.query(jbn.fit(jbn.DAG({"Votes": "Age"}), data), "Votes", {"Age": 25.0}).values.tolist()
    [0.0, 1.0]
    >>> trial = {"Dose": [0.5, 1.5, 2.5, 3.5] * 5, "Cured": ["no", "no", "no", "yes"] * 5}
    >>> discretize(trial, method="supervised", target="Cured").states("Dose")
    ('[-inf, 3)', '[3, inf)')
    """
    if method not in get_args(_Method):
        raise ArgumentError(f"method must be one of {listing(get_args(_Method))}, not {method!r}.")
    if method == "supervised" and target is None:
        raise ArgumentError("Supervised bins need the variable that they are to predict. Pass its name as `target`.")
    if method != "supervised" and target is not None:
        raise ArgumentError(
            f"The method {method!r} takes no target. For bins that predict one, pass method='supervised'."
        )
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
    wanted = {name: _count_or_bins(name, named.get(name, default), column) for name, column in columns.items()}
    if target is not None:
        cuts = _supervised_bins(data.flat(), columns, wanted, spelled(target))
    elif method == "hartemink":
        cuts = _hartemink_bins(data.flat(), columns, wanted)
    else:
        cuts = {name: _marginal_bins(column, wanted[name], method, tail) for name, column in columns.items()}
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


def _count_or_bins(name: str, wanted: object, values: Host) -> int | Bins:
    if not isinstance(wanted, numbers.Real):
        edges = real_array(wanted)
        rising = edges is not None and edges.ndim == 1 and (np.diff(edges) > 0).all() and not np.isnan(edges).any()
        if edges is None or not rising or len(edges) >= MAX_BINS:
            raise ArgumentError(
                f"The bins of {name!r} must be a count, or fewer than {MAX_BINS:,} rising edges, not {wanted!r}."
            )
        return _between(float(str(edge)) for edge in edges[np.isfinite(edges)])
    count = whole_number(f"The number of bins of {name!r}", wanted, most=MAX_BINS)
    if np.isnan(values).all():
        raise EvidenceError(f"Every cell is empty in the column of {name!r}, so its edges must be given.")
    return count


def _between(edges: Iterable[float]) -> Bins:
    return Bins((-math.inf, *edges, math.inf))


def _supervised_bins(
    data: Cases, columns: Mapping[str, Host], wanted: Mapping[str, int | Bins], target: str
) -> dict[str, Bins]:
    if target not in data.domain.names:
        raise ArgumentError(f"The target {target!r} is none of the variables, which are {listing(data.domain.names)}.")
    cuts = {name: given for name, given in wanted.items() if isinstance(given, Bins)}
    if target in columns:
        cuts[target] = _marginal_bins(columns[target], wanted[target])
    classes = cuts[target].codes(columns[target], -1) if target in cuts else np.asarray(data.column(target))
    if len(np.unique(classes[classes >= 0])) < 2:
        raise EvidenceError(f"The target {target!r} takes fewer than two states, so no bins can help to predict it.")
    for name, most in wanted.items():
        if isinstance(most, int) and name != target:
            cuts[name] = _between(rounded_edges(supervised_edges(columns[name], classes, most), columns[name]))
    return cuts


def _hartemink_bins(data: Cases, columns: Mapping[str, Host], wanted: Mapping[str, int | Bins]) -> dict[str, Bins]:
    cuts = {name: given for name, given in wanted.items() if isinstance(given, Bins)}
    if not (counts := {name: count for name, count in wanted.items() if isinstance(count, int)}):
        return cuts
    if len(data.domain.names) < 2:
        raise ArgumentError("Hartemink's method compares variables, and there is only one. Pass method='quantile'.")
    for name, count in counts.items():
        fine = _marginal_bins(column := columns[name], initial_bins(int((~np.isnan(column)).sum()), count))
        cuts[name] = _between(rounded_edges(fine.edges, column))
    names = [*counts, *(name for name in data.domain.names if name not in counts)]
    codes = [cuts[name].codes(columns[name], -1) if name in cuts else np.asarray(data.column(name)) for name in names]
    sizes = [len(cuts[name].labels if name in cuts else data.states(name)) for name in names]
    for name, kept in zip(counts, kept_edges(codes, sizes, [*counts.values()]), strict=True):
        cuts[name] = _between(cuts[name].edges[1 + place] for place in kept)
    return cuts


def _marginal_bins(values: Host, count: int | Bins, method: str = "quantile", tail: float = 0) -> Bins:
    if isinstance(count, Bins):
        return count
    values = values[~np.isnan(values)]
    shares, (low, high) = np.arange(1, count) / count, np.quantile(values, [tail, 1 - tail])
    edges = np.quantile(values, shares) if method == "quantile" else low + shares * (high - low)
    # Ties can make two quantiles equal. Their bins are merged, but the minimum keeps a bin of its own.
    if not len(above := np.sort(values[values > values.min()])):
        return _between(())
    edges = np.unique(np.where(edges > values.min(), edges, above[0]))
    nearest = np.diff([values.min(), *edges, values.max()])
    digits = _DIGITS - 1 - math.floor(math.log10(nearest[nearest > 0].min()))
    # An edge is rounded for its label, but never up past a value.
    rounded = [round(edge, digits) for edge in edges.tolist()]
    passed = np.searchsorted(above, rounded) > np.searchsorted(above, edges)
    kept = (round(x - 10.0**-digits, digits) if too_high else x for x, too_high in zip(rounded, passed, strict=True))
    return _between(kept)
