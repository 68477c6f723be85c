import numpy as np
import pytest
import wide
from models import random_network

KINDS = {
    "markov": wide.random_markov,
    "zeros": lambda rng: wide.random_markov(rng, zeros=0.12),
    "steep": lambda rng: wide.random_markov(rng, spread=8),
    "many states": lambda rng: wide.random_markov(rng, 6, zeros=0.3, max_states=9),
    "bayesian": lambda rng: random_network(rng, 10, zeros=0.15, max_states=3),
}
SEEDS = [pytest.param(seed, marks=[pytest.mark.big] * (seed > 1)) for seed in range(60)]


@pytest.fixture(params=SEEDS)
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture(params=KINDS)
def problem(request, rng):
    """A small model, evidence, the weight of each joint state with that evidence, and a budget that is too small."""
    net = KINDS[request.param](rng)
    evidence, likelihoods = wide.random_evidence(rng, net)
    return net, evidence, wide.weights(net, likelihoods), 1
