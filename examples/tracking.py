"""Tracking a cart from noisy readings of its place, through a gap in them and beyond their end."""

import jax
import numpy as np
from matplotlib.figure import Figure

import jbn
from jbn import LinearGaussian, Node, dynamic
from jbn.dynamic import Previous

cart = dynamic.network(
    initial=[Node("Speed", LinearGaussian([], 0, 1)), Node("Place", LinearGaussian([], 0, 5))],
    transition=[
        Node("Speed", LinearGaussian([0.95], 0, 0.2), parents=[Previous("Speed")]),
        Node("Place", LinearGaussian([1, 1], 0, 0), parents=[Previous("Place"), Previous("Speed")]),
        Node("Reading", LinearGaussian([1], 0, 2), parents=["Place"]),
    ],
)
truth, times = dynamic.sample(jax.random.key(1), cart, 100), np.arange(100)
readings = {"Reading": np.where((times >= 35) & (times < 55), np.nan, truth["Reading"])[:85]}

figure = Figure((9, 4.5), layout="constrained")
axes = figure.subplots()
axes.plot(times, truth["Place"], "k", label="true place")
axes.plot(times[:85], readings["Reading"], "k.", alpha=0.4, label="readings")
answers: list[tuple[str, slice, jbn.Marginals]] = [
    ("filtered", np.s_[:85], dynamic.filter(cart, readings)),
    ("smoothed", np.s_[:85], dynamic.smooth(cart, readings)),
    ("predicted", np.s_[85:], dynamic.predict(cart, readings, 15)),
]
for name, span, found in answers:
    mean, margin = found["Place"].mean, 2 * np.sqrt(found["Place"].variance)
    [line] = axes.plot(times[span], mean, label=f"{name}, with two standard deviations")
    axes.fill_between(times[span], mean - margin, mean + margin, color=line.get_color(), alpha=0.2, linewidth=0)
    print(f"{name:10} root mean square error {np.sqrt(np.mean((mean - truth['Place'][span]) ** 2)):.2f}")
axes.set(xlabel="Step", ylabel="Place")
axes.legend()
figure.savefig("tracking.png")
print("Wrote tracking.png")
