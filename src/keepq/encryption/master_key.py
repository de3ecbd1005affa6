"""The master key, and the root keys that it wraps, from which every other key hangs.

The master key wraps one document, so rotating it is one write, which nodes that are running need
not understand. It takes two starts:

1. The file lists the new key and then the old. The root keys are wrapped under the new one.
2. The file has only the new key, which by now every node knows. A root key is added for all that
   is written from then on, so that the old key and an old backup do not open it.
"""

import asyncio
import base64
import hmac
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from keepq.base.address import Address
from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.store.catalog import Catalog, Entry, retried
from keepq.store.sqlite.files import FILE_NAME as DATABASE_NAME
from keepq.store.sqlite.files import sync_directory

FILE_NAME = "master.key"
"""In the data directory, unless --master-key-file names another."""
KEY_BYTES = 32

_FILE_BYTES_MAX = 4096
_FILE_CHECK_S = 2
_FORMAT = "A key is 32 random bytes as base64, as `openssl rand -base64 32` writes it."

SALT_BYTES = 16
VERSION_BYTES = 4

_ADDRESS = Address("", "", "root")
_ROOT_CONTEXT = "root keys"
_ONLY_NONCE = bytes(12)
"""Each wrapping has a key of its own, derived from a random salt."""
_IN_DOUBT = (
    "The database was rewound to a state that this node's master key does not open. Restart the"
    " node with the master key file of that time."
)

logger = logging.getLogger(__name__)


class Unreadable(Exception):
    """The bytes were not made by this store's keys for this use, or have changed since."""


class RootKeys(Struct, frozen=True):
    """The catalog's document."""

    wrapped: bytes
    """All of them, oldest first."""
    renewal_due: bool = False
    renewed_at_ms: int = 0
    """When the newest replaced the one before it."""


def derived_cipher(key: bytes, salt: bytes) -> AESGCM:
    return AESGCM(hmac.digest(key, salt, "sha256"))


