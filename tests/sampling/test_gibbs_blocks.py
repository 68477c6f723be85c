"""Blocked Gibbs sampling: that its draws are right, and that it mixes where single-site updates are trapped."""

import gzip
import itertools
import json
from functools import partial, reduce

import jax
import numpy as np
import oracle
import pytest
from models import binary, grid, random_data, random_network, shared
from numpy.testing import assert_allclose, assert_array_equal
from sampling import KEY, assert_marginals_near, assert_near

import jbn
from jbn._sampling import platforms
from jbn._sampling.call import Call
from jbn._sampling.discrete.blocks.collapse import collapse
from jbn._sampling.discrete.blocks.jumps import jump, plan_jumps
from jbn._sampling.discrete.blocks.planning import Budgets, binding_limits
from jbn._sampling.discrete.blocks.program import lower_blocks
from jbn._sampling.discrete.blocks.selection import choose_blocks
from jbn._sampling.discrete.blocks.sweep import blank_workspace, sweep_blocks
from jbn._sampling.discrete.blocks.ties import has_tight_ties, ties_of
from jbn._sampling.discrete.posterior import approximate_methods
from jbn._sampling.discrete.starts import _farthest_first

slow, big = pytest.mark.slow, pytest.mark.big
SAME, PARITY = np.eye(2), np.indices((2, 2, 2)).sum(0) % 2 * 1.0


def kernel_of(net, evidence=None, budget=None):
    call = Call.of("gibbs", net, evidence, 2**32).with_block_budget(budget)
    return call.kernel(call.data)[0]


def stages(net, evidence, budget):
    return len(kernel_of(net, evidence, budget).core.program.spans)


def markov(factors, states=2):
    return jbn.markov_network(jbn.Factor({str(v): range(states) for v in scope}, table) for scope, table in factors)


def lattice(side, across, down):
    """The factors of a grid, with a random field."""
    rng, names = np.random.default_rng(0), np.arange(side * side).reshape(side, side)
    factors = [((v,), rng.uniform(0.7, 1, len(across))) for v in names.ravel()]
    for table, rows in (across, names), (down, names.T):
        factors += [(pair, table) for row in rows for pair in itertools.pairwise(row)]
    return factors


def parity_chain(length):
    """Each S is the parity of the coins so far. With the last one observed, no single variable can change."""
    coins = [binary(f"C{i}", 0.2 + 0.05 * (i % 5)) for i in range(length)]
    sums = [binary(f"S{i}", [[0, 1], [1, 0]], f"S{i - 1}", f"C{i}") for i in range(1, length)]
    return jbn.network([*coins, binary("S0", [0, 1], "C0"), *sums]), {f"S{length - 1}": 1}


def random_factors(rng, sizes, count):
    scopes = [(v,) for v in range(len(sizes))]
    scopes += [tuple(rng.choice(len(sizes), rng.integers(2, 4), replace=False).tolist()) for _ in range(count)]
    tables = [rng.uniform(0.05, 1, [sizes[v] for v in scope]) for scope in scopes]
    for table in tables[len(sizes) :]:
        table.ravel()[1:][rng.random(table.size - 1) < 0.15] = 0
    return list(zip(scopes, tables, strict=True))


def product(factors, sizes):
    operands = [x for scope, table in factors for x in (table, scope)]
    return np.einsum(np.ones(sizes), range(len(sizes)), *operands, range(len(sizes)))


@pytest.mark.parametrize("budget", [0, 60, 300, 10**6])
@pytest.mark.parametrize("seed", range(5))
def test_the_core_and_the_conditionals_multiply_to_the_joint(seed, budget):
    sizes = [2, 3, 2, 5, 2, 3, 4]
    factors = random_factors(np.random.default_rng(seed), sizes, 7)
    with np.errstate(divide="ignore"):
        clusters, thresholds, core, _ = collapse([(scope, np.log(table)) for scope, table in factors], sizes, budget)
    shapes = [[sizes[v] for v in cluster] for cluster in clusters]
    shares = [np.diff(x.reshape(shape) / 2**31, append=1) for x, shape in zip(thresholds, shapes, strict=True)]
    found = product([*zip(clusters, shares, strict=True), *((scope, np.exp(logs)) for scope, logs in core)], sizes)
    right = product(factors, sizes)
    assert sum(map(len, thresholds)) <= budget
    assert bool(core) == (budget < 10**6) or budget == 300
    assert_array_equal(found > 0, right > 0)
    assert_allclose(found / found.sum(), right / right.sum(), atol=1e-8)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=big) for seed in range(1, 6))])
