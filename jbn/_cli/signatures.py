"""The arguments, flags and help of each command. Its work is imported late, so that `--help` does not wait for JAX.

Each docstring is a command's help, in which a backspace keeps the next paragraph from being wrapped.
"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from jbn._cli import options
from jbn._cli.options import DEFAULT_BUDGET, GIB, Destination, Dialect, PanelColumns


def info(network: options.NetworkFile, as_json: options.Json = False) -> None:
    """Describe a model and its variables.

    \b
    Example: jbn info alarm.bif
    """
    from jbn._cli.commands.info import describe

    describe(network, as_json)


def query(
    network: options.NetworkFile,
    targets: Annotated[list[str] | None, Argument(metavar="TARGET", help="The same as --target.")] = None,
    target: options.Targets = None,
    given: options.Given = None,
    quantile: options.Quantiles = None,
    most_probable: Annotated[
        bool, Option("--most-probable", help="Print the best joint state of the targets, or of all variables.")
    ] = False,
    best: Annotated[int | None, Option(min=1, metavar="K", help="Print the K most probable joint states.")] = None,
    log_partition: Annotated[
        bool, Option("--log-partition", help="Print log Z. In a Bayesian network that is log P(evidence).")
    ] = False,
    method: Annotated[
        options.Method, Option(help="The first two are exact. The third is the best that fits the budget.")
    ] = "elimination",
    num_samples: options.NumSamples = 1_000_000,
    seed: options.Seed = 0,
    output: options.TableOutput = None,
    as_json: options.Json = False,
    check_evidence: options.CheckEvidence = True,
    memory_budget: options.Budget = DEFAULT_BUDGET,
) -> None:
    """Print the posterior for one case, its most probable states, or log Z.

    The posterior is the joint one of the targets, or with none that of each variable.

    \b
    Example: jbn query alarm.bif HYPOVOLEMIA --given BP=LOW --given CVP=HIGH
    """
    from jbn._cli.commands.query import answer, question_of
    from jbn._cli.questions import Inference

    inference = Inference(method, num_samples, seed, check_evidence, memory_budget * GIB)
    question = question_of(most_probable, best, log_partition, quantile or ())
    names = [*(targets or ()), *(target or ())]
    answer(network, question, names, given or (), inference, Destination(output, as_json))


def infer(
    network: options.NetworkFile,
    cases: options.Cases,
    target: options.Targets = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to copy to the output, such as an identifier.")
    ] = None,
    quantile: options.Quantiles = None,
    series: options.Series = None,
    time: options.Time = None,
    filtered: Annotated[
        bool, Option("--filter", help="For a dynamic network, use only the steps up to each row.")
    ] = False,
    forecast: Annotated[
        int | None, Option(metavar="N", min=1, help="For a dynamic network, the N steps after each series.")
    ] = None,
    particles: Annotated[
        int | None, Option(metavar="N", min=1, help="For a dynamic network, estimate with N particles.")
    ] = None,
    seed: options.Seed = 0,
    output: options.TableOutput = None,
    as_json: options.Json = False,
    missing: options.Missing = None,
    encoding: options.TableEncoding = "utf-8",
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    multiline_cells: options.MultilineCells = False,
    check_evidence: options.CheckEvidence = True,
    memory_budget: options.Budget = DEFAULT_BUDGET,
) -> None:
    """Write the posteriors for a table of cases.

    They are exact, in the order of the cases, and come with the log-probability of each. For a dynamic network the
    rows are steps, and each gets its posteriors given the whole of its series.

    \b
    Example: jbn infer alarm.bif patients.csv --keep patient --output posteriors.csv
    """
    if forecast and (filtered or keep):
        raise BadParameter("--forecast writes new rows, so it takes no --filter or --keep.")
    from jbn._cli.commands.infer import write_posteriors
    from jbn._cli.commands.infer_over_time import OverTime
    from jbn._cli.posterior_table import Reported

    dialect = Dialect(missing, encoding, delimiter, decimal, sheet, multiline_cells)
    to = Destination(output, as_json)
    reported = Reported(target or (), quantile or (), keep or ())
    over_time = OverTime(PanelColumns(series or (), time or ()), filtered, forecast or 0, particles or 0, seed)
    write_posteriors(network, cases, dialect, reported, over_time, to, check_evidence, memory_budget * GIB)


def sample(
    network: options.NetworkFile,
    num_samples: options.NumSamples = 1_000,
    given: options.Given = None,
    method: Annotated[options.Sampler | None, Option(help="[default: exact draws, where there are any]")] = None,
    steps: Annotated[
        int | None, Option(metavar="N", min=1, help="For a dynamic network, the steps of each sample.")
    ] = None,
    seed: options.Seed = 0,
    output: options.TableOutput = None,
    as_json: options.Json = False,
    memory_budget: options.Budget = DEFAULT_BUDGET,
) -> None:
    """Write a table of samples.

    A method that weighs its samples adds a log_weight column.

    \b
    Example: jbn sample alarm.bif --num-samples 100000 --given BP=LOW --output patients.csv
    """
    from jbn._cli.commands.sample import write_samples

    to = Destination(output, as_json)
    write_samples(network, num_samples, steps, given or (), method, seed, to, memory_budget * GIB)


def fit(
    network: Annotated[str, Argument(metavar="NETWORK", help="A model file, or edges such as 'A->B, C->B'.")],
    cases: options.Cases,
    prior: Annotated[float | None, Option(metavar="COUNT", help="A prior count for every cell.")] = None,
    bdeu: Annotated[float | None, Option(metavar="SIZE", help="A BDeu prior worth this many rows.")] = None,
    normal_prior: options.NormalPrior = False,
    weights: options.WeightColumn = None,
    states: Annotated[
        list[str] | None, Option(metavar="X=a,b", help="With edges, a variable's states. Repeat for more.")
    ] = None,
    continuous: options.Continuous = None,
    discrete: options.Discrete = None,
    series: options.Series = None,
    time: options.Time = None,
    em: Annotated[bool, Option("--em", help="Allow missing cells and hidden variables.")] = False,
    method: Annotated[
        Literal["elimination", "loopy_propagation"], Option(help="For EM, the E step: exact, or approximate.")
    ] = "elimination",
    fixed: Annotated[
        list[str] | None, Option(metavar="VARIABLE", help="For EM, a table to keep. Repeat for more.")
    ] = None,
    max_steps: Annotated[int, Option(metavar="N", min=1, help="For EM, the most steps of a run.")] = 100,
    restarts: Annotated[
        int | None, Option(metavar="N", min=0, help="For EM, random starts. [default: a few if a variable is hidden]")
    ] = None,
    objective: Annotated[
        Literal["likelihood", "pseudo-likelihood"], Option(help="A Markov network needs pseudo-likelihood.")
    ] = "likelihood",
    l2: Annotated[float, Option(metavar="WEIGHT", min=0, help="For a Markov network, a ridge penalty.")] = 0.0,
    seed: options.Seed = 0,
    output: options.ModelOutput = None,
    as_json: options.Json = False,
    missing: options.Missing = None,
    encoding: options.TableEncoding = "utf-8",
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    multiline_cells: options.MultilineCells = False,
    memory_budget: options.Budget = DEFAULT_BUDGET,
) -> None:
    """Estimate a network's parameters from a table.

    They are those of maximum likelihood, or with a prior the posterior mean.

    \b
    Example: jbn fit 'Rain->Wet, Sprinkler->Wet' days.csv --prior 1 --output lawn.bif
    """
    if prior is not None and bdeu is not None:
        raise BadParameter("Choose one of --prior and --bdeu.")
    if not em and (fixed or restarts):
        raise BadParameter("--fixed and --restarts are for --em.")
    if not em and method != "elimination":
        raise BadParameter("--method is for --em.")
    from jbn._cli.commands.fit import EM, prior_of, write_fit

    write_fit(
        network,
        cases,
        Dialect(missing, encoding, delimiter, decimal, sheet, multiline_cells),
        Destination(output, as_json),
        prior=prior_of(prior, bdeu, normal_prior),
        weights=weights,
        states=states or (),
        continuous=continuous or (),
        discrete=discrete or (),
        em=EM(fixed or (), max_steps, restarts, seed, memory_budget * GIB, method) if em else None,
        keys=PanelColumns(series or (), time or ()),
        objective=objective,
        l2=l2,
    )


def learn(
    cases: options.Cases,
    series: options.Series = None,
    time: options.Time = None,
    max_lag: Annotated[
        int | None,
        Option(metavar="N", min=1, help="For time series, how many steps a parent may lie back. [default: 1]"),
    ] = None,
    method: Annotated[options.Search, Option(help="The search.")] = "order",
    score: Annotated[Literal["bic", "aic", "k2", "bdeu", "bge"] | None, Option(help="[default: bic]")] = None,
    edge_prior: Annotated[float | None, Option(metavar="P", help="The prior probability of each edge.")] = None,
    alpha: Annotated[float | None, Option(metavar="P", help="For pc, the level of the tests. [default: 0.01]")] = None,
    require: options.Edges = None,
    forbid: options.Edges = None,
    tier: Annotated[
        list[str] | None, Option(metavar="A,B", help="No edge leads to an earlier tier. Repeat, in order.")
    ] = None,
    max_parents: Annotated[
        int | None, Option(metavar="N", min=0, help="The most parents, or for pc the most that a test is given.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out. Repeat for more.")] = None,
    continuous: options.Continuous = None,
    discrete: options.Discrete = None,
    bins: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Cut measurements into bins, or with 0 do not. [default: 0 for JSON, else 5]"),
    ] = None,
    weights: options.WeightColumn = None,
    interventions: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names the variable set in each row.")
    ] = None,
    bdeu: Annotated[float, Option(metavar="SIZE", help="The tables' prior is worth this many rows.")] = 1.0,
    normal_prior: options.NormalPrior = False,
    em: Annotated[bool, Option("--em", help="Allow missing cells, by structural EM.")] = False,
    seed: options.Seed = 0,
    output: options.ModelOutput = None,
    as_json: options.Json = False,
    missing: options.Missing = None,
    encoding: options.TableEncoding = "utf-8",
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    multiline_cells: options.MultilineCells = False,
) -> None:
    """Learn a graph and its parameters from a table.

    With --series, --time or --max-lag the rows are time series, and the result is a dynamic network.

    \b
    Example: jbn learn patients.csv --ignore id --tier Age,Sex --tier Diagnosis --output patients.bif
    """
    settings = {"score": score, "edge_prior": edge_prior, "alpha": alpha}
    settings = {name: value for name, value in settings.items() if value is not None}
    if any((name == "alpha") != (method == "pc") for name in settings):
        raise BadParameter("--alpha is for --method pc, and --score and --edge-prior are for the other methods.")
    if bins == 1:
        raise BadParameter("--bins takes 2 or more, or 0 to keep measurements continuous.")
    keys = PanelColumns(series or (), time or ())
    if (keys or max_lag) and (method != "order" or edge_prior is not None or tier or weights or interventions):
        raise BadParameter("Time series take no --method, --edge-prior, --tier, --weights or --interventions.")
    from jbn._cli.commands.fit import prior_of
    from jbn._cli.commands.learn import Search, write_learned, write_learned_over_time
    from jbn._cli.whole_table import Roles

    dialect, to = Dialect(missing, encoding, delimiter, decimal, sheet, multiline_cells), Destination(output, as_json)
    roles = Roles(ignore or (), continuous or (), discrete or (), weights, interventions)
    search = Search(method, {**settings, "max_parents": max_parents}, require or (), forbid or (), tier or ())
    prior = prior_of(None, bdeu, normal_prior)
    if keys or max_lag:
        write_learned_over_time(cases, dialect, to, roles, search, keys, max_lag=max_lag or 1, bins=bins, prior=prior)
    else:
        write_learned(cases, dialect, to, roles, search, bins=bins, prior=prior, em=em, seed=seed)


def convert(
    network: options.NetworkFile,
    file: Annotated[Path | None, Argument(metavar="FILE", help="The same as --output.")] = None,
    steps: Annotated[int | None, Option(metavar="N", min=1, help="Unroll a dynamic network to N steps.")] = None,
    portable: Annotated[bool, Option("--portable", help="Keep to what pgmpy and pyAgrum read.")] = False,
    no_forgetting: Annotated[
        bool, Option("--no-forgetting", help="Decisions remember, though the file lacks the arcs for that.")
    ] = False,
    first_parent_fastest: Annotated[
        bool | None,
        Option(
            "--first-parent-fastest/--last-parent-fastest", help="The order of a table, where aGrUM wrote the file."
        ),
    ] = None,
    output: options.ModelOutput = None,
    as_json: options.Json = False,
) -> None:
    """Write a model in another format.

    The suffix names the format. What that cannot hold is refused.

    \b
    Example: jbn convert alarm.xdsl --output alarm.bif
    """
    if file and output:
        raise BadParameter("Name the file to write once: after NETWORK, or with --output.")
    from jbn._cli.commands.convert import write_converted

    reading = {"no_forgetting": no_forgetting, "first_parent_fastest": first_parent_fastest}
    write_converted(network, steps, portable, Destination(file or output, as_json), **reading)


def plot(
    network: options.NetworkFile,
    given: options.Given = None,
    target: options.Targets = None,
    posteriors: Annotated[bool, Option("--posteriors", help="Draw bars, as --given and --target also do.")] = False,
    reference: Annotated[Path | None, Option(metavar="FILE", help="A model to compare the graph with.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .svg, .png or .dot file. [default: SVG on standard output]"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Draw the graph, or the posteriors on it.

    \b
    Example: jbn plot alarm.bif --given BP=LOW --output alarm.svg
    """
    bars = bool(posteriors or given or target)
    if bars and reference:
        raise BadParameter("--reference compares graphs, and takes no --posteriors, --given or --target.")
    from jbn._cli.commands.plot import write_picture

    write_picture(network, bars, given or (), target or (), reference, Destination(output, as_json))


ALL = info, query, infer, sample, fit, learn, convert, plot
