"""Recover how often it is cloudy from days on which only the lawn and the sprinkler were seen."""

import jax
import numpy as np
import optax

import jbn

truth = jbn.examples.sprinkler().replace({"Cloudy": jbn.Table([0.2, 0.8])})
seen = jbn.query(truth, ["Sprinkler", "Wet"]).values
sprinkler, wet = np.divmod(np.random.default_rng(0).choice(4, 20_000, p=np.ravel(seen)), 2)

start = jbn.examples.sprinkler()
data = start.encode({"Sprinkler": sprinkler, "Wet": wet})
optimizer = optax.adam(0.1)


def loss(logits):
    net = start.replace({"Cloudy": jbn.Table(jax.nn.softmax(logits))})
    return -jbn.log_prob(net, data).mean()


@jax.jit
def step(logits, state):
    updates, state = optimizer.update(jax.grad(loss)(logits), state)
    return optax.apply_updates(logits, updates), state


logits = jax.numpy.zeros(2)
state = optimizer.init(logits)
for _ in range(150):
    logits, state = step(logits, state)
print(f"P(Cloudy) is 0.8, and the estimate is {jax.nn.softmax(logits)[1]:.1f}")
