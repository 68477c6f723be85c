"""Plot how each sampler's error falls with the number of samples, when the evidence is unlikely."""

import warnings

import jax
import numpy as np
from matplotlib.figure import Figure

import jbn

net, calls = jbn.examples.burglary(), {"JohnCalls": 1, "MaryCalls": 1}
exact = jbn.query(net, "Burglary", calls).values[1]
counts = [300, 1_000, 3_000, 10_000]
warnings.simplefilter("ignore", jbn.AccuracyWarning)  # short Gibbs chains have not mixed, and say so


def error(method, count):
    """The root mean square error of several runs."""
    keys = jax.random.split(jax.random.key(count), 8)
    estimates = [jbn.estimate(key, net, calls, count, method=method)["Burglary"][1] for key in keys]
    return np.sqrt(np.mean((np.array(estimates) - exact) ** 2))


figure = Figure(layout="constrained")
axes = figure.subplots()
for method in ("posterior_sampling", "rejection_sampling", "likelihood_weighting", "importance_sampling", "gibbs"):
    errors = [error(method, count) for count in counts]
    axes.loglog(counts, errors, "o-", label=method)
    print(f"{method:22}", *(f"{e:.4f}" for e in errors))
axes.set(xlabel="Samples kept", ylabel="Root mean square error", title="P(Burglary | both neighbours call)")
axes.legend()
figure.savefig("sampler_errors.png")
print("Wrote sampler_errors.png")
