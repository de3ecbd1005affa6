"""Checks and unpacks uploaded code. Both take a while, so call them in a thread."""

import io
import os
import shutil
import stat
import struct
import zlib
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

UNZIPPED_BYTES_MAX = 262_144_000
_PATHS_MAX = 250_000
_PATH_BYTES_MAX = 900  # With the folder that it is unpacked in, macOS allows 1,024.
_NAME_BYTES_MAX = 255
_LINK_HOPS_MAX = 8
_CHUNK_BYTES = 1024 * 1024
_BROKEN = "Could not unzip uploaded file. Please check your file, then try to upload again."
_TOO_LARGE = f"Unzipped size must be smaller than {UNZIPPED_BYTES_MAX} bytes"

_Folder = dict[str, "_Folder | str | None"]
"""Under each name is a folder, the target of a link, or None for a file."""


class _TooLarge(ValueError):
    pass


def check_zip(data: bytes) -> None:
    """Raise ValueError, with Lambda's text, unless the zip is safe to unpack."""
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            _check_contents(archive, len(data))
            _check_paths(archive)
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


def unpack(data: bytes, folder: Path) -> None:
    """Make the folder, whose parent must exist, and fill it."""
    check_zip(data)
    folder.mkdir()
    folder = folder.resolve()
    with ZipFile(io.BytesIO(data)) as archive:
        links = []
        for entry in archive.infolist():
            path = folder.joinpath(*_parts(entry.filename))
            (path if entry.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
            if _is_link(entry):
                links.append((path, _link_target(archive, entry)))
            elif not entry.is_dir():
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


def _check_paths(archive: ZipFile) -> None:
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
    for parts in links:
        _follow(root, parts)


def _follow(root: _Folder, parts: list[str]) -> None:
    """Resolve a path as the system would, and refuse it if it ever leaves the root."""
    trail = [root]
    ahead = parts[::-1]
    hops = 0
    while ahead:
        name = ahead.pop()
        found = trail[-1].get(name)
        if name == "..":
            trail.pop()
        elif isinstance(found, str):
            hops += 1
            ahead += reversed(_parts(found))
        else:
            trail.append(found or {})
        if not trail or hops > _LINK_HOPS_MAX:
            raise BadZipFile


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
