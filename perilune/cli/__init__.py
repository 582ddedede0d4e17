"""The command line. Each command imports what it needs, so that the others answer at once."""

import sys
from typing import Annotated

import typer
from typer import Option

from perilune import __version__
from perilune.cli import results, training
from perilune_core.allocator import keep_freed_memory
from perilune_core.errors import BadInput, RunFailed

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

app.add_typer(training.app)
app.add_typer(results.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def perilune(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Distributed actor-learner training for reinforcement learning."""


def main() -> None:
    keep_freed_memory()
    try:
        app(prog_name="perilune")
    except (BadInput, RunFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
