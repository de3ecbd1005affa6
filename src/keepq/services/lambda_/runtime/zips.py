"""Checks uploaded zips, and keeps each unpacked while handler processes run from it.

Checking and unpacking take a while, so call those functions in a thread.
"""

import asyncio
import io
import logging
import os
import shutil
import stat
import struct
import uuid
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from keepq.base.clock import Clock, Timer
from keepq.services.lambda_.runtime.process import Reaper
from keepq.telemetry.logs import printable

UNZIPPED_BYTES_MAX = 262_144_000
_UNUSED_KEPT_MS = 60_000  # So a function that keeps crashing is not unpacked every time.
_PATHS_MAX = 250_000
_PATH_BYTES_MAX = 900  # With the folder that it is unpacked in, macOS allows 1,024.
_NAME_BYTES_MAX = 255
_LINK_HOPS_MAX = 8
_LINKS_NAMED_MAX = 5
_CHUNK_BYTES = 1024 * 1024
_BROKEN = "Could not unzip uploaded file. Please check your file, then try to upload again."
_TOO_LARGE = f"Unzipped size must be smaller than {UNZIPPED_BYTES_MAX} bytes"

_Folder = dict[str, "_Folder | str | None"]
"""Under each name is a folder, the target of a link, or None for a file."""

logger = logging.getLogger(__name__)


class _TooLarge(ValueError):
    pass


def check_zip(data: bytes) -> set[tuple[str, ...]]:
    """Raise ValueError, with Lambda's text, unless the zip is safe to unpack.

    Returns the paths of the links that point outside it.
    """
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            _check_contents(archive, len(data))
            return _check_paths(archive)
    except _TooLarge:
        raise ValueError(_TOO_LARGE) from None
    except (
        BadZipFile,
        ValueError,
        RuntimeError,
        EOFError,
        OverflowError,
        struct.error,
        zlib.error,
    ):
        raise ValueError(_BROKEN) from None


