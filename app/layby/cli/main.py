"""The `layby` command's entry point."""

import sys

import typer

from layby.cli import demo, serve
from layby.errors import StartupError

app = typer.Typer(
    help="Parks the aggregates that an event subscription fails on, and retries them in order.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, and so could print secrets
)
app.command()(serve.serve)
app.command()(serve.migrate)
app.command()(demo.demo)


def main() -> None:
    try:
        app(prog_name="layby")
    except StartupError as error:
        sys.exit(f"layby: {error}")
