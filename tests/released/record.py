"""Write the promises of a release to a new folder beside this file. From the root, with that release checked out:

    PYTHONPATH=.:tests .venv/bin/python -m released.record 0.2.0

Add what the release brings to `objects` and `FITS` first. A folder is never written again.
"""

import inspect
import json
import pickle
import sys
import warnings
from pathlib import Path

import jax
import kinds
import numpy as np
import saved_models

import jbn
from jbn import Node, causal, decision, dynamic, examples, sensitivity
from released.answers import CLASSES, FEATURES, YES, answers
from released.checkpoints import FITS, ROWS, interrupt
from released.interface import interface

FORMATS = {
    "discrete": (".bif", ".bif.gz", ".xml", ".net", ".xdsl", ".uai"),
    "spelled": (".bif", ".xml", ".net", ".xdsl"),
    "gaussian": (".net", ".xdsl"),
    "markov": (".uai",),
    "temporal": (".xdsl",),
    "diagram": (".xml", ".net", ".xdsl"),
    "two-decisions": (".xml", ".net", ".xdsl"),
}


def models():
    """What JSON holds."""
    spelled = Node("Blood pressure", jbn.Table([0.125, 0.875]), states=["very low", "≥ 5"])
    child = Node("2nd", jbn.Table([[0.5, 0.5], [0.25, 0.75]]), parents=[spelled.name], states=[0, 1])
    heat = Node("Heat", jbn.LinearGaussian([], 20, 3))
    # The second decision is best made by the coin, which it knows only because nothing is forgotten.
    remembering = [
        Node("Coin", jbn.Table([0.5, 0.5]), states=YES),
        decision.Decision("First", YES, parents=["Coin"]),
        Node("Note", jbn.Table([[0.75, 0.25], [0.5, 0.5]]), parents=["First"], states=YES),
        decision.Decision("Second", YES, parents=["Note"]),
        decision.Utility("Prize", [[100, 0], [0, 100]], parents=["Coin", "Second"]),
    ]
    return {name: build() for name, build in saved_models.MODELS.items()} | {
        "spelled": jbn.network([spelled, child]),
        "gaussian": jbn.network([heat, Node("Sales", jbn.LinearGaussian([2], 1, 0.5), parents=["Heat"])]),
        "temporal": examples.umbrella(),
        "two-decisions": decision.influence_diagram(remembering),
    }


def objects():
    """What only a pickle holds: parts of models, priors, estimators and results."""
    net, key, wet = examples.sprinkler(), jax.random.key(0), {"Wet": 1}
    batch, rows = {"Wet": [0, 1, None]}, {v: [x or "no" for x in column] for v, column in ROWS.items()}
    classifier = jbn.sklearn.NaiveBayesClassifier
    cpds = [
        jbn.Table([[0.5, 0.5], [0.25, 0.75]]),
        jbn.NoisyOr([0.5], 0.125),
        jbn.NoisyMax([[[0.25, 0.75]]], [0.875, 0.125]),
        jbn.Tree("A", {"no": [0.5, 0.5], ...: [0.25, 0.75]}),
        jbn.Deterministic([1, 0]),
        jbn.Deterministic("or"),
        jbn.LinearGaussian([0.5], 1, 2),
        jbn.Uniform(0, 2),
        jbn.Probit([0.5], -1),
        jbn.Softmax([[0.25, 0.5]], [0, -1]),
    ]
    priors = [jbn.Dirichlet([1.0, 3.0]), jbn.Beta(2, 3), jbn.BDeu(4), jbn.NormalInverseGamma(10, 1, 2, 4)]
    return {
        "custom": kinds.pair("own")[0],
        "cpds": cpds,
        "node": saved_models.WIND,
        "priors": priors,
        "default-prior": jbn.NormalInverseGamma(),
        "edge-prior": jbn.structure.EdgePenalty(net.dag, 2.0),
        "factor": jbn.query(net, ["Rain", "Sprinkler"], wet),
        "data": net.encode(batch),
        "likelihood": jbn.Likelihood(np.array([0.25, 0.5])),
        "soft-data": net.encode({"Wet": jbn.Likelihood([0.25, 0.5])}),
        "proposition": jbn.Is("Rain", 1) | ~jbn.Is("Wet", 0) & jbn.Is("Cloudy", 0),
        "classifier-unfitted": classifier(alpha=0.5),
        "classifier": classifier().fit(FEATURES, CLASSES),
        "model-posterior": jbn.model_posterior([jbn.DAG({"B": "A", "C": "A"})], rows, prior=jbn.BDeu(1)),
        "fit": FITS["em"](None),
        "marginals": jbn.marginals(net, batch),
        "mixtures": jbn.marginals(saved_models.temporal().initial),
        "explanation": jbn.most_probable(net, wet),
        "samples": jbn.likelihood_weighting(key, net, wet, 8),
        "estimate": jbn.likelihood_weighting(key, net, wet, 8).marginals(),
        "belief": dynamic.filter_step(examples.umbrella(), None, {"Umbrella": 1}),
        "solution": decision.solve(saved_models.diagram()),
        "effect": causal.effect(net, "Sprinkler", "Wet"),
        "ranking": sensitivity.rank_observations(net, jbn.Is("Rain", 1), wet),
        "edge-strengths": jbn.structure.bootstrap(key, rows, 3),
    }


