"""`keepq backup`."""

import hashlib
import json
import os
import signal
import tempfile
from contextlib import closing
from pathlib import Path
from typing import IO, Annotated

import typer

from keepq.cli.client import Client, EndpointOption
from keepq.cli.output import JsonOption, fail, note
from keepq.cli.progress import Progress, telling_how_far

# The server says nothing until it has made its copy.
_COPY_TIMEOUT_S = 3600
_ADVICE = (
    "The backup lacks the master key, and cannot be read without it. Keep a copy of the key apart"
    " from the backup: it is master.key in the server's data directory, or its --master-key-file.",
    "To restore it, stop the server and run `keepq restore FILE --data DIRECTORY`.",
)


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="On this machine.", readable=False)],
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save a consistent copy of a running server's data. For PostgreSQL, use pg_dump."""
    from keepq.store.sqlite.files import sync_directory

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the unfinished file is removed.
    client = Client(endpoint, timeout_s=_COPY_TIMEOUT_S)
    try:
        _require_free(file, force)
        with (
            telling_how_far(lambda: "No backup was written."),
            tempfile.TemporaryDirectory(prefix=".keepq-backup-", dir=file.parent) as scratch,
            Progress() as progress,
        ):
            unfinished = Path(scratch) / "unfinished"
            unfinished.touch(mode=0o600)
            with unfinished.open("wb") as copy:
                size_bytes, sha256 = _download(client, copy, progress)
            progress.announce("Verifying")
            _verify(unfinished)
            _require_free(file, force)
            unfinished.replace(file)
        sync_directory(file.parent)
    except OSError as error:
        fail(f"cannot write {file}: {error.strerror}.")
    if as_json:
        print(json.dumps({"File": str(file), "Bytes": size_bytes, "Sha256": sha256}))
    for line in (f"Wrote and verified {file} ({_megabytes(size_bytes)}).", *_ADVICE):
        note(line)


def _require_free(file: Path, force: bool) -> None:
    if file.exists() and not file.is_file():
        fail(f"{file} is a directory or a device. Name a file.")
    if os.path.lexists(file) and not force:
        fail(f"{file} exists. Choose another name, or add --force to replace it.")


def _download(client: Client, copy: IO[bytes], progress: Progress) -> tuple[int, str]:
    progress.announce("The server is making its copy")
    digest = hashlib.sha256()
    with client.download("POST", "backup") as response:
        total_bytes = int(response.getheader("x-keepq-bytes", "0"))
        for chunk in client.chunks(response):
            copy.write(chunk)
            digest.update(chunk)
            progress.show(f"Received {_megabytes(copy.tell())}", copy.tell(), total_bytes)
        if digest.hexdigest() != response.getheader("x-keepq-sha256"):
            fail("what arrived does not match the server's checksum.")
    copy.flush()
    os.fsync(copy.fileno())
    return copy.tell(), digest.hexdigest()


def _verify(path: Path) -> None:
    import apsw

    from keepq.store.sqlite.files import open_alone

    try:
        with closing(open_alone(path)) as database:
            verdict = database.execute("PRAGMA quick_check(1)").get
    except apsw.Error as error:
        verdict = error
    if verdict != "ok":
        fail(f"the server's copy is damaged: {verdict}.")


def _megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.1f} MB"
