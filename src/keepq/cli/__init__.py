"""The `keepq` command."""

import os
import sys
from io import TextIOWrapper


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A message may hold any character.
    try:
        try:
            _run(*sys.argv[1:])
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would try again at exit to write what is left, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        from keepq.cli.output import fail

        fail(f"input or output failed: {error.strerror or error}.")


def _run(command: str = "", *arguments: str) -> None:
    if command == "serve":
        from keepq.cli.serve import flags_in, serve

        if (flags := flags_in(arguments)) is not None:
            serve(flags)
            return
    from keepq.cli.commands import app_for

    app_for(command)(prog_name="keepq")
