"""What the tests of the samplers share."""

import jax
import numpy as np
import pytest

import jbn

KEY = jax.random.key(0)
INDEPENDENT = [jbn.rejection_sampling, jbn.likelihood_weighting, jbn.importance_sampling, jbn.posterior_sampling]
SAMPLERS = [*INDEPENDENT, jbn.gibbs]

SIGMAS = 5
"""An estimate may be this many of its own standard errors from the truth."""


def name_of(value):
    return getattr(value, "__name__", None)


def each_sampler(samplers=SAMPLERS, **marked):
    """Parametrise a test by `sampler`. A keyword names a marker, and lists the samplers that take it."""
    marks = {s: getattr(pytest.mark, marker) for marker, chosen in marked.items() for s in chosen}
    return pytest.mark.parametrize("sampler", [pytest.param(s, marks=marks.get(s, ())) for s in samplers], ids=name_of)


def assert_near(found, errors, exact, largest_error=0.02):
    """The errors must cover the gaps, and must be small enough for that to mean something."""
    found, errors, exact = map(np.asarray, (found, errors, exact))
    assert found.shape == exact.shape
    far = ~(np.abs(found - exact) <= SIGMAS * errors + 1e-5)
    assert not far.any(), (found[far], errors[far], exact[far])
    assert errors.max() <= largest_error


def assert_marginals_near(found, exact, largest_error=0.02):
    assert found.variables == exact.variables
    assert_near(found._probabilities, found.standard_errors._probabilities, exact._probabilities, largest_error)


def all_pairs(net, samples, pairs):
    """Pairwise joints, counted without jbn."""
    codes, weights = np.asarray(samples.data.codes, int), np.exp(np.asarray(samples.log_weights, float))
    for a, b in pairs:
        table = np.zeros((len(net.states(a)), len(net.states(b))))
        np.add.at(table, (codes[:, net.variables.index(a)], codes[:, net.variables.index(b)]), weights)
        yield (a, b), table / table.sum()