class MasterKey:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.document_id = 0
        self._documents = catalog.collection("root-key", RootKeys)
        self._masters: list[bytes] = []
        self._roots: list[bytes] = []
        self._renewed_at_ms = 0
        self._outdated = False
        self._roots_in_doubt = False

    async def unlock(self, *, file: Path | None = None, data: Path | None = None) -> None:
        """Call it before any other use. Raises `StartupError`.

        Without `file` the key is in the directory `data`, and without both only in memory.
        """
        await self.catalog.refresh()
        if file is None and data is not None:
            file = data / FILE_NAME
            self._create_if_first_start(file)
        self._masters = read_keys(file) if file else [os.urandom(KEY_BYTES)]
        await self._bring_up_to_date(file)
        self._documents.watch(self._load)
        self.catalog.watch_rewinds(self._doubt_roots)

    async def unlock_to_read(self, file: Path) -> None:
        """Like `unlock`, but it never writes, as a step of a rotation would."""
        await self.catalog.refresh()
        self._masters = read_keys(file)
        entry = self._documents.get(_ADDRESS)
        if entry is not None and self._opened(entry.value) is None:
            raise StartupError(
                f"the master key in {file} is not the one that this data is encrypted with. Give"
                " the right file with --master-key-file: after a rotation, the key of that time."
            )
        self._documents.watch(self._load)

    @contextmanager
    def guarding(self, data: Path) -> Iterator[None]:
        """Put the key's file back if it goes, since memory may then hold the only copy."""
        loop, file = asyncio.get_running_loop(), data / FILE_NAME
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            timer = loop.call_later(_FILE_CHECK_S, check)
            self._put_back(file)

        timer = loop.call_later(_FILE_CHECK_S, check)
        try:
            yield
        finally:
            timer.cancel()
            self._put_back(file)

    @property
    def newest_version(self) -> int:
        return len(self._roots) - 1

    def root(self, version: int) -> bytes:
        if self._roots_in_doubt:
            raise ServiceUnavailable(_IN_DOUBT)
        if version < len(self._roots):
            return self._roots[version]
        if self._outdated:
            raise ServiceUnavailable(
                "The master key was rotated. Restart this node with the new master key file."
            )
        raise Unreadable

    def wrap(self, secret: bytes, context: str) -> bytes:
        """Encrypt and authenticate a small secret. `context` names its use, and is not stored."""
        version = self.newest_version
        return version.to_bytes(VERSION_BYTES) + _wrap(self.root(version), secret, context)

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        """Raises `Unreadable`. It works on every node, and after every rotation."""
        root = self.root(int.from_bytes(wrapped[:VERSION_BYTES]))
        return _unwrap(root, wrapped[VERSION_BYTES:], context)

    def could_be_made_since(self, wrapped: bytes, moment_ms: int) -> bool:
        """False if its root key had been replaced by then."""
        oldest_in_use = self.newest_version - (1 if self._renewed_at_ms > moment_ms else 0)
        return int.from_bytes(wrapped[:VERSION_BYTES]) >= oldest_in_use

    def _create_if_first_start(self, file: Path) -> None:
        if os.path.lexists(file):
            return
        if self._documents.get(_ADDRESS) is not None:
            raise StartupError(
                f"the data is encrypted, and its master key file {file} is missing."
                " Put the file back, or name it with --master-key-file."
            )
        _create_file(file, [os.urandom(KEY_BYTES)])

    def _put_back(self, file: Path) -> None:
        # The store itself reports a directory that has gone.
        if os.path.lexists(file) or not file.with_name(DATABASE_NAME).exists():
            return
        try:
            _create_file(file, self._masters)
        except StartupError as error:
            logger.error("The master key's file has gone, and the server %s", error)
        else:
            logger.warning(
                "%s had gone, and the data cannot be read without it, so it was written again."
                " To keep it elsewhere, stop the server, move it and give --master-key-file",
                file,
            )

    @retried
    async def _bring_up_to_date(self, file: Path | None) -> None:
        """Of nodes that start together one writes, and the others try their keys on that."""
        entry = self._documents.get(_ADDRESS)
        if entry is None:
            return await self._write(file, os.urandom(KEY_BYTES))
        opened = self._opened(entry.value)
        if opened is None:
            raise StartupError(
                f"the master key in {file} is not the one that this data is encrypted with."
                " Give the right file with --master-key-file."
                if file
                else "the data is encrypted. Name its master key file with --master-key-file."
            )
        master, roots = opened
        if master != self._masters[0]:
            await self._write(file, roots, renewal_due=True)
            logger.warning(
                "The master key is now the first in %s. Once every node has started with that"
                " file, remove the other keys from it and restart again",
                file,
            )
        elif entry.value.renewal_due and len(self._masters) == 1:
            now_ms = time.time_ns() // 1_000_000
            await self._write(file, roots + os.urandom(KEY_BYTES), renewed_at_ms=now_ms)
            logger.info("The rotation of the master key is complete")
        return None

    async def _write(
        self, file: Path | None, roots: bytes, *, renewal_due: bool = False, renewed_at_ms: int = 0
    ) -> None:
        if file is not None:
            _sync_file(file)
        wrapped = _wrap(self._masters[0], roots, _ROOT_CONTEXT)
        document = RootKeys(wrapped, renewal_due, renewed_at_ms)
        await self.catalog.write(self._documents.put(_ADDRESS, document))

    def _opened(self, document: RootKeys) -> tuple[bytes, bytes] | None:
        """The master key that fits, and the root keys."""
        for master in self._masters:
            try:
                return master, _unwrap(master, document.wrapped, _ROOT_CONTEXT)
            except Unreadable:
                continue
        return None

    def _load(self, before: Entry[RootKeys] | None, after: Entry[RootKeys] | None) -> None:
        if after is None:
            return
        self.document_id = after.id
        if opened := self._opened(after.value):
            roots = opened[1]
            self._renewed_at_ms = after.value.renewed_at_ms
            self._roots = [roots[at : at + KEY_BYTES] for at in range(0, len(roots), KEY_BYTES)]
        else:
            logger.warning("Another node rotated the master key. Restart this one with the new key")
        self._outdated = opened is None
        self._roots_in_doubt &= self._outdated

    def _doubt_roots(self) -> None:
        """What is encrypted with a root key that the database has lost could never be read."""
        self._roots_in_doubt = self._outdated or self._documents.get(_ADDRESS) is None
        if self._roots_in_doubt:
            logger.error(_IN_DOUBT)


def _wrap(key: bytes, secret: bytes, context: str) -> bytes:
    salt = os.urandom(SALT_BYTES)
    cipher = derived_cipher(key, b"wrap" + salt)
    return salt + cipher.encrypt(_ONLY_NONCE, secret, context.encode())


def _unwrap(key: bytes, wrapped: bytes, context: str) -> bytes:
    cipher = derived_cipher(key, b"wrap" + wrapped[:SALT_BYTES])
    try:
        return cipher.decrypt(_ONLY_NONCE, wrapped[SALT_BYTES:], context.encode())
    except InvalidTag:
        raise Unreadable from None


def read_keys(path: Path) -> list[bytes]:
    """One key a line, the current one first. No refusal quotes what the file holds."""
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


def _create_file(path: Path, keys: Sequence[bytes]) -> None:
    """The file appears whole or not at all. The caller holds the data directory's lock."""
    unfinished = path.with_name(path.name + ".new")
    try:
        unfinished.unlink(missing_ok=True)
        with open(unfinished, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(base64.b64encode(key) + b"\n" for key in keys)
            file.flush()
            os.fsync(file.fileno())
        unfinished.rename(path)
        sync_directory(path.parent)
    except OSError as error:
        raise StartupError(f"cannot write the master key file {path} ({error.strerror}).") from None


def _sync_file(path: Path) -> None:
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
