"""`keepq backup` and `keepq restore`."""

import asyncio
import hashlib
import json
import os
import shlex
import signal
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import click

from keepq.base.errors import StartupError
from keepq.cli.client import Client, endpoint_option
from keepq.cli.output import Progress, counted, fail, json_option, note, telling_how_far, timestamp
from keepq.telemetry.logs import printable

if TYPE_CHECKING:
    from keepq.config.settings import ServerSettings
    from keepq.store.sqlite.backups import Contents

# The server says nothing until it has made its copy.
_COPY_TIMEOUT_S = 3600
_ADVICE = (
    "The backup lacks the master key, and cannot be read without it. Keep a copy of the key apart"
    " from the backup: it is master.key in the server's data directory, or its --master-key-file.",
    "To restore it, stop the server and run `keepq restore FILE --data DIRECTORY`.",
)


@click.command
@click.argument("file", type=Path)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@endpoint_option
@json_option
def backup(file: Path, force: bool, endpoint: str | None, as_json: bool) -> None:
    """Save a consistent copy of a running server's data.

    FILE is on this machine. For PostgreSQL, use pg_dump.
    """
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


@click.command
@click.argument("file", type=Path)
@click.option("--data", metavar="DIR", help="The data directory. [default: that of serve]")
@click.option("--master-key-file", metavar="FILE", help="Its key. [default: that of serve]")
@click.option("--force", is_flag=True, help="Replace the data in DIR, which is kept in a folder.")
@click.option("--allow-damaged", is_flag=True, help="Restore it even if some messages are damaged.")
def restore(
    file: Path, data: str | None, master_key_file: str | None, force: bool, allow_damaged: bool
) -> None:
    """Verify a backup, and make it a stopped server's data.

    FILE is what `keepq backup` wrote. For PostgreSQL, use pg_restore.
    """
    from keepq.encryption.master_key import FILE_NAME as KEY_NAME
    from keepq.store.sqlite import backups

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the unfinished file is removed.
    try:
        settings = _server_settings({"data": data, "master_key_file": master_key_file})
        directory = settings.data
        key_file = settings.master_key_file or directory / KEY_NAME
        _check_paths(file, directory, key_file, named=settings.master_key_file is not None)
        with backups.locked(directory) as present:
            with (
                telling_how_far(lambda: "Nothing was changed."),
                Progress() as progress,
            ):
                progress.announce("Verifying")
                with backups.opened_backup(file) as backup:
                    damaged = asyncio.run(_damaged_messages(backup, key_file, progress))
                    progress.clear()
                    _describe(file, backup, present, damaged)
                if damaged and not allow_damaged:
                    fail(f"{file} has damaged messages. To restore the rest, add --allow-damaged.")
                if backups.holds_data(directory) and not force:
                    fail(f"{directory} holds data. Choose another --data, or add --force.")
            replaced = backups.install(file, directory)
    except StartupError as error:
        fail(str(error))
    except OSError as error:
        fail(f"cannot restore into {directory}: {error.strerror}.")
    if replaced is not None:
        _say(f"The data that was there is now in {replaced}. Delete it when you no longer need it.")
    command = ["keepq", "serve", "--data", str(directory)]
    if settings.master_key_file is not None:
        command += ["--master-key-file", str(key_file)]
    _say(f"Restored. Start the server with: {shlex.join(command)}")


def _server_settings(flags: dict[str, str | None]) -> "ServerSettings":
    """As `keepq serve` finds them, but the declarations need not work on this machine yet."""
    from keepq.config.file import errors_in, read_tables
    from keepq.config.settings import from_environment, from_flags, from_table, merge

    above_file = from_environment(os.environ), from_flags(flags)
    named = merge(*above_file).config
    path, in_file = named or Path("keepq.toml"), {}
    if named or os.path.lexists(path):
        with errors_in(path):
            in_file = from_table((read_tables(path) or {}).get("server", {}), path.parent)
    settings = merge(in_file, *above_file)
    if settings.database is not None:
        fail("the settings name a PostgreSQL database. Use pg_restore, or name a --data directory.")
    if settings.ephemeral:
        fail("the settings are those of an --ephemeral server. Name a --data directory.")
    return settings


