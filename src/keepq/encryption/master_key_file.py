"""The file that holds the master key: one key a line, as `openssl rand -base64 32` writes it."""

import base64
import os
from contextlib import suppress
from pathlib import Path

from keepq.base.errors import StartupError
from keepq.store.sqlite.files import sync_directory

FILE_NAME = "master.key"
"""In the data directory, unless --master-key-file names another."""
KEY_BYTES = 32

_FILE_BYTES_MAX = 4096
_FORMAT = "A key is 32 random bytes as base64, as `openssl rand -base64 32` writes it."


def read_keys(path: Path) -> list[bytes]:
    """The current key first. No refusal quotes what the file holds."""
    try:
        with path.open("rb") as file:
            data = file.read(_FILE_BYTES_MAX + 1)
    except OSError as error:
        if _decoded(str(path)) is not None:
            raise StartupError("--master-key-file takes a file's path, not the key.") from None
        raise StartupError(f"cannot read the master key file {path} ({error.strerror}).") from None
    if len(data) > _FILE_BYTES_MAX:
        raise StartupError(f"{path} is too large to be a master key file. {_FORMAT}")
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise StartupError(f"the master key file {path} is not UTF-8 text. {_FORMAT}") from None
    keys = []
    for number, line in enumerate(lines, start=1):
        if key := _decoded(line.strip()):
            keys.append(key)
        elif line.strip():
            raise StartupError(f"line {number} of the master key file {path} is no key. {_FORMAT}")
    if not keys:
        raise StartupError(f"the master key file {path} is empty. {_FORMAT}")
    return list(dict.fromkeys(keys))


def create(path: Path) -> None:
    """The file appears whole or not at all. The caller holds the data directory's lock."""
    unfinished = path.with_name(path.name + ".new")
    try:
        unfinished.unlink(missing_ok=True)
        with open(unfinished, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(base64.b64encode(os.urandom(KEY_BYTES)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        unfinished.rename(path)
        sync_directory(path.parent)
    except OSError as error:
        raise StartupError(f"cannot write the master key file {path} ({error.strerror}).") from None


def sync(path: Path) -> None:
    """Before data depends on a file that may be seconds old. A read-only mount may refuse."""
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            os.fsync(file.fileno())
            sync_directory(path.parent)


def _decoded(text: str) -> bytes | None:
    try:
        key = base64.b64decode(text, validate=True)
    except ValueError:
        return None
    return key if len(key) == KEY_BYTES else None
