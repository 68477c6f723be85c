"""`jbn sample`: draws from a network, or from its posterior."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa

import jbn
from jbn._arrays import Host
from jbn._cli.case_file import BATCH_CELLS
from jbn._cli.model_file import read_model, require_static
from jbn._cli.options import Destination, Sampler
from jbn._cli.tables.result_file import result_file
from jbn._cli.terminal import note, report, shows_progress
from jbn._cli.typed_text import parse_given
from jbn._model import domain_of
from jbn._model.variables import Domain
from jbn._progress import progress_bar


def write_samples(
    network: Path,
    count: int,
    steps: int | None,
    given: Sequence[str],
    method: Sampler | None,
    seed: int,
    to: Destination,
    budget: float,
) -> None:
    if isinstance(model := read_model(network), jbn.dynamic.DynamicNetwork):
        if not steps or given or method:
            raise jbn.ArgumentError(
                f"{network} is a dynamic network. Pass --steps N for what jbn.dynamic.sample draws, with no --given or "
                "--method. For those, unroll it with 'jbn convert --steps N'."
            )
        _write_sequences(model, network, count, steps, seed, to, budget)
        return
    net = require_static(model, network)
    if steps:
        raise jbn.ArgumentError(f"--steps is for a dynamic network, and {network} is none.")
    domain = domain_of(net)
    evidence, is_hybrid = parse_given(domain, given), bool(domain.continuous)
    # With no evidence, likelihood weighting is forward sampling, and its weights say nothing.
    weighted = method in ("likelihood_weighting", "importance_sampling") if method else is_hybrid and bool(evidence)
    if weighted and not method:
        note("A network with continuous variables has no exact draws given evidence. Weigh the rows by log_weight.")
    method = method or ("likelihood_weighting" if is_hybrid else "posterior_sampling")
    # The convergence checks need whole chains, so Gibbs sampling is not cut into batches.
    size = count if method == "gibbs" else min(count, max(BATCH_CELLS // len(net.variables), 1))
    headers = [*net.variables, "log_weight"] if weighted else net.variables
    with result_file(to, headers, inputs=[network]) as append, progress_bar(shows_progress(to)) as bar:
        task = bar.add_task("Samples", total=count)
        for batch, done in enumerate(range(0, count, size)):
            key, kept = jax.random.fold_in(jax.random.key(seed), batch), min(size, count - done)
            samples = getattr(jbn, method)(key, net, evidence, size, memory_budget=budget)
            codes, values = np.asarray(samples.data.codes)[:kept], np.asarray(samples.data.values)[:kept]
            if (codes < 0).any():
                raise jbn.SamplingError(f"{method} cannot fill the table. Use --method posterior_sampling.")
            log_weights = [pa.array(np.asarray(samples.log_weights)[:kept])] if weighted else []
            append([*_columns(domain, codes, values), *log_weights])
            bar.advance(task, kept)
    report(to, num_rows=count)


def _write_sequences(
    dbn: jbn.dynamic.DynamicNetwork, network: Path, count: int, steps: int, seed: int, to: Destination, budget: float
) -> None:
    """A long table, whose series and steps count from 0."""
    size = min(count, max(BATCH_CELLS // (steps * len(dbn.variables)), 1))
    with result_file(to, ["series", "step", *dbn.variables], inputs=[network]) as append:
        for batch, done in enumerate(range(0, count, size)):
            key, rows = jax.random.fold_in(jax.random.key(seed), batch), min(size, count - done) * steps
            data = jbn.dynamic.sample(key, dbn, steps, size, memory_budget=budget)
            codes, values = (np.reshape(x, (size * steps, x.shape[-1]))[:rows] for x in (data.codes, data.values))
            places = np.divmod(done * steps + np.arange(rows), steps)
            append([*map(pa.array, places), *_columns(domain_of(dbn), np.asarray(codes), np.asarray(values))])
    report(to, num_rows=count * steps)


def _columns(domain: Domain, codes: Host, values: Host) -> list[pa.Array]:
    labels = map(pa.DictionaryArray.from_arrays, codes.T, map(list, domain.states))
    columns = dict(zip(domain.by_position, [*labels, *map(pa.array, values.T)], strict=True))
    return [columns[v] for v in domain.names]