def test_a_block_is_drawn_from_its_conditional_on_both_kinds_of_device(seed):
    rng, sizes, chains = np.random.default_rng(seed), [2, 3, 9, 5, 2, 9, 4], 20_000
    factors = random_factors(rng, sizes, 7)
    block, starts = rng.permutation(7)[:4].tolist(), np.cumsum([0, *(table.size for _, table in factors)])
    program = lower_blocks([block], [scope for scope, _ in factors], starts.tolist(), sizes)
    with np.errstate(divide="ignore"):
        logs = np.log(np.concatenate([table.ravel() for _, table in factors])).astype("f")
    joint = product(factors, sizes)
    state = np.unravel_index(rng.choice(np.flatnonzero(joint)), sizes)
    arguments = program, logs, np.ones(2, np.uint32), np.arange(chains), np.tile(np.int32([*state, 0])[:, None], chains)
    sweep, workspace = jax.jit(sweep_blocks, static_argnames="is_wide"), blank_workspace(program, chains, logs.dtype)
    drawn, wide = (sweep(*arguments, workspace, is_wide=is_wide)[0][:-1] for is_wide in (False, True))
    assert_array_equal(drawn, wide)
    found, right = np.zeros(sizes), np.zeros(sizes)
    np.add.at(found, tuple(np.asarray(drawn)), 1 / chains)
    inside = tuple(slice(None) if v in block else state[v] for v in range(7))
    right[inside] = joint[inside] / joint[inside].sum()
    assert not found[right == 0].any()
    assert_near(found, np.sqrt(right / chains) + 1 / chains, right)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=big) for seed in range(1, 6))])
def test_a_jump_from_a_poor_proposal_keeps_the_posterior(seed):
    rng, sizes, chains = np.random.default_rng(seed), [2, 3, 2, 2, 3, 2], 50_000
    factors = [(pair, rng.lognormal(0, 1, [sizes[v] for v in pair])) for pair in itertools.combinations(range(6), 2)]
    for _, table in factors[::4]:
        table[0, 0] = 0
    with np.errstate(divide="ignore"):
        jumps = plan_jumps([(scope, np.log(table)) for scope, table in factors], sizes, 130, np.dtype("f"))
    assert jumps.operands[..., 2].sum() > 5  # more messages than exact elimination has
    right = product(factors, sizes).ravel()
    right /= right.sum()
    before = np.int32(np.unravel_index(rng.choice(len(right), chains, p=right), sizes))
    step = jax.jit(partial(jump, jumps, 3, places=np.arange(chains), is_wide=False))
    after = reduce(lambda states, number: step(np.uint32([number, 1]), states=states), range(5), before)
    found = np.bincount(np.ravel_multi_index(np.asarray(after), sizes), minlength=len(right)) / chains
    assert (after != before).any(0).mean() > (1 - (right**2).sum()) / 2  # half as often as independent draws
    assert not found[right == 0].any()
    assert_near(found, np.sqrt(right / chains) + 1 / chains, right)


@pytest.mark.parametrize(
    ("table", "is_tight"),
    [
        (SAME, True),
        (SAME + 1e-3, True),
        (PARITY + 1e-3, True),
        (np.kron(SAME, np.ones((3, 3))), True),
        (1 - np.eye(5), False),
        (SAME + 0.2, False),
        (np.array([[1, 1], [1, 0.0]]), False),  # state 0 is always allowed
        (np.outer([1, 1e-6], [1e-6, 1]), False),
    ],
)
def test_which_tables_call_for_blocks(table, is_tight):
    assert has_tight_ties([(tuple(range(table.ndim)), table)]) == is_tight


