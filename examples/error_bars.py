"""How sure can a diagnosis be, when its tables come from 30 repairs, or 300, or 3,000?"""

from pathlib import Path

import jax
import numpy as np

import jbn

truth = jbn.read(Path(__file__).with_name("espresso.bif"))
symptoms = {"Flow": "slow", "Noise": "loud"}
repairs = jbn.sample(jax.random.key(0), truth, 3_000)


def chance_of_wear(net):
    return jbn.query(net, "Pump", symptoms).values[1]


print(f"The true chance of a worn pump is {chance_of_wear(truth):.2f}")
for rows in (30, 300, 3_000):
    belief = jbn.posterior(truth.dag, repairs[:rows], prior=jbn.BDeu(4.0))
    networks = jax.vmap(belief.sample)(jax.random.split(jax.random.key(1), 1_000))
    low, middle, high = np.quantile(jax.vmap(chance_of_wear)(networks), [0.025, 0.5, 0.975])
    print(f"{rows:>5,} repairs: {middle:.2f}, and with probability 0.95 between {low:.2f} and {high:.2f}")
