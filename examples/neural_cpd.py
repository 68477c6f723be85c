"""A kind of CPD of one's own: a small neural network, fitted inside a Bayesian network from rows with gaps."""

from dataclasses import dataclass

import jax
import numpy as np

import jbn


@jax.tree_util.register_dataclass
@dataclass
class Perceptron(jbn.CPD):
    hidden: jax.Array
    offsets: jax.Array
    output: jax.Array

    def log_probs(self, parents):
        return jax.nn.tanh(parents @ self.hidden + self.offsets) @ self.output


rng, sensors = np.random.default_rng(0), [f"Sensor {i}" for i in range(8)]
cpd = Perceptron(rng.normal(0, 0.3, (8, 3)), np.zeros(3), rng.normal(0, 0.3, (3, 2)))
roots = [jbn.Node(sensor, jbn.Table([0.5, 0.5]), states=[0, 1]) for sensor in sensors]
net = jbn.network([*roots, jbn.Node("Alarm", cpd, parents=sensors, states=["off", "on"])])

# The alarm mostly rings when five sensors or more are on. A tenth of the readings are lost.
readings = rng.integers(2, size=(3_000, 8))
alarms = rng.random(3_000) < np.where(readings.sum(1) >= 5, 0.95, 0.05)
rows = net.from_codes(np.column_stack([np.where(rng.random(readings.shape) < 0.1, -1, readings), alarms]))

fitted = jbn.fit_em(net, rows, max_steps=20).network
print(f"It has {fitted['Alarm'].num_parameters} parameters, where a table would have {2**8}")
for on in (3, 6):
    chance = jbn.query(fitted, "Alarm", {sensor: int(i < on) for i, sensor in enumerate(sensors)}).values[1]
    print(f"With {on} sensors on, the alarm is {'likely' if chance > 0.5 else 'unlikely'}: {chance:.2f}")
