"""The `jbn` command: its subcommands, and how it ends when one fails."""

import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from jbn._cli.fit import fit
from jbn._cli.infer import infer
from jbn._cli.learn import learn
from jbn._cli.query import query
from jbn._cli.sample import sample
from jbn._cli.terminal import note
from jbn._errors import AccuracyWarning, Error, FitWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(query)
app.command()(infer)
app.command()(sample)
app.command()(fit)
app.command()(learn)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jbn {version('jbn')}")
        raise typer.Exit


@app.callback()
def _jbn(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Bayesian networks on JAX."""


def main() -> None:
    try:
        with warnings.catch_warnings(action="default", category=AccuracyWarning):
            warnings.simplefilter("default", FitWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            app(prog_name="jbn")
    except Error as error:
        note(f"error: {error}")
    except OSError as error:
        note(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
    sys.exit(1)  # the app ends every other run itself
