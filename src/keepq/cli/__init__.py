"""The `keepq` command."""

import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated

import typer

from keepq.cli.output import fail

_COMMANDS = {
    "serve": ("serve", "serve"),
    "queues": ("admin", "queues"),
    "send": ("send", "send"),
    "peek": ("messages", "peek"),
    "redrive": ("messages", "redrive"),
    "export": ("messages", "export"),
    "import": ("send", "import_messages"),
    "logs": ("admin", "logs"),
    "check": ("admin", "check"),
    "backup": ("backup", "backup"),
    "restore": ("backup", "restore"),
    "migrate": ("migrate", "migrate"),
    "access-key": ("keys", "access_key"),
    "encryption-key": ("keys", "encryption_key"),
}
"""The module of each, and its function or its group of subcommands."""
_TAKE_EXTRA_ARGUMENTS = {"peek", "redrive", "export", "migrate"}


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A message may hold any character.
    try:
        try:
            _app_for(sys.argv[1] if sys.argv[1:] else "")(prog_name="keepq")
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would try again at exit to write what is left, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        fail(f"input or output failed: {error.strerror or error}.")


def _app_for(first_argument: str) -> typer.Typer:
    """With only the command that is named, if one is, since loading them all is slow."""
    app = typer.Typer(
        callback=_keepq,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [first_argument] if first_argument in _COMMANDS else _COMMANDS:
        module, member = _COMMANDS[name]
        command = getattr(import_module(f"keepq.cli.{module}"), member)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            settings = {"allow_extra_args": name in _TAKE_EXTRA_ARGUMENTS}
            app.command(name, context_settings=settings)(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"keepq {version('keepq')}")
        raise typer.Exit


def _keepq(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Amazon SQS that you run yourself."""
