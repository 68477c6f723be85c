"""Influence diagrams between jbn, whose decisions remember, and tools whose decisions know only their parents."""

import itertools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from models import shared

import jbn
from jbn import Node, Table, convert
from jbn.decision import Decision, Utility, influence_diagram, solve

SAVED = Path(__file__).parents[1] / "saved" / "implied_memory"
TWO = ["a", "b"]
HUGIN = """net { HR_Desc = ""; }
node X { states = ("a" "b"); }
decision D1 { states = ("a" "b"); }
node M { states = ("a" "b"); }
decision D2 { states = ("a" "b"); }
utility U { }
potential (X) { data = (0.5 0.5); }
potential (D1 | X) { }
potential (M | D1) { data = ((0.5 0.5) (0.5 0.5)); }
potential (D2 | M) { }
potential (U | D2 X) { data = ((100 0) (0 100)); }
"""


@pytest.fixture(scope="module")
def gum():
    with warnings.catch_warnings(action="ignore"):
        module = pytest.importorskip("pyagrum")
        pytest.importorskip("pyagrum.influence_diagram")
    return module


def guessing(first="X"):
    """The second decision must guess what the first saw. That is worth 100 with memory, and 50 without."""
    return influence_diagram(
        [
            Node(first, Table([0.5, 0.5]), states=TWO),
            Decision("D1", TWO, parents=[first]),
            Node("M", Table(np.full((2, 2), 0.5)), parents=["D1"], states=TWO),
            Decision("D2", TWO, parents=["M"]),
            Utility("U", 100 * np.eye(2), parents=["D2", first]),
        ]
    )


def random_diagram(seed):
    rng, nodes = np.random.default_rng(seed), []
    for name in ("A", "B", "D1", "C", "D2", "E", "D3"):
        parents = [node.name for node in nodes if rng.random() < (0.15 if name[0] == "D" else 0.35)][:2]
        parents = [*dict.fromkeys([*parents, *[node.name for node in nodes[-1:] if name not in ("B", "D1")]])]
        table = Table(rng.dirichlet([0.7, 0.7], [2] * len(parents)))
        chance = Node(name, table, parents=parents, states=TWO)
        nodes.append(Decision(name, TWO, parents=parents) if name[0] == "D" else chance)
    scopes = [["D3", str(rng.choice([*"ABCEE"]))], [str(v) for v in rng.choice(["D1", "C", "D2"], 2, replace=False)]]
    utilities = [Utility(f"U{i}", rng.uniform(0, 100, (2, 2)), parents=scope) for i, scope in enumerate(scopes)]
    return influence_diagram([*nodes, *utilities])


def best_without_memory(diagram):
    """Try every policy of the earlier decisions, and for each take the best of the last."""
    net, (*earlier, last) = diagram.network, diagram.decisions
    axis = {v: i for i, v in enumerate(net.variables)}

    def term(values, names):
        return np.asarray(values, np.float64), [axis[v] for v in names]

    def policies(decision):
        parents = diagram.dag.parents(decision)
        for choices in itertools.product(range(2), repeat=2 ** len(parents)):
            yield term(np.eye(2)[np.reshape(choices, [2] * len(parents))], [*parents, decision])

    def worth(chosen):
        tables = [term(net.table(v), [*net.parents(v), v]) for v in net.variables if v not in diagram.decisions]
        terms = [*tables, *chosen, term(np.ones(2), [last])]
        family = [axis[v] for v in (*diagram.dag.parents(last), last)]
        utilities = (term(values, diagram.dag.parents(v)) for v, values in diagram.utilities.items())
        return sum(np.einsum(*itertools.chain(*terms, utility), family) for utility in utilities).max(-1).sum()

    return max(map(worth, itertools.product(*map(policies, earlier))))


def best_in_pyagrum(gum, model):
    inference = gum.ShaferShenoyLIMIDInference(model)
    inference.makeInference()
    return inference.MEU()["mean"]


def forgetful(diagram):
    """pyAgrum's diagram with just these arcs."""
    model = convert.to_pyagrum(diagram)
    for decision in diagram.decisions:
        for parent in {model.variable(i).name() for i in model.parents(decision)} - {*diagram.dag.parents(decision)}:
            model.eraseArc(parent, decision)
    return model


def read_text(tmp_path, text, suffix=".net", **options):
    (path := tmp_path / f"model{suffix}").write_text(text)
    return jbn.read(path, **options)


def test_a_diagram_of_pyagrum_that_forgets_is_named(gum, tmp_path):
    gum.saveID(model := forgetful(guessing()), str(path := tmp_path / "model.bifxml"))
    assert best_without_memory(guessing()) == pytest.approx(50)
    with pytest.warns(jbn.FormatWarning, match=r"model.bifxml: 'D2' has no arc from 'X'\. .*no_forgetting=True"):
        jbn.read(path)
    with pytest.raises(jbn.ModelError, match="'D2' has no arc from 'X',"):
        convert.from_pyagrum(model)
    for diagram in jbn.read(path, no_forgetting=True), convert.from_pyagrum(model, no_forgetting=True):
        assert solve(diagram).expected_utility == pytest.approx(100)


