"""False alarms and power of `jbn.anomaly_score` by the share of gaps, beside the plain surprise -log P."""

import jax
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import roc_auc_score

import jbn
from benchmarks.reference_data import reference_files

ROWS, SHARES, PLANTED, CHANGED = 10_000, (0, 0.2, 0.5, 0.8), 2_000, 0.25


def measure(name: str, net: jbn.Network) -> None:
    """A planted row takes a quarter of its cells from other rows. Each kind of score has one threshold for all gaps."""
    rng, ordinary = np.random.default_rng(0), ROWS * len(SHARES)
    frame = jbn.sample(jax.random.key(0), net, ordinary + PLANTED).to_frame()
    is_planted = np.arange(len(frame)) >= ordinary
    others = frame.apply(lambda column: rng.permutation(column))
    frame = frame.mask(is_planted[:, None] & (rng.random(frame.shape) < CHANGED), others)
    shares = np.resize(SHARES, len(frame))
    frame = frame.mask(rng.random(frame.shape) < shares[:, None])
    fair, plain = jbn.anomaly_score(net, frame).to_numpy(), -np.asarray(jbn.log_prob(net, frame))
    thresholds = stats.norm.isf(0.01), np.quantile(plain[~is_planted], 0.99)
    for kind, scores, threshold in zip(("anomaly_score", "-log P"), (fair, plain), thresholds, strict=True):
        alarms = [f"{np.mean(scores[~is_planted & (shares == share)] > threshold):.1%}" for share in SHARES]
        print(f"| {name} | {kind} | {' | '.join(alarms)} | {roc_auc_score(is_planted, stats.rankdata(scores)):.2f} |")


if __name__ == "__main__":
    print(f"| Network | Score | {' | '.join(f'{share:.0%} gaps' for share in SHARES)} | AUC |")
    for network in "alarm", "hepar2":
        for path in reference_files(f"networks/{network}.bif.gz"):
            measure(network, jbn.read(path))
    for path in reference_files("corpus/data/penguins.csv"):
        measure("penguins", jbn.learn(pd.read_csv(path), verbose=False))