@pytest.mark.parametrize(("colours", "is_tight"), [(3, True), (5, False)])
def test_a_colouring_calls_for_blocks_if_neighbours_can_use_up_the_colours(colours, is_tight):
    assert has_tight_ties(lattice(4, 1 - np.eye(colours), 1 - np.eye(colours))) == is_tight


def test_blocks_keep_each_group_of_equal_variables_together():
    factors = lattice(12, SAME, SAME + 3)
    orders = choose_blocks([scope for scope, _ in factors], [2] * 144, ties_of(factors), 100)
    assert all(len(set(order)) == len(order) for order in orders)
    assert len(orders) == 2
    assert all(any(set(row) <= set(order) for order in orders) for row in np.arange(144).reshape(12, 12).tolist())


def test_a_wide_model_without_tight_ties_keeps_single_site_updates():
    net = markov(lattice(20, SAME + 2, SAME + 2))
    assert kernel_of(net).schedule is not None
    assert kernel_of(net, None, 2**12).core is not None


@pytest.mark.parametrize("length", [30, pytest.param(3_000, marks=big)])
def test_a_chain_of_parities_is_one_block(length):
    net, evidence = parity_chain(length)
    samples = jbn.gibbs(KEY, net, evidence, 12_800, warmup=0)
    assert samples.ok
    assert samples.ess > 0.4 * 12_800
    assert_marginals_near(samples.marginals(), jbn.marginals(net, evidence))


@pytest.mark.parametrize("traced", [pytest.param(False, marks=slow), pytest.param(True, marks=big)])
def test_several_blocks_mix_where_single_sites_cannot_move(traced):
    """The rows are parity checks, which forward sampling passes with a chance of 2^-48."""
    rows = np.arange(64).reshape(8, 8)
    checks = [(tuple(row[i : i + 3]), PARITY) for row in rows for i in range(6)]
    net, budget = markov([*lattice(8, SAME + 9, SAME + 2), *checks]), 400
    assert stages(net, None, budget) > 1
    run = lambda key: jbn.gibbs(key, net, None, 12_800, block_budget=budget)  # noqa: E731
    samples = (jax.jit(run) if traced else run)(KEY)
    assert samples.ok
    assert (sum(samples.data[str(v)] for v in rows[3, 2:5]) % 2 == 1).all()
    assert_marginals_near(samples.marginals(), jbn.marginals(net))


@pytest.mark.parametrize("budget", [pytest.param(0, marks=slow), pytest.param(130, marks=big)])
def test_starts_on_a_markov_network_with_zeros(budget):
    """Neighbours in a grid differ, and two opposite corners are given."""
    net = markov(lattice(12, 1 - np.eye(5), 1 - np.eye(5)), states=5)
    samples = jbn.gibbs(KEY, net, {"0": 1, "143": 2}, 12_800, block_budget=budget)
    colours = np.stack([samples.data[str(v)] for v in range(144)]).reshape(12, 12, -1)
    assert samples.ok
    assert np.diff(colours, axis=0).all()
    assert np.diff(colours, axis=1).all()
    assert (colours[[0, -1], [0, -1]].T == [1, 2]).all()


def test_searched_starts_are_taken_farthest_first_from_one_that_the_key_picks():
    states = np.int32([[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1], [-1] * 4]).T
    orders = np.asarray(jax.jit(jax.vmap(_farthest_first, (0, None)))(jax.random.split(KEY, 50), states))
    assert set(orders[:, 0]) == {0, 1, 2, 3}
    assert (np.sort(orders[:, :4]) == range(4)).all()
    assert (orders[:, :2] == 3).any(1).all()


