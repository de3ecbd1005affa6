"""The `keepq` command."""

import difflib
import os
import sys
from importlib import import_module
from io import TextIOWrapper

import click

from keepq.cli.output import INTERRUPTED_STATUS, fail

_COMMANDS = {
    "serve": ("serve", "serve"),
    "dev": ("dev", "dev"),
    "exec": ("exec", "exec_"),
    "queues": ("admin", "queues"),
    "stacks": ("stacks", "stacks"),
    "send": ("send", "send"),
    "peek": ("messages", "peek"),
    "redrive": ("messages", "redrive"),
    "delete": ("messages", "delete"),
    "release": ("messages", "release"),
    "export": ("messages", "export"),
    "import": ("send", "import_messages"),
    "relay": ("relay", "relay"),
    "logs": ("logs", "logs"),
    "check": ("admin", "check"),
    "reload": ("admin", "reload"),
    "backup": ("backup", "backup"),
    "restore": ("backup", "restore"),
    "migrate": ("migrate", "migrate"),
    "access-key": ("keys", "access_key"),
    "encryption-key": ("keys", "encryption_key"),
}
"""The module of each, and its name there."""


class _Commands(click.Group):
    """It loads only the command that is named, since loading them all is slow."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            guesses = difflib.get_close_matches(name, _COMMANDS, n=1)
            advice = f" Did you mean {guesses[0]!r}?" if guesses else ""
            context.fail(f"No such command {name!r}.{advice}")
        module, member = _COMMANDS[name]
        command: click.Command = getattr(import_module(f"keepq.cli.{module}"), member)
        return command

    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED_STATUS)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="keepq", message="keepq %(version)s")
def _keepq() -> None:
    """Amazon SQS that you run yourself."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A message may hold any character.
    try:
        try:
            _keepq(prog_name="keepq")
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would try again at exit to write what is left, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        fail(f"input or output failed: {error.strerror or error}.")
