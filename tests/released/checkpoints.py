"""A fit of each kind that takes a checkpoint. A checkpoint knows its call, so a recorded call must never change."""

from unittest import mock

import jax
import numpy as np
import optax
from kinds import Logistic

import jbn
from jbn import Node, Table, dynamic
from jbn._learning.iterative.checkpoints import Checkpoint

YES = "no", "yes"
ADAM = optax.adam(0.05)
A = Node("A", Table([0.25, 0.75]), states=YES)
ROWS = {
    "A": ["no", "yes", None, "yes", None, "no", "yes", None, "no", None, "yes", "yes"],
    "B": ["no", "yes", "yes", None, "no", "no", "yes", "yes", None, "no", "no", "yes"],
    "C": ["no", None, "yes", "yes", "no", "yes", None, "yes", "no", "no", "yes", "yes"],
}
HEIGHTS = [0.5, 2.25, 1.75, None, -0.25, 0.0, 3.0, 2.5, 1.0, 0.25, 1.5, 2.0]
SYMBOLS = [{"Observation": [0, 0, 1, 1, 1]}, {"Observation": [1, None, 0]}, {"Observation": [0, 0, 0, 1]}]


def _discrete(last=None):
    gate = Node("B", jbn.NoisyOr([0.5], 0.125), parents=["A"], states=YES)
    return jbn.network([A, gate, Node("C", last or Table([[0.625, 0.375], [0.25, 0.75]]), parents=["A"], states=YES)])


def _custom():
    return _discrete(Logistic(np.float32([1.5]), np.float32(-0.5)))


def _hybrid():
    net = jbn.network([A, Node("X", jbn.LinearGaussian([], [0, 1], [1, 2]), parents=["A"])])
    return net, {"A": ROWS["A"], "X": HEIGHTS}


def _markov():
    return jbn.markov_network([jbn.Factor({"A": YES, v: YES}, [[3, 1], [2, 4]]) for v in "BC"])


def _hidden_markov(emission=((0.75, 0.25), (0.375, 0.625))):
    return dynamic.hidden_markov([0.5, 0.5], [[0.75, 0.25], [0.125, 0.875]], emission)


def _em(fit, model, data, checkpoint, **options):
    return fit(model, data, max_steps=4, tol=0, checkpoint=checkpoint, **options)


def _gradient(fit, model, data, checkpoint, **options):
    return fit(model, data, ADAM, num_steps=12, checkpoint=checkpoint, **options)


FITS = {
    "em": lambda path: _em(jbn.fit_em, _discrete(), ROWS, path, prior=jbn.Dirichlet(0.5), weights=np.arange(1.0, 13)),
    "em-restarts": lambda path: _em(jbn.fit_em, _discrete(), ROWS, path, key=jax.random.key(0), restarts=2),
    "em-custom": lambda path: _em(jbn.fit_em, _custom(), ROWS, path),
    "em-hybrid": lambda path: _em(jbn.fit_em, *_hybrid(), path),
    "em-hybrid-prior": lambda path: _em(
        jbn.fit_em, *_hybrid(), path, prior=(jbn.BDeu(2), jbn.NormalInverseGamma(1.0, 0.5, 2.0, 1.5))
    ),
    "em-dynamic": lambda path: _em(dynamic.fit_em, _hidden_markov(), SYMBOLS, path),
    "em-dynamic-hybrid": lambda path: _em(
        dynamic.fit_em, _hidden_markov(jbn.LinearGaussian([], [0, 2], 1)), {"Observation": HEIGHTS}, path
    ),
    "gradient": lambda path: _gradient(jbn.fit_gradient, _discrete(), ROWS, path, key=jax.random.key(0), batch_size=8),
    "gradient-hybrid": lambda path: _gradient(jbn.fit_gradient, *_hybrid(), path),
    "gradient-markov": lambda path: _gradient(jbn.fit_gradient, _markov(), ROWS, path),
    "gradient-dynamic": lambda path: _gradient(dynamic.fit_gradient, _hidden_markov(), SYMBOLS, path),
}


class _Stop(Exception):
    pass


def interrupt(fit, path, saves):
    """Run a fit, saving at every chance, and stop it after this many saves."""
    save, left = Checkpoint.save, iter(range(saves - 1))

    def save_and_stop(file, state, now=False):
        save(file, state, now=True)
        if next(left, None) is None:
            raise _Stop

    with mock.patch.object(Checkpoint, "save", save_and_stop):
        try:
            fit(path)
        except _Stop:
            return
    raise AssertionError("The fit ended before it was stopped.")