@pytest.mark.parametrize("chains", [2, pytest.param(8, marks=big)])
def test_few_chains_from_searched_starts_do_not_hide_an_island(chains):
    """Six equal variables, and parity checks that forward sampling passes with a chance of 2^-100."""
    checks = [(scope, 1 - PARITY) for g in range(10, 110, 4) for scope in itertools.combinations(range(g, g + 4), 3)]
    net = markov([*((pair, SAME) for pair in itertools.pairwise(range(6))), *checks])
    for seed in range(4):
        with pytest.warns(jbn.AccuracyWarning, match="trapped"):
            samples = jbn.gibbs(jax.random.key(seed), net, None, 200, num_chains=chains, warmup=0, block_budget=0)
        assert not samples.ok
        assert 0 < samples.data["0"].mean() < 1


@big
def test_only_the_searched_starts_that_chains_take_are_counted():
    checks = [(scope, 1 - PARITY) for g in range(0, 100, 4) for scope in itertools.combinations(range(g, g + 4), 3)]
    run = partial(jbn.gibbs, KEY, markov([*checks, ((100,), [1, 2])]), None, 4_000, block_budget=0)
    with pytest.warns(jbn.AccuracyWarning, match="Raise num_chains to 8"):
        assert not run(num_chains=7).ok
    assert run(num_chains=8).ok


def test_a_traced_case_gets_a_small_plan_unless_a_budget_is_given():
    """One block has over 2^19 entries, which `vmap` would multiply."""
    net, kernels = markov(lattice(13, SAME + 1e-3, SAME + 1e-3)), []
    jax.eval_shape(lambda data: kernels.extend(kernel_of(net, data, x) for x in (None, 2**26)), net.encode({"0": 1}))
    assert len(kernels[0].layout.row_of) < 2**13
    assert kernels[0].core.program.num_slots < 2**15
    assert kernels[1].core is None


@pytest.mark.parametrize(
    ("table", "budgets", "names"),
    [
        (SAME, Budgets(2**32), ["block_budget"]),
        (SAME, Budgets(2**20), ["memory_budget"]),
        (SAME, Budgets(2**20, 0), ["block_budget"]),
        (SAME, Budgets(2**20, 2**15), ["block_budget", "memory_budget"]),
        (SAME, Budgets(2**40, 2**28), []),
        (SAME + 2, Budgets(2**20), ["block_budget"]),
    ],
)
def test_the_limit_that_binds(table, budgets, names):
    assert binding_limits(Call.of("gibbs", markov([((0, 1), table)]), None, 2**32).tables, budgets) == names


def test_gibbs_is_advised_for_a_model_with_zeros():
    assert "gibbs" in approximate_methods(Call.of("gibbs", markov([((0, 1), SAME)]), None, 2**32).tables)


@big
@pytest.mark.parametrize("name", ["pathfinder", "pigs"])
def test_reference_networks_mix_with_traced_evidence(name):
    net = jbn.read(shared(f"networks/{name}.bif.gz"))
    case = json.loads(gzip.decompress(shared(f"answers/{name}.json.gz").read_bytes()))[-1]
    found = jax.jit(lambda data: jbn.estimate(KEY, net, data, 6_400, method="gibbs"))(net.encode(case["evidence"]))
    assert found.ok
    for v, right in case["marginals"].items():
        assert_near(found[v], found.standard_errors[v], right)


@big
@pytest.mark.parametrize("wide", [False, True])
def test_jumps_cross_between_islands_that_no_block_spans(wide, monkeypatch):
    """All the variables are equal, so there are two possible states."""
    net, budget = markov(lattice(12, SAME, SAME)), 2**15
    assert stages(net, None, budget) > 1
    monkeypatch.setattr(platforms, "backend_is_cpu", lambda: not wide)
    samples = jbn.gibbs(KEY, net, None, 6_400, block_budget=budget)
    assert samples.ok
    assert_marginals_near(samples.marginals(), jbn.marginals(net))


@big
def test_an_island_that_no_block_spans_shows_in_the_diagnostics():
    net = markov(lattice(8, SAME, SAME))
    with pytest.warns(jbn.AccuracyWarning, match="trapped.*block_budget"):
        assert not jbn.gibbs(KEY, net, None, 6_400, block_budget=64).ok
    assert_marginals_near(jbn.gibbs(KEY, net, None, 6_400).marginals(), jbn.marginals(net))


