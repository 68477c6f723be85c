"""The samplers' programs for an accelerator, run on this device against the CPU's loops and the enumerated joint."""

import itertools
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import kinds
import numpy as np
import oracle
import pytest
from models import binary, chain, grid, random_data, random_network, shared
from numpy.testing import assert_allclose, assert_array_equal
from sampling import KEY, SAMPLERS, assert_marginals_near, assert_near, each_sampler

import jbn
from jbn._sampling import bits, parallel, platforms
from jbn._sampling.call import Call
from jbn._sampling.discrete import ancestral, compact_cpds, packing

STUDENT, HARVEST = jbn.examples.student(), jbn.examples.harvest()
big = partial(pytest.param, marks=pytest.mark.big)
RUNS_CUDA_PROGRAMS = jax.devices()[0].platform != "cpu" or jax.__version_info__ < (0, 12)
"""A later XLA aborts when it compiles CUDA's form of a cumulative sum for a CPU."""
UNOPTIMISED = {"xla_backend_optimization_level": 0} if jax.devices()[0].platform == "cpu" else {}
"""For a CPU, XLA drops the barrier after CUDA's unrolled Threefry, and LLVM may never end optimising what is fused."""


def exported(function, *arguments, names=("cuda",)):
    unchecked = [jax.export.DisabledSafetyCheck.platform()] if len(names) == 1 else []
    return jax.export.export(jax.jit(function), platforms=names, disabled_checks=unchecked)(*arguments)


def as_for_cuda(function, *arguments, **compiler_options):
    """Run the program that a GPU would get, or failing that, the same schedule lowered for this device."""
    if RUNS_CUDA_PROGRAMS:
        return jax.jit(exported(function, *arguments).call, compiler_options=compiler_options)(*arguments)
    with always_wide():
        return jax.jit(lambda *given: function(*given))(*arguments)


def always_wide():
    """The accelerator's function is then traced at once, and not when it is lowered."""
    return mock.patch.multiple(platforms, is_tracing=lambda: False, backend_is_cpu=lambda: False)


def assert_near_the_joint(found, net, case, largest_error=0.02):
    joint = oracle.joint(net, case)
    for v in net.variables:
        assert_near(found[v], found.standard_errors[v], oracle.over(net, joint, [v]) / joint.sum(), largest_error)


def mixed_network():
    """Zeros, one state, many states, many parents, and compact CPDs of several lengths and sizes."""
    rng, sizes, nodes = np.random.default_rng(0), {}, []

    def add(name, size, *parents, cpd=None):
        table = rng.dirichlet(np.ones(size), [sizes[p] for p in parents])
        table[(rng.random(table.shape) < 0.2) & (table < table.max(-1, keepdims=True))] = 0
        cpd, sizes[name] = cpd or jbn.Table(table / table.sum(-1, keepdims=True)), size
        nodes.append(jbn.Node(name, cpd, parents=parents, states=range(size)))

    for name, size in zip("ABCDEF", (2, 3, 2, 2, 1, 2), strict=True):
        add(name, size, *list(sizes)[-1:] * (size != 2))
    add("Many", 130, "A", "E")
    add("Family", 3, *"ABCDEF")
    add("Or", 2, *"ACDF", cpd=jbn.NoisyOr([0.4, 0.8, 0.6, 0.3], 0.1))
    add("Max", 3, "Or", "B", "C", cpd=kinds.KINDS["noisy-max"][0])
    add("Last", 2, "Many", "Max")
    net = jbn.network(nodes[::-1])
    return net, net.encode({"Max": 1, "Last": jbn.Likelihood([0.2, 0.9]), "Family": {0, 2}})


def model_and_case(name):
    if name == "mixed":
        return mixed_network()
    if name in kinds.KINDS:
        net = kinds.pair(name)[0]
        return net, net.encode({"Y": 1})
    if isinstance(name, int):
        net = random_network(rng := np.random.default_rng(name), 12, max_states=11)
        return net, net.encode({v: jbn.Likelihood(rng.random(len(net.states(v)))) for v in net.variables[:3]})
    net = {"chain": partial(chain, 100, 0.3), "grid": partial(grid, 20)}.get(
        name, lambda: jbn.read(shared(f"networks/{name}.bif.gz"))
    )()
    return net, net.from_codes(np.where(np.arange(len(net.variables)) % 7, -1, jbn.sample(KEY, net, 1).codes[0]))


MODELS = ["mixed", "chain", *map(big, [*range(4), *kinds.KINDS, "grid", "alarm", "pathfinder", "diabetes", "munin"])]


