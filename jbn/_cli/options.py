"""The arguments and options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from jbn._cli.table_file import Encoding
from jbn._errors import ArgumentError
from jbn._exact.question import MEMORY_BUDGET
from jbn._model.domain import Domain
from jbn._model.encoding import match_headers

GIB = 2**30
DEFAULT_BUDGET = MEMORY_BUDGET / GIB

NetworkFile = Annotated[Path, typer.Argument(metavar="NETWORK", help="A .bif or .uai file, or either with .gz.")]
Given = Annotated[
    list[str] | None,
    typer.Option("--given", "-g", metavar="X=x", help="Evidence. X=a,b means one of these. Repeat for more."),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="A .csv or .tsv file, with .gz to compress it. [default: standard output]"),
]
ModelOutput = Annotated[Path | None, typer.Option("--output", "-o", help="A model file. [default: standard output]")]
WeightColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of row weights.")]
Missing = Annotated[
    list[str] | None, typer.Option(metavar="MARK", help="A mark for an unobserved cell, such as ? or NA.")
]
TableEncoding = Annotated[Encoding, typer.Option(help="The encoding of CASES.")]
Delimiter = Annotated[
    str | None, typer.Option(metavar="MARK", help=r"What separates cells, such as ';' or '\t'. [default: detect]")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same draws.")]
CheckEvidence = Annotated[bool, typer.Option(help="Check evidence that is d-separated from the targets.")]
Budget = Annotated[float, typer.Option(metavar="GIB", min=0, help="The memory that exact inference may use, in GiB.")]


def variable_names(domain: Domain, names: Iterable[str]) -> list[str]:
    """Spell typed names as the network does."""
    return [domain.variables[v] for v in match_headers(domain, ((name, None) for name in names), strict=True)]


def parse_given(domain: Domain, given: Iterable[str]) -> dict[str, object]:
    """Turn `X=x` and `X=a,b` into evidence. Names and labels may themselves hold `=` and `,`."""
    pairs = []
    for text in given:
        cuts = [(text[:i], text[i + 1 :]) for i, character in enumerate(text) if character == "="]
        name, label = next((cut for cut in cuts if domain.headers.matches(cut[0])), cuts[0] if cuts else (text, ""))
        if not label.strip():
            raise ArgumentError(f"--given takes VARIABLE=state, not {text!r}.")
        pairs.append((name, label))
    return {
        domain.variables[v]: set(label.split(",")) if "," in label and not domain.matcher(v).matches(label) else label
        for v, label in match_headers(domain, pairs, strict=True).items()
    }