def unpack(data: bytes, folder: Path) -> list[str]:
    """Make the folder, whose parent must exist, and fill it. Returns the paths of its files."""
    outside = check_zip(data)
    folder.mkdir()
    folder = folder.resolve()
    with ZipFile(io.BytesIO(data)) as archive:
        links, files = [], []
        for entry in archive.infolist():
            parts = _parts(entry.filename)
            path = folder.joinpath(*parts)
            (path if entry.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
            if _is_link(entry):
                if tuple(parts) not in outside:
                    links.append((path, _link_target(archive, entry)))
            elif not entry.is_dir():
                files.append(str(path))
                with archive.open(entry) as source, path.open("wb") as target:
                    shutil.copyfileobj(source, target, _CHUNK_BYTES)
                # A zip made on Windows has no modes, and its `bootstrap` must still run.
                path.chmod((entry.external_attr >> 16 & 0o777 or 0o755) | 0o600)
    # Links come last, so nothing is written through one. They are checked again because a
    # file system that ignores case may resolve them otherwise than `check_zip` did.
    for path, link_target in links:
        path.symlink_to(link_target)
    if not all(Path(os.path.realpath(path)).is_relative_to(folder) for path, _ in links):
        raise ValueError(_BROKEN)
    return files


def log_links_left_out(function: str, links: set[tuple[str, ...]]) -> None:
    if links:
        named = [printable("/".join(parts)) for parts in sorted(links)[:_LINKS_NAMED_MAX]]
        more = f" and {len(links) - len(named)} more" if len(links) > len(named) else ""
        logger.warning(
            "The zip of %s has links that point outside it, which are left out: %s%s",
            function,
            ", ".join(named),
            more,
        )


def _check_contents(archive: ZipFile, zip_bytes: int) -> None:
    """zipfile reads no more than an entry claims, and one that holds more fails its checksum."""
    entries = archive.infolist()
    if sum(entry.file_size for entry in entries) >= UNZIPPED_BYTES_MAX:
        raise _TooLarge
    entries_overlap = sum(entry.compress_size for entry in entries) > zip_bytes
    if entries_overlap or not 0 < len(entries) <= _PATHS_MAX:
        raise BadZipFile
    for entry in entries:
        # zipfile inflates the other methods without a bound on memory.
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BadZipFile
        with archive.open(entry) as content:
            while content.read(_CHUNK_BYTES):
                pass


def _check_paths(archive: ZipFile) -> set[tuple[str, ...]]:
    root: _Folder = {}
    links = []
    folder_count = 0
    for entry in archive.infolist():
        parts = _parts(entry.filename)
        if ".." in parts or not (parts or entry.is_dir()):
            raise BadZipFile
        folder = root
        for name in parts if entry.is_dir() else parts[:-1]:
            folder_count += name not in folder
            inner = folder.setdefault(name, {})
            if not isinstance(inner, dict) or folder_count > _PATHS_MAX:
                raise BadZipFile
            folder = inner
        if _is_link(entry):
            if parts[-1] in folder or not 0 < entry.file_size <= _PATH_BYTES_MAX:
                raise BadZipFile
            folder[parts[-1]] = _link_target(archive, entry)
            links.append(parts)
        elif not entry.is_dir() and folder.setdefault(parts[-1], None) is not None:
            raise BadZipFile
    return {tuple(parts) for parts in links if _leaves(root, parts)}


def _leaves(root: _Folder, parts: list[str]) -> bool:
    """Resolve a path as the system would, and say whether it ever leaves the root."""
    trail = [root]
    ahead = parts[::-1]
    hops = 0
    while ahead:
        name = ahead.pop()
        found = trail[-1].get(name)
        if name == "..":
            trail.pop()
        elif isinstance(found, str):
            if found.startswith("/"):
                return True
            hops += 1
            ahead += reversed(_parts(found))
        else:
            trail.append(found or {})
        if not trail:
            return True
        if hops > _LINK_HOPS_MAX:
            raise BadZipFile
    return False


def _parts(path: str) -> list[str]:
    # Some Windows programs write backslashes between the names.
    path = path.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    too_long = len(path.encode()) > _PATH_BYTES_MAX or any(
        len(part.encode()) > _NAME_BYTES_MAX for part in parts
    )
    if too_long or not path or path.startswith("/") or "\0" in path:
        raise BadZipFile
    return parts


def _is_link(entry: ZipInfo) -> bool:
    return stat.S_ISLNK(entry.external_attr >> 16) and not entry.is_dir()


def _link_target(archive: ZipFile, entry: ZipInfo) -> str:
    with archive.open(entry) as content:
        return content.read(_PATH_BYTES_MAX).decode().replace("\\", "/")


@dataclass
class _Unpacked:
    folder: Path
    unpacking: asyncio.Task[list[str]]
    checking: asyncio.Task[bool] | None = None
    users: int = 0
    expiry: Timer | None = None


class Uploads:
    def __init__(
        self, clock: Clock, reaper: Reaper, read_zip: Callable[[str], Awaitable[bytes]]
    ) -> None:
        self._clock = clock
        self._reaper = reaper
        self._read_zip = read_zip
        self._unpacked: dict[str, _Unpacked] = {}
        self._fetching: set[Path] = set()
        self._removals: set[asyncio.Task[None]] = set()

    async def folder(self, sha256: str, *, until: asyncio.Future[None]) -> Path:
        """The zip's folder, which stays at least until the future is done."""
        await self.discard_if_damaged(sha256)
        code = self._unpacked.get(sha256)
        if code is None:
            folder = self._reaper.scratch_folder() / uuid.uuid4().hex[:12]
            code = _Unpacked(folder, asyncio.create_task(self._unpack(sha256, folder)))
            self._unpacked[sha256] = code
        if code.expiry is not None:
            code.expiry.cancel()
        code.users += 1
        until.add_done_callback(lambda _: self._release(sha256, code))
        try:
            await asyncio.shield(code.unpacking)
        except Exception:
            self._discard(sha256, code)
            raise
        return code.folder

    async def discard_if_damaged(self, sha256: str) -> Path | None:
        """Returns its folder if files are missing there. The next process unpacks it again."""
        code = self._unpacked.get(sha256)
        if code is None or not code.unpacking.done() or code.unpacking.exception():
            return None
        if code.checking is None or code.checking.done():
            files = code.unpacking.result()
            code.checking = asyncio.create_task(asyncio.to_thread(_all_exist, files))
        if await asyncio.shield(code.checking):
            return None
        if self._unpacked.get(sha256) is code:
            logger.warning("Files have gone from %s, so the zip is unpacked again", code.folder)
            self._discard(sha256, code)
        return code.folder

    def awaits_store(self, sha256: str) -> bool:
        code = self._unpacked.get(sha256)
        return code is not None and code.folder in self._fetching

    async def stop(self) -> None:
        for sha256, code in list(self._unpacked.items()):
            self._discard(sha256, code)
        await asyncio.gather(*self._removals)

    async def _unpack(self, sha256: str, folder: Path) -> list[str]:
        self._fetching.add(folder)
        try:
            data = await self._read_zip(sha256)
        finally:
            self._fetching.remove(folder)
        return await asyncio.to_thread(unpack, data, folder)

    def _release(self, sha256: str, code: _Unpacked) -> None:
        code.users -= 1
        if not code.users and self._unpacked.get(sha256) is code:
            code.expiry = self._clock.call_later(
                _UNUSED_KEPT_MS, lambda: self._discard(sha256, code)
            )

    def _discard(self, sha256: str, code: _Unpacked) -> None:
        if self._unpacked.get(sha256) is not code:
            return
        del self._unpacked[sha256]
        if code.expiry is not None:
            code.expiry.cancel()
        removal = asyncio.create_task(_remove(code))
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)


def _all_exist(files: list[str]) -> bool:
    return all(os.access(file, os.F_OK) for file in files)


async def _remove(code: _Unpacked) -> None:
    await asyncio.gather(code.unpacking, return_exceptions=True)
    await asyncio.to_thread(shutil.rmtree, code.folder, ignore_errors=True)