@pytest.mark.parametrize("method", ["likelihood_weighting", *map(big, ["importance_sampling", "posterior_sampling"])])
@pytest.mark.parametrize("name", MODELS)
def test_from_the_same_random_numbers_the_levels_give_the_draws_of_the_loop(name, method, monkeypatch):
    call = Call.of(method, *model_and_case(name), 2**33)
    kernel, case = call.kernel(call.data)
    proposal, size = kernel.proposal(method, case), 500
    order = np.asarray(proposal.layout.steps)[:, 0]
    streams = order if proposal.log_odds is None else np.append(len(order), order)
    step = jax.jit(lambda g: jax.lax.scan(lambda g, _: g.next(), g, length=len(streams))[1])
    numbers = np.zeros((len(order) + 1, size), np.uint32)
    numbers[streams] = step(bits.Generators.seeded(bits.seed_of(KEY), jnp.arange(size)))
    monkeypatch.setattr(
        ancestral, "random_bits", lambda _, stream, places: jnp.asarray(numbers)[stream, places.astype(np.int32)]
    )
    wide = proposal._replace(layout=kernel.as_wide(size).model.layout)
    found, right = (jax.jit(lambda p: p.draw(KEY, size))(p) for p in (wide, proposal))
    assert_array_equal(found.codes, right.codes)
    if right.log_weights is not None:
        assert_allclose(found.log_weights, right.log_weights, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("chains", "paired"), [(100, 4), big(2**16, 0)])
@pytest.mark.parametrize("name", ["mixed", big("chain"), *MODELS[2:]])
def test_a_sweep_by_colours_reaches_the_state_of_the_loop(name, chains, paired, monkeypatch):
    """A schedule for many chains has little padding, and so more steps. A sum in another order may turn a rare draw."""
    monkeypatch.setattr(compact_cpds, "_PAIRED_STATES", paired)
    net, evidence = model_and_case(name)
    call = Call.of("gibbs", net, evidence, 2**33).with_block_budget(0)
    kernel, case = call.kernel(call.data)
    # Forward draws have positive probability, and so every state that the evidence allows is a fair start.
    state = np.asarray(jbn.sample(KEY, net, 100).codes).T
    case = case._replace(log_likelihoods=np.maximum(case.log_likelihoods, -3))

    @jax.jit
    def swept(kernel, case, state):
        sweep, start = kernel.sweeper(KEY, case, state, jnp.arange(10, 100))
        return jax.lax.fori_loop(0, 2, sweep, start)[0][: len(state)]

    found, right = swept(kernel.as_wide(chains), case, state), swept(kernel, case, state)
    assert (np.asarray(right) != state[:, 10:]).any()
    assert (np.asarray(found) != np.asarray(right)).any(0).sum() <= 1


@each_sampler(big=[jbn.importance_sampling, jbn.posterior_sampling, jbn.likelihood_weighting])
def test_kept_draws_against_the_joint(sampler):
    case, count = STUDENT.encode({"Grade": {"A", "C"}, "SAT": jbn.Likelihood([2, 7]), "Letter": 1}), 20_001
    options = {"thin": 3, "warmup": 21, "block_budget": 0} if sampler is jbn.gibbs else {}
    run = partial(sampler, net=STUDENT, num_samples=count, **options)
    samples = as_for_cuda(lambda key, case: run(key, evidence=case), KEY, case, **UNOPTIMISED)
    joint = oracle.joint(STUDENT, case)
    assert samples.ok
    assert (joint[tuple(np.asarray(samples.data.codes).T)] > 0).all()
    assert_near_the_joint(samples.marginals(), STUDENT, case)
    if sampler is not jbn.gibbs:
        assert_near(samples.log_evidence, samples.log_evidence_error, np.log(joint.sum()))


@pytest.fixture
def small_tiles(monkeypatch):
    """So that a short run has several tiles, and a short batch several blocks."""
    monkeypatch.setattr(parallel, "WIDE_WORK", 2**16)


@pytest.mark.usefixtures("small_tiles")
@each_sampler(big=[s for s in SAMPLERS if s is not jbn.likelihood_weighting])
def test_estimates_against_the_joint(sampler):
    rng = np.random.default_rng(1)
    net = random_network(rng, 6, zeros=0 if sampler is jbn.gibbs else 0.25)
    data = random_data(rng, net, 12)
    exact = jbn.marginals(net, data, method="enumeration").log_evidence
    data = data[np.concatenate([np.flatnonzero(exact > -5)[:2], np.flatnonzero(exact == -np.inf)[:1]])]
    options = {"max_proposals": 4 * 10**6} if sampler is jbn.rejection_sampling else {}
    found = as_for_cuda(lambda key, data: jbn.estimate(key, net, data, 20_001, method=sampler, **options), KEY, data)
    assert found.ok.tolist() == [True, True, False]
    assert found.num_samples[:2].tolist() == [20_032 if sampler is jbn.gibbs else 20_001] * 2
    for row in range(2):
        assert_near_the_joint(jax.tree.map(lambda x, row=row: x[row], found), net, data[row], 0.03)


