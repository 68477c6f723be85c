"""`jbn fit` on models that exact inference does not fit."""

import shlex

import numpy as np
from commands import save, save_model, strict_json
from models import binary
from numpy.testing import assert_allclose

import jbn


def test_a_refused_e_step_names_the_flag_that_approximates_it(run):
    model = save_model(jbn.network([binary("H", 0.4), binary("A", [0.2, 0.7], "H"), binary("B", [0.4, 0.9], "H")]))
    rest = model, save("A,B\n0,0\n1,1\n1,0\n"), "--restarts", 0, "--max-steps", 2, "--json", "-o", "out.json"
    status, _, message = run("fit", "--em", *rest, "--memory-budget", 1e-8)
    assert status == 1
    found = strict_json(run(*shlex.split(message.split("'")[1])[1:], *rest, "--memory-budget", 1e-8))
    assert found["approximate"]
    assert_allclose(found["history"], strict_json(run("fit", "--em", *rest))["history"], rtol=1e-4)


def test_a_markov_network_is_fitted_by_pseudo_likelihood(run):
    model = save_model(jbn.markov_network([jbn.Factor({"A": [0, 1], "B": [0, 1]}, np.ones((2, 2)))]))
    cases = save("A,B,n\n0,0,4\n0,1,1\n1,0,2\n1,1,3\n1,,9\n")
    assert "Pass --objective pseudo-likelihood" in run("fit", model, cases)[2]
    assert run("fit", model, cases, "--objective", "pseudo-likelihood", "--weights", "n", "-o", "out.json")[0] == 0
    assert_allclose(jbn.joint(jbn.read("out.json")).values, [[0.4, 0.1], [0.2, 0.3]], rtol=1e-5)
    assert "are for a Markov network" in run("fit", "A->B", cases, "--l2", 1)[2]