def use(value):
    """Ask it questions, alone and in a batch, so that whatever it caches is filled."""
    answers(value)
    if isinstance(value, jbn.Network | jbn.MarkovNetwork) and all(map(value.states, value.variables)):
        jbn.marginals(value, value.from_codes(np.zeros((2, len(value.variables)), int)))
    if isinstance(value, dynamic.DynamicNetwork) and all(map(value.states, value.variables)):
        dynamic.smooth(value, {value.variables[-1]: [0, 1]})


def write_files(folder):
    for name, model in models().items():
        for suffix in ".json", *FORMATS.get(name, ()):
            jbn.write(model, folder / f"{name}{suffix}")
    net = examples.sprinkler()
    jbn.write_evidence(net.encode({"Wet": [0, 1], "Rain": [1, None]}), folder / "sprinkler.evid")
    for name, value in (models() | objects()).items():
        (folder / f"{name}.pickle").write_bytes(fresh := pickle.dumps(value))
        use(value)
        if (used := pickle.dumps(value)) != fresh:
            (folder / f"{name}-used.pickle").write_bytes(used)
    for name, fit in FITS.items():
        interrupt(fit, folder / f"{name}.checkpoint", 6 if name == "em-restarts" else 2)


def opened(path):
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return jbn.read_evidence(path, examples.sprinkler()) if path.suffix == ".evid" else jbn.read(path)


def write_lines(path, record):
    lines = (f"{json.dumps(name)}: {json.dumps(entry, separators=(',', ':'))}" for name, entry in record.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def public_definitions(is_wanted):
    """Where each was defined, which is what a pickle names."""
    modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "jbn" and "._" not in name]
    values = (getattr(module, name) for module in modules for name in getattr(module, "__all__", ()))
    return sorted({f"{value.__module__}.{value.__name__}" for value in values if is_wanted(value)})


def record(folder):
    (files := folder / "files").mkdir(parents=True)
    write_lines(folder / "interface.json", interface())
    for name, is_wanted in ("classes", inspect.isclass), ("functions", inspect.isfunction):
        (folder / f"{name}.json").write_text(json.dumps(public_definitions(is_wanted), indent=0) + "\n", "utf-8")
    write_files(files)
    expected = {
        path.name: answers(FITS[path.stem](None) if path.suffix == ".checkpoint" else opened(path))
        for path in sorted(files.iterdir())
    }
    write_lines(folder / "answers.json", expected)


if __name__ == "__main__":
    print(f"Recording {Path(jbn.__file__).parent}")
    warnings.simplefilter("ignore", jbn.FitWarning)
    record(Path(__file__).with_name(sys.argv[1]))
