"""Tasks for the engine's executors, on random networks."""

from dataclasses import replace

import numpy as np
from models import random_codes, random_network

import jbn
from jbn._engine import Source
from jbn._exact import Need, Question
from jbn._exact.routes.batch import Batch
from jbn._model.data import cases_of

INDICATORS, WEIGHTS, TABLES = Source

KINDS = {
    "value": (None, None),
    "posteriors": (None, INDICATORS),
    "gradient in tables": (None, TABLES),
    "gradient in weights": (None, WEIGHTS),
    "posteriors along tables": (TABLES, INDICATORS),
    "tables along posteriors": (INDICATORS, TABLES),
    "weights along weights": (WEIGHTS, WEIGHTS),
    "maximum": (None, None),
}
"""The source of the direction, and of the gradient."""


def random_task(seed, kind, cases=70, *, dtype=np.float64, logs=False, sliced=False):
    """A network with zeros, and cases with gaps and two likelihoods, of which some are impossible."""
    rng, (along, wrt) = np.random.default_rng(seed), KINDS[kind]
    net = random_network(rng, 9, zeros=0.2, max_states=5)
    first, second = sorted(net.variables, key=lambda v: len(net.states(v)))[-2:]
    soft = [rng.random((cases, len(net.states(v)))) * (rng.random((cases, 1)) < 0.95) for v in (first, second)]
    other = jbn.Likelihood(log_weights=-900 * rng.random(soft[1].shape) ** 4) if logs else jbn.Likelihood(soft[1])
    data = net.from_codes(random_codes(rng, net, cases)).observe({first: jbn.Likelihood(soft[0]), second: other})

    everything = tuple(range(len(net.variables)))
    targets = (*((v,) for v in everything), (2, 0)) if INDICATORS in (along, wrt) else ()
    question = Question(targets, everything if kind == "maximum" else (), Need.EVERY_TABLE, None, 2**30)
    batch = Batch(model := net._expansion, cases_of(data), question)
    task, inputs = batch.task(wrt, np.dtype(dtype)), batch.inputs(model.entries, rng.normal(size=cases).astype(dtype))
    problem = replace(task.problem, sliced=(1, 4, 6) if sliced else ())
    if along is None:
        return replace(task, problem=problem), inputs
    shape = {INDICATORS: (cases, problem.num_target_entries), WEIGHTS: inputs.weights.shape}.get(along)
    problem = replace(problem, support=None) if along is TABLES else problem
    direction = rng.normal(size=shape or model.entries.shape)
    return replace(task, problem=problem, along=(along,)), inputs._replace(directions=(direction,))
