"""A fit that is killed and called again ends as one that was left alone."""

import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import pytest
from fits import assert_identical, cases, descent, em, sequences

import jbn
from jbn._learning.iterative import checkpoints

NET = jbn.examples.student()
DATA = cases(NET, 50)

KILLED = """
import itertools, os, signal, sys
import fits, jbn
from jbn._learning.iterative import checkpoints

saves, replace = itertools.count(), os.replace
def replace_or_die(*paths):
    if next(saves) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(*paths)

checkpoints.SECONDS, os.replace, net = 0, replace_or_die, jbn.examples.student()
getattr(fits, sys.argv[1])(net, fits.cases(net, 50), checkpoint=sys.argv[3])
"""


class Stopped(Exception):
    pass


@pytest.fixture
def saves(monkeypatch):
    """A list of the states saved, of which there is one for each step or piece of steps."""
    states, save = [], checkpoints.Checkpoint.save
    monkeypatch.setattr(checkpoints, "SECONDS", 0)
    monkeypatch.setattr(
        checkpoints.Checkpoint, "save", lambda *given, **now: save(*given, **now) or states.append(given[1])
    )
    return states


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize(("fit", "survived"), [(em, 9), pytest.param(descent, 2, marks=pytest.mark.big)])
def test_resuming_after_a_kill_in_the_middle_of_a_save(fit, survived, tmp_path, saves):
    path = tmp_path / "fit"
    ended = subprocess.run(
        [sys.executable, "-c", KILLED, fit.__name__, str(survived), path], cwd=Path(__file__).parents[1] / "support"
    )
    assert ended.returncode == -signal.SIGKILL
    expected = fit(NET, DATA)
    assert_identical(fit(NET, DATA, checkpoint=path), expected)
    first = saves[0]
    assert (first[0], len(first[1].history)) == (1, 4) if fit is em else len(first[1]) > 2
    assert_identical(fit(NET, DATA, checkpoint=path), expected)


def stopping_after(count, monkeypatch):
    save, left = checkpoints.Checkpoint.save, iter(range(count))

    def save_or_stop(*given, **now):
        if next(left, None) is None:
            raise Stopped
        save(*given, now=True)

    monkeypatch.setattr(checkpoints.Checkpoint, "save", save_or_stop)


NOISY = optax.chain(optax.add_noise(0.01, 0.5, key=jax.random.key(1)), optax.adam(0.05, mu_dtype=jnp.bfloat16))
OTHERS = {
    "keys and narrow floats in the state": lambda **options: descent(NET, DATA, NOISY, **options),
    "dynamic": lambda **options: jbn.dynamic.fit_em(jbn.examples.umbrella(), sequences(3), max_steps=5, **options),
}


@pytest.mark.big
@pytest.mark.parametrize("name", OTHERS)
def test_resuming_other_fits(name, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        stopping_after(1, patch)
        with pytest.raises(Stopped):
            OTHERS[name](checkpoint=tmp_path / "fit.gz")
    assert_identical(OTHERS[name](checkpoint=tmp_path / "fit.gz"), OTHERS[name]())


@pytest.mark.parametrize(
    ("fit", "change", "cause"),
    [
        (em, {"net": NET.constrain(NET.unconstrain() / 2)}, "the network"),
        (em, {"data": cases(NET, 50, seed=1)}, "the data"),
        (em, {"weights": [2.0] * 50}, "the data"),
        (em, {"prior": jbn.Dirichlet(1.0)}, "the prior"),
        (em, {"key": jax.random.key(1)}, "the key"),
        (em, {"restarts": 1}, "the settings"),
        (descent, {"optimizer": optax.adam(0.06)}, "the loss or the optimiser"),
        pytest.param(descent, {"optimizer": optax.sgd(0.05)}, "in the optimiser", marks=pytest.mark.big),
    ],
)
def test_the_checkpoint_of_another_fit_is_left_alone(fit, change, cause, tmp_path):
    call = {"net": NET, "data": DATA, "checkpoint": tmp_path / "fit"}
    fit(**call)
    before = call["checkpoint"].read_bytes()
    with pytest.raises(jbn.ArgumentError, match=cause):
        fit(**call | change)
    assert call["checkpoint"].read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-1], "damaged"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "damaged"),
        (lambda content: content.replace(b"checkpoint 1", b"checkpoint 2"), "another version"),
        (lambda content: b"Rain,Wet\n", "not a checkpoint"),
        (lambda content: b"", "not a checkpoint"),
    ],
)
def test_a_damaged_checkpoint_is_left_alone(damage, cause, tmp_path):
    em(NET, DATA, checkpoint=(path := tmp_path / "fit"))
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(jbn.FormatError, match=cause):
        em(NET, DATA, checkpoint=path)
    assert path.read_bytes() == content


def test_misuse(tmp_path):
    for location in (True, tmp_path):
        with pytest.raises(jbn.ArgumentError, match="path of a file"):
            em(NET, DATA, checkpoint=location)
    with pytest.raises(jbn.ArgumentError, match="inside jit"):
        jax.jit(lambda data: em(NET, data, checkpoint=tmp_path / "fit"))(DATA)
