"""A hybrid network: what a crop's price says about the harvest, exactly and by sampling."""

import jax
import numpy as np
from matplotlib.figure import Figure

import jbn

net = jbn.network(
    [
        jbn.Node("Subsidy", jbn.Table([0.7, 0.3]), states=["no", "yes"]),
        jbn.Node("Harvest", jbn.LinearGaussian([], bias=5, scale=1)),
        jbn.Node("Cost", jbn.LinearGaussian([-0.5], bias=[10, 5], scale=[1, 0.5]), parents=["Subsidy", "Harvest"]),
        jbn.Node("Buys", jbn.Probit([-1], bias=6), parents=["Cost"], states=["no", "yes"]),
    ]
)
print(jbn.marginals(net, {"Cost": 4.5}))

# With Cost unobserved, evidence on Buys has no closed form.
samples = jbn.likelihood_weighting(jax.random.key(0), net, {"Buys": "yes"}, 200_000)
print(f"A customer buys with probability {np.exp(samples.log_evidence):.2f}")

figure = Figure((10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
costs, harvests = np.linspace(0, 12, 241), np.linspace(0, 10, 201)
left.plot(costs, jbn.marginals(net, targets="Cost")["Cost"].density(costs), label="no evidence, exact")
weights = np.exp(samples.log_weights)
left.hist(
    np.array(samples.data["Cost"]), costs[::4], weights=weights, density=True, alpha=0.5, label="given a sale, sampled"
)
left.set(xlabel="Cost", ylabel="Density")
left.legend()
for cost in (2.0, 4.5, 9.0):
    right.plot(harvests, jbn.marginals(net, {"Cost": cost})["Harvest"].density(harvests), label=f"Cost = {cost}")
right.set(xlabel="Harvest", title="A middling cost has two explanations")
right.legend()
figure.savefig("harvest.png")
print("Wrote harvest.png")