@pytest.mark.big
@each_sampler(SAMPLERS[:4])
def test_every_kind_of_table_against_the_joint(sampler):
    net, case = mixed_network()
    found = as_for_cuda(lambda key: sampler(key, net, case, 100_000).marginals(), KEY)
    assert_near_the_joint(found, net, case)


@pytest.mark.big
@pytest.mark.usefixtures("small_tiles")
@each_sampler([jbn.likelihood_weighting, jbn.gibbs])
def test_the_sums_of_kept_draws_are_those_of_the_cpu(sampler):
    net, case = mixed_network() if sampler is not jbn.gibbs else (STUDENT, None)
    samples = sampler(KEY, net, case, 9_999)

    def sums(samples):
        return samples.marginals(), samples.query(net.variables[:2]), samples.query(net.variables[2:5])

    program = as_for_cuda(lambda samples: jax.tree.leaves(sums(samples)), samples)
    for found, right in zip(program, jax.tree.leaves(sums(samples)), strict=True):
        assert_allclose(found, right, rtol=1e-4, atol=1e-7)


@pytest.mark.big
@pytest.mark.parametrize("budget", [24, None])
def test_blocks_against_the_joint(budget):
    net, case = mixed_network()
    found = as_for_cuda(lambda key: jbn.estimate(key, net, case, 20_000, method="gibbs", block_budget=budget), KEY)
    assert found.ok
    assert_near_the_joint(found, net, case, 0.03)


@pytest.mark.big
@pytest.mark.parametrize("budget", [0, 12, None])
def test_segments_neither_skip_nor_repeat_a_sweep(budget):
    def draws(length, **options):
        options["block_budget"] = budget
        run = partial(jbn.gibbs, net=STUDENT, evidence=None, num_samples=8 * length, num_chains=8, **options)
        samples = as_for_cuda(run, KEY)
        codes = np.asarray(samples.data.codes).reshape(8, length, 5)
        halves = (codes[..., 0] == 0).reshape(16, -1)
        within, between = halves.var(1, ddof=1).mean(), halves.mean(1).var(ddof=1)
        assert_allclose(samples.r_hat[0], np.sqrt(1 - 2 / length + between / within), rtol=1e-4)
        return codes

    every = draws(1_000, warmup=0)
    assert_array_equal(draws(100, warmup=37, thin=3), every[:, 39:337:3])
    assert_array_equal(draws(20, warmup=1, thin=41), every[:, 41:821:41])


@pytest.mark.parametrize("method", ["likelihood_weighting", big("gibbs")])
def test_a_hybrid_network_without_branches_gives_the_draws_of_the_cpu(method):
    call = Call.of(method, HARVEST, {"Buys": 1} if method == "gibbs" else {"Cost": 4.5}, 2**30)
    kernel, case = call.kernel(call.data)

    @jax.jit
    def draws(kernel, case):
        if method != "gibbs":
            return kernel.proposal(method, case).draw(KEY, 100)
        sweep, start = kernel.sweeper(KEY, case, kernel.start(KEY, case, 16).state, None)
        return sweep(0, start)

    for found, right in zip(*(jax.tree.leaves(draws(k, case)) for k in (kernel.as_wide(100), kernel)), strict=True):
        assert_allclose(found, right, rtol=1e-4, atol=1e-4)


@pytest.mark.big
@pytest.mark.parametrize("method", ["likelihood_weighting", "gibbs"])
def test_estimates_on_a_hybrid_network_against_those_of_the_cpu(method):
    def run(key):
        return jbn.estimate(key, HARVEST, {"Cost": 4.5}, 200_000, method=method, progress=False)

    found, right = as_for_cuda(run, KEY), run(KEY)
    errors = jax.tree.map(np.hypot, found.standard_errors, right.standard_errors)
    assert_near(found._probabilities, errors._probabilities, right._probabilities)
    assert_near(found["Harvest"].mean, errors["Harvest"].mean, right["Harvest"].mean, 0.05)


