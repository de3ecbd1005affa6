"""`keepq migrate`: from a data directory to PostgreSQL."""

import asyncio
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from keepq.model.errors import StartupError
from keepq.telemetry.logs import printable

_PROGRESS_EVERY_S = 1


def migrate(
    context: typer.Context,
    source: Annotated[
        str, typer.Option("--from", metavar="DIR", help="The data directory of a stopped server.")
    ],
    target: Annotated[
        str, typer.Option("--to", metavar="URL", help="postgresql://... of an empty database.")
    ],
) -> None:
    """Copy a stopped server's data to PostgreSQL, and verify it.

    It is all or nothing, and the directory stays as it is.
    """
    # Neither refusal quotes its argument, which may hold a password.
    if context.args:
        sys.exit("keepq: migrate takes only --from and --to. Put the URL in quotes.")
    if "://" in source or "password=" in source:
        sys.exit("keepq: --from takes a data directory, and --to the database's URL.")

    from keepq.access.master_key_file import FILE_NAME
    from keepq.store.postgres.transfer import transfer

    try:
        messages = asyncio.run(transfer(Path(source), target, _Progress().show))
    except StartupError as error:
        sys.exit(f"keepq: {printable(str(error))}")
    print(f"Migrated and verified. Messages: {messages:,}.")
    key_file = Path(source).absolute() / FILE_NAME
    if key_file.exists():
        needed = f"a copy of {printable(str(key_file))}, unless the server was given another"
    else:
        needed = "the file that the server was given"
    print(f"Start the nodes with --database and --master-key-file. The key file is {needed}.")


class _Progress:
    """Plain lines, which suit a log as well as a terminal."""

    def __init__(self) -> None:
        self._shown_at_s = time.monotonic()

    def show(self, step: str, done: int, total: int) -> None:
        if done == total or time.monotonic() >= self._shown_at_s + _PROGRESS_EVERY_S:
            self._shown_at_s = time.monotonic()
            print(f"{step}: {done:,} of {total:,} rows", file=sys.stderr, flush=True)