def test_a_diagram_of_hugin_that_forgets_is_named(tmp_path):
    with pytest.warns(jbn.FormatWarning, match="'D2' has no arc from 'X'"):
        read_text(tmp_path, HUGIN)
    assert solve(read_text(tmp_path, HUGIN, no_forgetting=True)).expected_utility == pytest.approx(100)
    assert solve(read_text(tmp_path, HUGIN.replace("D2 | M", "D2 | M X"))).expected_utility == pytest.approx(100)


@pytest.mark.parametrize(
    "changes",
    [
        {"U | D2 X": "U | D2 M"},  # what is forgotten is irrelevant
        {"U | D2 X": "U | D2 D1", "D1 | X": "D1"},  # the first choice is always the same
        {"U | D2 X": "U | D2 D1", "D2 | M": "D2 | M X"},  # it follows from what is known
    ],
)
def test_there_is_no_warning_where_memory_cannot_help(changes, tmp_path):
    diagram = read_text(tmp_path, re.sub("|".join(map(re.escape, changes)), lambda old: changes[old[0]], HUGIN))
    assert solve(diagram).expected_utility == pytest.approx(best_without_memory(diagram))


def test_memory_that_helps_only_given_evidence_is_named(tmp_path):
    more = 'node Y { states = ("a" "b"); } node Same { states = ("a" "b"); } potential (Y) { data = (1 1); }'
    more += "potential (Same | X Y) { data = (1 0 0 1 0 1 1 0); }"
    with pytest.warns(jbn.FormatWarning, match="'D2' has no arc from 'X'"):
        diagram = read_text(tmp_path, HUGIN.replace("U | D2 X", "U | D2 Y") + more)
    assert [solve(diagram, seen).expected_utility for seen in (None, {"Same": "a"})] == pytest.approx([50, 100])


def test_a_diagram_that_is_read_in_silence_has_the_value_of_one_that_forgets(gum, tmp_path):
    silent = 0
    for seed in range(30):
        gum.saveID(forgetful(diagram := random_diagram(seed)), str(path := tmp_path / "model.bifxml"))
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = jbn.read(path)
        if not caught:
            silent += 1
            assert solve(found).expected_utility == pytest.approx(best_without_memory(diagram), rel=1e-5)
    assert 5 <= silent <= 25


@pytest.mark.parametrize("seed", range(12))
def test_pyagrum_finds_our_expected_utility(gum, seed, tmp_path):
    jbn.write(diagram := random_diagram(seed), path := tmp_path / "model.bifxml")
    for model in gum.loadID(str(path)), convert.to_pyagrum(diagram):
        assert best_in_pyagrum(gum, model) == pytest.approx(float(solve(diagram).expected_utility), rel=1e-5)


def test_a_net_file_lists_all_that_a_decision_remembers(tmp_path):
    jbn.write(guessing(), path := tmp_path / "model.net")
    assert "potential (D2 | M X D1)" in path.read_text()
    foreign = read_text(tmp_path, re.sub(r".*jbn.*\n", "", path.read_text()))
    assert best_without_memory(foreign) == pytest.approx(100)


def test_a_long_process_gains_only_the_arcs_that_its_policies_can_bear(gum, tmp_path):
    rng, nodes = np.random.default_rng(0), [Node("Taste", Table([0.4, 0.6]), states=TWO)]
    for t in range(20):
        before = [f"S{t - 1}", f"D{t - 1}"] if t else []
        nodes += [
            Node(f"S{t}", Table(rng.dirichlet([1, 1], [2] * len(before))), parents=before, states=TWO),
            Decision(f"D{t}", TWO, parents=[f"S{t}", *["Taste"] * (t == 0)]),
            Utility(f"U{t}", rng.random((2, 2, 2)), parents=["Taste", f"S{t}", f"D{t}"]),
        ]
    jbn.write(diagram := influence_diagram(nodes), path := tmp_path / "model.bifxml")
    assert (model := gum.loadID(str(path))).parents("D19") == {model.idFromName(v) for v in ("Taste", "S19")}
    assert best_in_pyagrum(gum, model) == pytest.approx(float(solve(diagram).expected_utility), rel=1e-5)
    assert jbn.read(path).dag == diagram.dag


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("suffix", [".net", ".xml", ".xdsl", ".json"])
def test_our_files_come_back_with_their_own_arcs(suffix, portable, tmp_path):
    jbn.write(diagram := guessing('seen, "first" <&>'), path := tmp_path / f"model{suffix}", portable=portable)
    assert jbn.read(path).dag == diagram.dag


def test_an_added_arc_stays_once_an_edit_has_made_it_the_only_one(tmp_path):
    jbn.write(guessing(), path := tmp_path / "model.net")
    edited = read_text(tmp_path, path.read_text().replace("(D1 | X)", "(D1)"))
    assert solve(edited).expected_utility == pytest.approx(100)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["guessing.net", "guessing.xml"])
def test_our_files_without_the_remembered_arcs_keep_their_meaning(name, newline, tmp_path):
    (path := tmp_path / name).write_text((SAVED / name).read_text(), newline=newline)
    assert (diagram := jbn.read(path)).dag == guessing().dag
    assert solve(diagram).expected_utility == pytest.approx(100)


@pytest.mark.parametrize("name", ["agrum_id_OilWildcatter.xml", "agrum_id_Pinball.xml"])
def test_published_diagrams_have_the_value_that_pyagrum_finds(gum, name):
    path = shared(f"files/xmlbif/{name}")
    assert solve(jbn.read(path)).expected_utility == pytest.approx(best_in_pyagrum(gum, gum.loadID(str(path))))
