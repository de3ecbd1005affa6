"""`keepq migrate`: from a data directory to PostgreSQL."""

import asyncio
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from keepq.base.errors import StartupError
from keepq.cli.output import fail
from keepq.telemetry.logs import printable

_PROGRESS_EVERY_S = 1


@click.command(context_settings={"allow_extra_args": True})
@click.option(
    "--from", "source", required=True, metavar="DIR", help="A stopped server's data directory."
)
@click.option(
    "--to", "target", required=True, metavar="URL", help="postgresql://... of an empty database."
)
@click.option(
    "--master-key-file",
    type=Path,
    metavar="FILE",
    envvar="KEEPQ_MASTER_KEY_FILE",
    help="The server's, if it is not in DIR. It encrypts what 0.1.0 stored in clear.",
)
def migrate(source: str, target: str, master_key_file: Path | None) -> None:
    """Copy a stopped server's data to PostgreSQL, and verify it.

    It is all or nothing, and the directory stays as it is.
    """
    # Neither refusal quotes its argument, which may hold a password.
    if click.get_current_context().args:
        fail("migrate takes only options, such as --from and --to. Put the URL in quotes.")
    if "://" in source or "password=" in source:
        fail("--from takes a data directory, and --to the database's URL.")

    from keepq.encryption.master_key import FILE_NAME
    from keepq.services.lambda_.encryption import encrypted_bodies
    from keepq.store.postgres.transfer import transfer
    from keepq.store.records import Document

    key_file = master_key_file or Path(source).absolute() / FILE_NAME

    async def encrypt(documents: Sequence[Document]) -> dict[int, bytes]:
        try:
            return await encrypted_bodies(documents, key_file)
        except StartupError as error:
            if master_key_file is not None:
                raise
            print(
                "keepq: functions' URLs and arguments stay in clear until the first node starts,"
                f" for want of --master-key-file: {printable(str(error))}",
                file=sys.stderr,
            )
            return {}

    try:
        messages = asyncio.run(transfer(Path(source), target, _Progress().show, encrypt))
    except StartupError as error:
        fail(str(error))
    print(f"Migrated and verified. Messages: {messages:,}.")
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