@big
@pytest.mark.parametrize("budget", [0, 64, None])
def test_a_model_with_no_possible_state(budget):
    """An odd cycle has no 2-colouring, which arc consistency does not see."""
    net = markov([((v, (v + 1) % 41), 1 - SAME) for v in range(41)])
    with pytest.raises(jbn.SamplingError, match="weight zero"):
        jbn.gibbs(KEY, net, None, 640, block_budget=budget)


@big
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_batch_of_every_kind_of_evidence(seed, traced):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 8, zeros=0.1)
    data = random_data(rng, net, 4)
    run = lambda net, data: jbn.gibbs(KEY, net, data, 12_800, block_budget=40)  # noqa: E731
    samples = (jax.jit(run) if traced else run)(net, data)
    found = samples.marginals()
    for row in range(4):
        joint = oracle.joint(net, data[row])
        assert samples.ok[row] == joint.any()
        for v in net.variables if joint.any() else ():
            assert_near(found[v][row], found.standard_errors[v][row], oracle.over(net, joint, [v]) / joint.sum())


@big
def test_blocks_under_vmap_over_evidence():
    net = grid(4, zeros=True)
    codes = np.where(np.arange(16) % 5 == 0, np.asarray(jbn.sample(KEY, net, 2).codes), -1)
    run = jax.vmap(lambda codes: jbn.gibbs(KEY, net, net.from_codes(codes), 12_800, block_budget=100).marginals())
    found = jax.jit(run)(codes)
    assert found.ok.all()
    assert_marginals_near(found, jbn.marginals(net, net.from_codes(codes)))


@big
@pytest.mark.parametrize("budget", [0, 100, None])
def test_compact_cpds_whose_auxiliary_variables_stay_in_the_core(budget):
    rng, causes = np.random.default_rng(0), [binary(f"D{i}", 0.3) for i in range(8)]
    names = [cause.name for cause in causes]
    gates = [jbn.NoisyOr(rng.uniform(0.1, 0.8, 8), leak=0.05) for _ in range(4)]
    net = jbn.network(
        [*causes, *(jbn.Node(f"F{i}", gate, parents=names, states=(0, 1)) for i, gate in enumerate(gates))]
    )
    evidence = {"F0": 1, "F1": 1, "F2": 0}
    samples = jbn.gibbs(KEY, net, evidence, 25_600, block_budget=budget)
    assert budget != 100 or len(kernel_of(net, evidence, budget).core.is_carried) > 12
    assert samples.ok
    assert samples.data.codes.shape == (25_600, 12)
    assert_marginals_near(samples.marginals(), jbn.marginals(net, evidence))


@pytest.mark.parametrize(
    ("name", "budget"),
    [
        ("pathfinder", None),
        *(pytest.param(name, None, marks=big) for name in ("pigs", "munin", "munin1", "link", "mildew", "water")),
        pytest.param("pigs", 2**14, marks=big),
    ],
)
def test_reference_networks_with_deterministic_tables(name, budget):
    net = jbn.read(shared(f"networks/{name}.bif.gz"))
    case = json.loads(gzip.decompress(shared(f"answers/{name}.json.gz").read_bytes()))[-1]
    assert budget is None or stages(net, case["evidence"], budget) > 1
    found = jbn.estimate(KEY, net, case["evidence"], 12_800, method="gibbs", block_budget=budget)
    assert found.ok
    for v, right in case["marginals"].items():
        assert_near(found[v], found.standard_errors[v], right)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: jbn.gibbs(KEY, net, None, 64, block_budget=-1), "block_budget must be a whole number"),
        (lambda net: jbn.estimate(KEY, net, None, 64, method="importance_sampling", block_budget=8), "are for gibbs"),
        (lambda _: jbn.gibbs(KEY, jbn.examples.harvest(), None, 64, block_budget=8), "discrete variables"),
    ],
)
def test_a_bad_budget(call, message):
    with pytest.raises(jbn.ArgumentError, match=message):
        call(jbn.examples.sprinkler())
