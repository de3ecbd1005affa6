"""The `keepq` command."""

from typing import Annotated

import typer

from keepq.cli import access_keys, encryption_keys
from keepq.cli.migrate import migrate
from keepq.cli.serve import serve

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve)
app.command(context_settings={"allow_extra_args": True})(migrate)
app.add_typer(access_keys.app, name="access-key")
app.add_typer(encryption_keys.app, name="encryption-key")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"keepq {version('keepq')}")
        raise typer.Exit


@app.callback()
def _keepq(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Amazon SQS that you run yourself."""


def main() -> None:
    app(prog_name="keepq")
