"""Programs written for a release keep working, and what it saved opens whole. The records are in released/."""

import json
import pickle
import shutil
from functools import cache
from pathlib import Path

import jax
import pytest
from released.answers import answers, differences
from released.checkpoints import FITS, interrupt
from released.interface import breaks, interface, parameters
from released.record import opened

FILES = sorted((Path(__file__).parents[1] / "released").glob("*/files/*"))
CHECKPOINTS = [path for path in FILES if path.suffix == ".checkpoint"]
RELEASES = sorted({path.parents[1] for path in FILES})

CORRECTIONS = {
    f"jbn.NormalInverseGamma: {name} had the default {value}, has None": "The default prior ignored the data's scale."
    for name, value in {"mean": 0.0, "shape": 2.0, "rate": 1.0, "weights": 0.0}.items()
}
"""The breaks that were made on purpose, each with the wrong result that it corrects."""


@cache
def recorded(release, name):
    return json.loads((release / name).read_text("utf-8"))


def label(path):
    return f"{path.parents[1].name}/{path.name}"


def changes(path, value, **options):
    return list(differences(recorded(path.parents[1], "answers.json")[path.name], answers(value), **options))


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_no_name_parameter_or_flag_is_lost(release):
    assert sorted(set(breaks(recorded(release, "interface.json"), interface())) - set(CORRECTIONS)) == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_pickle_finds_every_public_class_and_function_where_it_was_defined(release):
    pytest.importorskip("sklearn")
    for path in recorded(release, "classes.json") + recorded(release, "functions.json"):
        module, name = path.rsplit(".", 1)
        assert pickle.loads(f"c{module}\n{name}\n.".encode()).__name__ == name


def test_no_file_is_lost():
    assert RELEASES
    for release in RELEASES:
        assert {path.name for path in FILES if release in path.parents} == set(recorded(release, "answers.json"))


@pytest.mark.parametrize("path", [path for path in FILES if path not in CHECKPOINTS], ids=label)
def test_a_saved_file_gives_the_recorded_answers(path):
    value = opened(path)
    assert changes(path, value) == []
    if path.suffix == ".pickle" and "classifier" not in path.name:  # answering teaches a classifier more rows
        leaves, tree = jax.tree.flatten(value)
        assert changes(path, jax.tree.unflatten(tree, leaves)) == []


@pytest.mark.filterwarnings("ignore::jbn.FitWarning")
@pytest.mark.parametrize("path", CHECKPOINTS, ids=label)
def test_a_checkpoint_resumes_to_the_recorded_fit(path, tmp_path):
    fit, copy = FITS[path.stem], Path(shutil.copy(path, tmp_path))
    interrupt(fit, copy, 1)
    assert copy.stat().st_size > path.stat().st_size, "The history is no longer, so the fit began anew."
    assert changes(path, fit(copy), tolerance=1e-4) == []


def _released(a, b=1, *, c=2, **options): ...


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (lambda a=0, b=1, d=3, *, e=4, c=2, **others: 0, []),
        (lambda a, b=1, c=2, **options: 0, []),
        (lambda a, *, c=2, **options: 0, ["b was removed"]),
        (lambda a, b=1, *, c=2: 0, ["options was removed"]),
        (lambda a, d=3, b=1, *, c=2, **options: 0, ["b has moved"]),
        (lambda a, *, b=1, c=2, **options: 0, ["b was positional or keyword, is keyword-only"]),
        (lambda a, b=1, *, c=3, **options: 0, ["c had the default 2, has 3"]),
        (lambda a, b, *, c=2, **options: 0, ["b had the default 1, has none"]),
        (lambda a, b=1, *, c=2, d, **options: 0, ["d is new and required"]),
    ],
)
def test_a_change_of_parameters_is_seen(later, expected):
    old, new = ({"f": {"kind": "function", "parameters": parameters(f)}} for f in (_released, later))
    assert list(breaks(old, new)) == [f"f: {line}" for line in expected]


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("jbn.DAG.edges", None, "removed"),
        ("jbn query -g", None, "removed"),
        ("jbn.DAG.edges", {"kind": "method"}, "kind was attribute, is method"),
        ("jbn.ModelError", {"bases": ["Error", "Exception", "BaseException", "object"]}, "lost the base ValueError"),
        ("jbn query --seed", {"default": "1"}, "default was 0, is 1"),
        ("jbn query --given", {"repeats": False}, "cannot be repeated"),
        ("jbn infer --decimal", {"choices": ["."]}, "lost the choice ,"),
        ("jbn query --new", {"required": True}, "new and required"),
    ],
)
def test_other_changes_are_seen(name, change, expected):
    old = recorded(RELEASES[0], "interface.json")
    new = {key: entry for key, entry in old.items() if key != name}
    if change:
        new[name] = old.get(name, {}) | change
    assert list(breaks(old, new)) == [f"{name}: {expected}"]


def test_a_changed_answer_is_seen():
    old = {"a": [0.5, "x"], "b": float("nan")}
    assert not list(differences(old, old | {"c": 1}))
    for new in {"a": [0.5001, "x"]}, {"a": [0.5, "y"]}, {"a": [0.5]}, {"a": None}, {"b": 0.0}:
        assert len(list(differences(old, old | new))) == 1
