"""One of two processes on loopback. It reads its own rows, and compares what both fit with a fit of all the rows."""

import functools
import sys
import warnings
from pathlib import Path

import jax
from jaxlib import _jax

rank, address, folder = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}", Path(sys.argv[3])
# Left alone, the collectives would listen on the address of the host's name.
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address, initialization_timeout=90
)

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import pytest  # noqa: E402
from fits import assert_close, assert_identical, descent, em  # noqa: E402

import jbn  # noqa: E402
from jbn._learning.iterative import checkpoints  # noqa: E402

warnings.simplefilter("ignore", jbn.FitWarning)
net, mesh = jbn.examples.sprinkler(), jax.make_mesh((jax.device_count(),), ("cases",))
mine, everything = pd.read_csv(folder / f"{rank}.csv"), pd.read_csv(folder / "all.csv")
crops = np.random.default_rng(0).normal(5, 2, 60)
prior = jbn.Dirichlet(1.0)

with jax.set_mesh(mesh):
    found = [
        em(net, lambda: (mine[start : start + 20] for start in range(0, len(mine), 20))),
        em(net, mine, prior=prior),
        descent(net, mine),
        jbn.posterior(net, mine.dropna(), prior=prior),
        jbn.posterior(
            jbn.DAG({"Crop": []}), {"Crop": crops[25:] if rank else crops[:25]}, prior=jbn.NormalInverseGamma()
        ),
    ]
expected = [
    em(net, everything),
    em(net, everything, prior=prior),
    descent(net, everything),
    jbn.posterior(net, everything.dropna(), prior=prior),
    jbn.posterior(jbn.DAG({"Crop": []}), {"Crop": crops}, prior=jbn.NormalInverseGamma()),
]
assert expected[0].impossible_rows.max() > 40  # so some are the second process's
assert_close(found, expected)

with jax.set_mesh(mesh):
    with pytest.raises(jbn.ArgumentError, match="differ in the states of 'A'"):
        jbn.fit(jbn.DAG({"A": []}), {"A": ["a", "bc"[rank]]})
    with pytest.raises(jbn.ArgumentError, match="differ in the key"):
        em(net, mine, key=jax.random.key(rank))
    with pytest.raises(jbn.EvidenceError, match="snow" if rank else "Process 1 failed.*snow"):
        em(net, mine.assign(Rain="snow") if rank else mine)
    with pytest.raises(jbn.ArgumentError, match="out of step"):
        (em if rank else jbn.fit)(net, mine.dropna())

    # The second process fails part of the way, and only the first can see the file.
    path, passes = folder / f"fit{rank}", []

    def stream():
        passes.append(None)
        if rank and len(passes) == 13:
            raise OSError("The disk has gone.")
        return (mine[start : start + 20] for start in range(0, len(mine), 20))

    checkpoints.SECONDS = 0
    with pytest.raises(OSError if rank else jbn.Error, match="The disk has gone"):
        em(net, stream, checkpoint=path)
    assert path.exists() != rank
    assert_identical(em(net, stream, checkpoint=path), found[0])
    assert len(passes) < 13 + 20  # a fit from the start makes 23 passes
