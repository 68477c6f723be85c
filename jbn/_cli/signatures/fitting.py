"""The flags and help of `jbn fit`."""

from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from jbn._cli import options
from jbn._cli.options import DEFAULT_BUDGET, GIB, Destination, Dialect, PanelColumns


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
    header: options.Header = None,
    columns: options.ColumnNames = None,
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
        Dialect(missing, encoding, delimiter, decimal, sheet, multiline_cells, header, columns),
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
