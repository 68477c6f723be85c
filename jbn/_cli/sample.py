"""`jbn sample`: draws from a network, or from its posterior."""

from typing import Annotated

import jax
import numpy as np
import pyarrow as pa
import typer

import jbn
from jbn._cli.case_file import BATCH_CELLS
from jbn._cli.options import DEFAULT_BUDGET, GIB, Budget, Given, NetworkFile, Output, Seed, parse_given
from jbn._cli.result_file import result_file
from jbn._cli.terminal import shows_progress
from jbn._progress import progress_bar
from jbn._sampling.streaming import Sampler


def sample(
    network: NetworkFile,
    num_samples: Annotated[int, typer.Option("--num-samples", "-n", min=1, help="How many rows to write.")] = 1_000,
    given: Given = None,
    method: Annotated[Sampler, typer.Option(help="How to draw, given evidence.")] = "posterior_sampling",
    output: Output = None,
    seed: Seed = 0,
    memory_budget: Budget = DEFAULT_BUDGET,
) -> None:
    """Write samples as a table of labels. A method that weighs its samples adds a log_weight column.

    Example: jbn sample alarm.bif --num-samples 100000 --given BP=LOW --output patients.csv
    """
    net = jbn.read(network)
    evidence = parse_given(net._domain, given or ())
    weighted = method in ("likelihood_weighting", "importance_sampling")
    # Chains are judged as a whole, so Gibbs sampling is not cut into batches.
    size = num_samples if method == "gibbs" else min(num_samples, max(BATCH_CELLS // len(net.variables), 1))
    headers = [*net.variables, *["log_weight"] * weighted]
    with result_file(output, headers, inputs=[network]) as append, progress_bar(shows_progress(output)) as bar:
        task = bar.add_task("Samples", total=num_samples)
        for batch, done in enumerate(range(0, num_samples, size)):
            key = jax.random.fold_in(jax.random.key(seed), batch)
            samples = getattr(jbn, method)(key, net, evidence, size, memory_budget=memory_budget * GIB)
            codes = np.asarray(samples.data.codes)[: num_samples - done]
            if (codes < 0).any():
                raise jbn.SamplingError(f"{method} cannot fill the table. Use --method posterior_sampling.")
            labels = map(pa.DictionaryArray.from_arrays, codes.T, (list(net.states(v)) for v in net.variables))
            append([*labels, *[pa.array(np.asarray(samples.log_weights)[: len(codes)])] * weighted])
            bar.advance(task, len(codes))
