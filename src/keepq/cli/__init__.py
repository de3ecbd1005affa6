"""The `keepq` command."""

import os
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from keepq.cli import access_keys, encryption_keys
from keepq.cli.backup import backup
from keepq.cli.import_ import import_messages
from keepq.cli.logs import logs
from keepq.cli.migrate import migrate
from keepq.cli.output import fail
from keepq.cli.peek import export, peek
from keepq.cli.queues import check, queues
from keepq.cli.redrive import redrive
from keepq.cli.send import send
from keepq.cli.serve import serve

_EXTRA_ARGUMENTS = {"allow_extra_args": True}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve)
app.command()(queues)
app.command()(send)
app.command(context_settings=_EXTRA_ARGUMENTS)(peek)
app.command(context_settings=_EXTRA_ARGUMENTS)(redrive)
app.command(context_settings=_EXTRA_ARGUMENTS)(export)
app.command("import")(import_messages)
app.command()(logs)
app.command()(check)
app.command()(backup)
app.command(context_settings=_EXTRA_ARGUMENTS)(migrate)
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
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A message may hold any character.
    try:
        try:
            app(prog_name="keepq")
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would try again at exit to write what is left, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        fail(f"input or output failed: {error.strerror or error}.")