@pytest.mark.big
@each_sampler()
def test_plain_calls_on_an_accelerator_give_the_draws_of_its_program(sampler, monkeypatch):
    case = STUDENT.encode({"Letter": [0, 1, 1]})
    calls = [
        lambda key: sampler(key, STUDENT, case, 20_000),
        lambda key: sampler(key, STUDENT, case[0], 20_000),
        lambda key: jbn.estimate(key, STUDENT, case[0], 100_000, method=sampler, progress=False),
    ]
    monkeypatch.setattr(parallel, "WIDE_WORK", 2**16)
    programs = [as_for_cuda(lambda key, call=call: jax.tree.leaves(call(key)), KEY, **UNOPTIMISED) for call in calls]
    for module in "parallel", "platforms":
        monkeypatch.setattr(f"jbn._sampling.{module}.backend_is_cpu", lambda: False)
    for call, program in zip(calls, programs, strict=True):
        for found, right in zip(jax.tree.leaves(call(KEY)), program, strict=True):
            assert_allclose(found, right, rtol=2e-3, atol=1e-6)
    assert_marginals_near(jbn.estimate(KEY, STUDENT, case, 20_000, method=sampler), jbn.marginals(STUDENT, case))


@pytest.mark.parametrize("streaming", [False, big(True)])
@each_sampler(SAMPLERS[:3] + SAMPLERS[4:], big=SAMPLERS[:3])
def test_only_rejection_sampling_has_a_loop_of_unknown_length(sampler, streaming):
    net, case = mixed_network()
    run = partial(jbn.estimate, method=sampler) if streaming else sampler
    with always_wide():  # in a jaxpr, a loop of known length is a `scan`
        text = str(jax.make_jaxpr(lambda key, case: run(key, net, case, 100_000))(KEY, case))
    assert text.count("while[") == (sampler is jbn.rejection_sampling)
    assert "cond[" not in text
    assert "f64" not in text


@pytest.mark.parametrize("streaming", [False, big(True)])
@each_sampler(big=[s for s in SAMPLERS if s is not jbn.likelihood_weighting])
def test_one_export_serves_both_platforms_and_any_number_of_cases(sampler, streaming):
    run = partial(jbn.estimate, method=sampler) if streaming else lambda *x: sampler(*x).marginals()
    data, (size,) = STUDENT.encode({"Letter": [0, 1, None]}), jax.export.symbolic_shape("cases")
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), data)
    for names in [("cpu", "cuda"), ("cuda",)] if RUNS_CUDA_PROGRAMS else [("cpu", "cuda")]:
        found = exported(lambda key, data: run(key, STUDENT, data, 20_000), KEY, shapes, names=names)
        call = found.call if "cpu" in names else jax.jit(found.call, compiler_options=UNOPTIMISED)
        assert_marginals_near(call(KEY, data), jbn.marginals(STUDENT, data, method="enumeration"))


@pytest.mark.skipif(not RUNS_CUDA_PROGRAMS, reason="this XLA aborts when it compiles that CUDA program for a CPU")
def test_vmap_reaches_the_accelerators_program():
    keys, run = jax.random.split(KEY), jax.jit(lambda key: jbn.sample(key, STUDENT, 100).codes)
    both = as_for_cuda(jax.vmap(run), keys)
    assert_array_equal(both[1], as_for_cuda(run, keys[1]))
    assert (both[1] != run(keys[1])).any() == (jax.default_backend() == "cpu")


@pytest.mark.parametrize("seed", range(4))
def test_packing_keeps_the_order_of_levels_in_few_runs_with_little_padding(seed):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 2, 5, 300], [5, 30, 200, 1_000][seed], p=[0.5, 0.3, 0.18, 0.02])
    level_of, shapes = np.repeat(np.arange(len(widths)), widths), rng.geometric(0.5, (widths.sum(), 2))
    levels = np.split(np.arange(len(shapes)), widths.cumsum()[:-1])
    runs = packing.pack(levels, shapes.tolist(), lambda a, b: 8 + a + b, 0)
    steps = [step[step >= 0] for run in runs for step in run.items]
    assert len(runs) <= packing.MAX_RUNS
    assert sorted(np.concatenate(steps)) == list(range(len(shapes)))
    assert all(len(set(level_of[step])) == 1 for step in steps)
    assert all(level_of[a[0]] <= level_of[b[0]] for a, b in itertools.pairwise(steps))
    assert all((shapes[items[items >= 0]] <= shape).all() for items, shape in runs)
    assert sum(items.size for items, _ in runs) <= 1.5 * len(shapes)


def test_the_program_stops_growing_with_the_depth():
    def length(size):
        net = jbn.network([binary(f"X{i}", [0.3, 0.6] if i else 0.5, *[f"X{i - 1}"][:i]) for i in range(size)])
        return len(exported(lambda key: jbn.sample(key, net, 100), KEY).mlir_module().splitlines())

    assert length(500) < 1.05 * length(50)
