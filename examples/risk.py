"""A year of operational losses: frequency and severity, an insurance layer, value at risk, and what a bad year says."""

import math

import jax
import jax.numpy as jnp
import numpy as np

import jbn
from jbn import Formula, Node

net = jbn.network(
    [
        Node("Controls", jbn.Table([0.8, 0.2]), states=["strong", "weak"]),
        Node("Threat", jbn.Table([0.9, 0.1]), states=["usual", "high"]),
        # The mean number of incidents, for each state of the controls and of the threat.
        Node("Incidents", jbn.Poisson([], np.log([[4, 10], [8, 20]])), parents=["Controls", "Threat"]),
        # Each incident has its own lognormal loss, with a median of 10 or 15. Money is in thousands.
        Node("Total", jbn.RandomSum(jbn.LogNormal([], np.log([10, 15]), 1.3)), parents=["Incidents", "Controls"]),
        # The insurer pays what exceeds 500, up to 750.
        Node("Insured", Formula(lambda total: jnp.clip(total - 500, 0, 750)), parents=["Total"]),
        Node("Retained", Formula(lambda total, insured: total - insured), parents=["Total", "Insured"]),
    ]
)
key = jax.random.key(0)

year = jbn.approximate.marginals(key, net)
print(f"By {year.method}:")
for name in ("Total", "Retained"):
    for level in (0.99, 0.999):
        at_risk, error = year[name].quantile(level), year.standard_errors[name].quantile(level)
        print(f"  {name}, value at risk at {level:.1%}: {at_risk:,.0f} ± {error:.1f}")
print(f"  The insurer pays in {year['Insured'].survival(0):.1%} of years, and {year['Insured'].mean:.1f} on average")

bad = jbn.approximate.marginals(key, net, {"Total": jbn.Between(1000, math.inf)})
print(f"One year in {math.exp(-bad.log_evidence):.0f} is bad, with a total of 1,000 or more")
print(f"It has {bad['Incidents'].mean:.1f} incidents on average, and a total of {bad['Total'].mean:,.0f}")
print(f"In a bad year the controls are weak with probability {bad['Controls'][1]:.2f}", end=", ")
print(f"and the threat is high with probability {bad['Threat'][1]:.2f}")

strong = jbn.approximate.marginals(key, jbn.causal.do(net, {"Controls": "strong"}), targets="Total")["Total"]
print(f"With strong controls for certain, the total at 99.9% would be {strong.quantile(0.999):,.0f}")
