"""The flags and help of `jbn query`, `jbn infer` and `jbn sample`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from jbn._cli import options
from jbn._cli.options import DEFAULT_BUDGET, GIB, Destination, Dialect, PanelColumns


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
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Not evidence, such as the column to predict. Repeat for more.")
    ] = None,
    unseen: Annotated[
        options.Unseen,
        Option(help="Whether a cell that the network cannot take, such as ? or a new label, is refused."),
    ] = "error",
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
    header: options.Header = None,
    columns: options.ColumnNames = None,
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

    dialect = Dialect(missing, encoding, delimiter, decimal, sheet, multiline_cells, header, columns)
    to = Destination(output, as_json)
    reported = Reported(target or (), quantile or (), keep or ())
    over_time = OverTime(PanelColumns(series or (), time or ()), filtered, forecast or 0, particles or 0, seed)
    write_posteriors(
        network,
        cases,
        dialect,
        reported,
        over_time,
        to,
        check_evidence,
        memory_budget * GIB,
        ignore=ignore or (),
        unseen=unseen,
    )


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
