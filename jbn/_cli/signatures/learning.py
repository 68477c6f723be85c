"""The flags and help of `jbn learn`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Context, Option

from jbn._cli import options
from jbn._cli.options import Destination, Dialect, PanelColumns

_OF_THE_SEARCH = "method", "score", "edge_prior", "alpha", "logistic", "em", "bdeu", "normal_prior"


def learn(
    context: Context,
    cases: options.Cases,
    auto: Annotated[bool, Option("--auto", help="Take a raw table, and decide what each column is.")] = False,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="COLUMN", help="As --auto, with a network made to predict this.")
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="K", min=2, help="With --target, also report scores from K-fold cross-validation.")
    ] = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="With --folds, a table for the held-out predictions.")
    ] = None,
    bootstrap: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Report edge strengths from N resamples. The network written is their consensus, except with --auto "
            "or --target, where it stays the same.",
        ),
    ] = None,
    min_count: Annotated[
        int, Option(metavar="N", min=1, help="With --auto, pool the labels that fewer cells hold.")
    ] = 5,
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
        list[str] | None,
        Option(
            metavar="N",
            help="Cut measurements into bins, or with 0 do not. With --auto also COLUMN=N, or edges as in Age=18,65. "
            "[default: 0 for JSON, else 5; --auto chooses]",
        ),
    ] = None,
    weights: options.WeightColumn = None,
    interventions: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names the variable set in each row.")
    ] = None,
    bdeu: Annotated[float, Option(metavar="SIZE", help="The tables' prior is worth this many rows.")] = 1.0,
    normal_prior: options.NormalPrior = False,
    em: Annotated[bool, Option("--em", help="Deal with missing cells by structural EM.")] = False,
    logistic: Annotated[bool, Option("--logistic", help="Let a label have continuous parents.")] = False,
    seed: options.Seed = 0,
    output: options.ModelOutput = None,
    as_json: options.Json = False,
    missing: options.Missing = None,
    encoding: options.TableEncoding = "utf-8",
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    multiline_cells: options.MultilineCells = False,
    header: options.Header = None,
    columns: options.ColumnNames = None,
) -> None:
    """Learn a graph and its parameters from a table.

    With --auto or --target it takes a raw table, decides what each column is, and reports that on standard error.
    With --series, --time or --max-lag the rows are time series, and the result is a dynamic network.

    \b
    Example: jbn learn patients.csv --ignore id --tier Age,Sex --tier Diagnosis --output patients.bif
    Example: jbn learn titanic.csv --target Survived --folds 5 --output titanic.json
    """
    auto, keys = auto or target is not None, PanelColumns(series or (), time or ())
    _check_flags(context, auto=auto, over_time=bool(keys or max_lag))
    settings: dict[str, object] = {"score": score, "edge_prior": edge_prior, "alpha": alpha}
    settings = {name: value for name, value in settings.items() if value is not None}
    if any((name == "alpha") != (method == "pc") for name in settings):
        raise BadParameter("--alpha is for --method pc, and --score and --edge-prior are for the other methods.")
    if logistic and method == "pc":
        raise BadParameter("--logistic is for the methods that have a score, and not for --method pc.")
    if (keys or max_lag) and (method != "order" or edge_prior is not None or tier or weights or interventions):
        raise BadParameter("Time series take no --method, --edge-prior, --tier, --weights or --interventions.")
    count, by_column = _parsed_bins(bins or ())
    if by_column and not auto:
        raise BadParameter("--bins takes one count for all measurements. For COLUMN=..., pass --auto.")
    from jbn._cli.commands.fit import prior_of
    from jbn._cli.commands.learn import Search, write_learned, write_learned_over_time
    from jbn._cli.whole_table import Roles

    dialect = Dialect(missing, encoding, delimiter, decimal, sheet, multiline_cells, header, columns)
    to, roles = (
        Destination(output, as_json),
        Roles(ignore or (), continuous or (), discrete or (), weights, interventions),
    )
    search = Search(method, {**settings, "max_parents": max_parents}, require or (), forbid or (), tier or ())
    prior = prior_of(None, bdeu, normal_prior)
    if auto:
        from jbn._cli.commands.learn_auto import Checks, write_automatic
        from jbn._cli.overrides import Overrides

        overrides = Overrides(target, roles, count, by_column, min_count)
        write_automatic(cases, dialect, to, overrides, search, Checks(bootstrap, folds, predictions, seed))
    elif keys or max_lag:
        write_learned_over_time(cases, dialect, to, roles, search, keys, max_lag=max_lag or 1, bins=count, prior=prior)
    else:
        write_learned(
            cases,
            dialect,
            to,
            roles,
            search,
            bins=count,
            prior=prior,
            em=em,
            logistic=logistic,
            resamples=bootstrap,
            seed=seed,
        )


def _check_flags(context: Context, *, auto: bool, over_time: bool) -> None:
    """Refuse by name each flag that would have no effect."""

    def refuse(names: Sequence[str], reason: str) -> None:
        sources = {name: context.get_parameter_source(name) for name in names}
        if typed := [f"--{name.replace('_', '-')}" for name, x in sources.items() if x and x.name != "DEFAULT"]:
            raise BadParameter(f"{reason} Leave out {' and '.join(typed)}.")

    target = context.params["target"]
    if auto:
        flag = "--auto" if target is None else "--target"
        refuse(["series", "time", "max_lag"], f"{flag} is not for time series.")
        refuse(["weights", "interventions"], f"{flag} takes each row for one observed case.")
        refuse(_OF_THE_SEARCH, f"{flag} chooses its own search and priors, and takes rows with gaps.")
    else:
        refuse(["min_count"], "Labels are pooled only with --auto or --target.")
    if target is None:
        refuse(["folds", "predictions"], "Cross-validation needs a --target.")
    else:
        refuse(["require", "forbid", "tier", "max_parents"], "With --target, the graph is chosen for predicting it.")
    if not context.params["folds"]:
        refuse(["predictions"], "Held-out predictions need --folds.")
    if over_time:
        refuse(["bootstrap", "logistic"], "Time series take no --bootstrap or --logistic.")


def _parsed_bins(texts: Sequence[str]) -> tuple[int | None, dict[str, int | list[float]]]:
    """The count for all measurements, and the count or the edges of single columns."""
    count, by_column = None, dict[str, int | list[float]]()
    for text in texts:
        column, equals, value = text.rpartition("=")
        try:
            if equals and not value.strip().isdecimal():
                by_column[column] = [float(edge) for edge in value.removesuffix(",").split(",")]
                continue
            number = int(value)
        except ValueError:
            raise BadParameter(f"--bins takes N, COLUMN=N or COLUMN=EDGE,EDGE, and not {text!r}.") from None
        if number == 1 or number < 0:
            raise BadParameter("--bins takes 2 or more, or 0 to keep measurements continuous.")
        if equals:
            by_column[column] = number
        else:
            count = number
    return count, by_column