def _check_paths(file: Path, directory: Path, key_file: Path, *, named: bool) -> None:
    from keepq.store.sqlite.files import FILE_NAME

    if not file.is_file():
        fail(f"there is no file {file}. Name the one that `keepq backup` wrote.")
    if directory.exists() and not directory.is_dir():
        fail(f"{directory} is not a directory. Give --data the one that holds {FILE_NAME}.")
    if (directory / FILE_NAME).exists() and file.samefile(directory / FILE_NAME):
        fail(f"{file} is the database itself. Move it out of {directory}, and restore from there.")
    if not named and not key_file.exists():
        fail(
            f"a backup cannot be read without its master key, and there is no {key_file}."
            " Put a copy of the key there, or name it with --master-key-file."
        )


async def _damaged_messages(backup: "Contents", key_file: Path, progress: Progress) -> int:
    """Decrypts every message. Raises `StartupError` for the wrong key or a damaged catalog."""
    from keepq.base.clock import Clock
    from keepq.base.errors import KmsDisabled
    from keepq.encryption.keyring import Keyring
    from keepq.encryption.master_key import MasterKey
    from keepq.encryption.vault import Vault
    from keepq.services.sqs.payloads import Payloads
    from keepq.store.catalog import Catalog
    from keepq.store.protocol import Store
    from keepq.store.records import DamagedDocument

    catalog, clock = Catalog(cast(Store, backup)), Clock()  # It is only read.
    master_key = MasterKey(catalog)
    try:
        await master_key.unlock_to_read(key_file)
        payloads = Payloads(Vault(master_key, Keyring(catalog, master_key, clock), clock))
    except DamagedDocument as error:
        raise StartupError(f"the backup is damaged. {error.message}") from None
    damaged, total = 0, backup.message_count()
    for done, (message_id, payload) in enumerate(backup.payloads()):
        progress.show("Verifying messages", done, total)
        with suppress(KmsDisabled):
            damaged += not await payloads.is_intact(message_id, payload)
    return damaged


def _describe(file: Path, backup: "Contents", present: "Contents | None", damaged: int) -> None:
    written_at_ms = backup.written_at_ms()
    moment = "the backup" if written_at_ms is None else timestamp(written_at_ms)
    _say(
        f"Verified {file} and its master key. It holds"
        f" {counted(len(backup.names('queue')), 'queue')} and"
        f" {counted(backup.message_count(), 'message')}, as of {moment}."
    )
    if damaged:
        _say(f"Damaged, and never delivered: {counted(damaged, 'message')}.")
    _say("Messages that were deleted or purged since then come back, and are delivered again.")
    _say("Messages that were sent since then are not in it. Settings and policies go back too.")
    if not backup.names("access-mode"):
        _say("It has no access keys, so it asks for none unless the server is given an admin key.")
    elif not (key_ids := backup.names("access-key")):
        _say("It has no stored access keys, so none that was revoked comes back.")
    else:
        _say("These access keys work again, even if they were revoked since then:")
        revoked = _revoked(key_ids, present)
        for key_id in key_ids:
            _say(f"  {key_id}{' (revoked in the present data)' if key_id in revoked else ''}")
        _say("End those that should not with `keepq access-key revoke`.")


def _revoked(key_ids: list[str], present: "Contents | None") -> set[str]:
    import apsw

    if present is not None:
        with suppress(apsw.Error, UnicodeDecodeError):  # It may be why they restore.
            return set(key_ids) - set(present.names("access-key"))
    return set()


def _say(line: str) -> None:
    print(printable(line), flush=True)
