"""A disk under SQLite that can lose power, fail to sync and fill up.

Writes reach the real file at once, as they reach the page cache, so they outlive a killed process.
Before a block is first written, what it held at the last sync is noted in a file beside it.
`cut_power` then decides which of the unsynced blocks had reached the disk.

A failed sync behaves as on Linux: its blocks can still be read, but no later sync saves them unless
they are written again. Creating and deleting a file are taken to be durable at once.
"""

import struct
from pathlib import Path

import apsw

_BLOCK_BYTES = 4096
_SECTOR_BYTES = 512
_SUFFIX = ".unsynced"
_HEAD = struct.Struct("<qi")
_SYNC_FAILED = -1
"""Stands in a record for the block's number."""


class VolatileDisk(apsw.VFS):
    """Every database that this process opens afterwards is on it, until `unregister`."""

    def __init__(self):
        super().__init__("volatile", "", makedefault=True)

    def sync_fails(self, path):
        return False

    def is_full(self, path, growth_bytes):
        return False

    def xOpen(self, name, flags):
        return _File(self, name, flags)

    def xDelete(self, name, sync_directory):
        super().xDelete(name, False)
        Path(name + _SUFFIX).unlink(missing_ok=True)


def cut_power(directory, random=None):
    """Call it when no process has the files open. Without `random`, all that is unsynced is lost.

    With it, blocks may also have arrived in any order, and some only in part.
    """
    for notes in sorted(Path(directory).glob("*" + _SUFFIX)):
        synced, _ = _read_notes(notes)
        notes.unlink()
        path = notes.with_suffix("")
        if not path.exists():
            continue
        lost_share = random.choice([1, 1, 0.5, 0.1]) if random else 1
        with path.open("r+b") as file:
            for block, data in synced.items():
                if lost_share == 1 or random.random() < lost_share:
                    arrived_bytes = 0
                    if lost_share < 1 and random.random() < 0.3:
                        arrived_bytes = random.randrange(0, _BLOCK_BYTES, _SECTOR_BYTES)
                    file.seek(block * _BLOCK_BYTES + arrived_bytes)
                    file.write(data.ljust(_BLOCK_BYTES, b"\0")[arrived_bytes:])


def _read_notes(notes):
    """What each unsynced block last held on the disk, and the blocks that a sync would save."""
    synced, dirty = {}, set()
    records, at = notes.read_bytes() if notes.exists() else b"", 0
    while at + _HEAD.size <= len(records):
        block, size_bytes = _HEAD.unpack_from(records, at)
        at += _HEAD.size + size_bytes
        if block == _SYNC_FAILED:
            dirty.clear()
        elif at <= len(records):  # Otherwise the process died before it wrote to the block.
            synced.setdefault(block, records[at - size_bytes : at])
            dirty.add(block)
    return synced, dirty


def _record(block, data=b""):
    return _HEAD.pack(block, len(data)) + data


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("unix", name, flags)
        self._disk = disk
        self._path = Path(name.filename() if isinstance(name, apsw.URIFilename) else name)
        self._notes_path = self._path.with_name(self._path.name + _SUFFIX)
        self._synced, self._dirty = _read_notes(self._notes_path)
        self._notes = None
        self._rewrite_notes()

    def xWrite(self, data, offset):
        growth_bytes = offset + len(data) - self.xFileSize()
        if growth_bytes > 0 and self._disk.is_full(self._path, growth_bytes):
            raise apsw.FullError("database or disk is full")
        self._note(offset, offset + len(data))
        super().xWrite(data, offset)

    def xTruncate(self, size_bytes):
        if size_bytes < self.xFileSize():
            self._note(size_bytes, self.xFileSize())
        super().xTruncate(size_bytes)

    def xSync(self, flags):
        if self._disk.sync_fails(self._path):
            self._dirty.clear()
            self._notes.write(_record(_SYNC_FAILED))
            raise apsw.IOError("disk I/O error")
        for block in self._dirty:
            del self._synced[block]
        self._dirty.clear()
        if self._synced:
            self._rewrite_notes()
        else:
            self._notes.truncate(0)

    def xClose(self):
        self._notes.close()
        super().xClose()

    def _note(self, start, end):
        for block in range(start // _BLOCK_BYTES, (end - 1) // _BLOCK_BYTES + 1):
            if block not in self._dirty:
                if block not in self._synced:
                    at = block * _BLOCK_BYTES
                    size_bytes = min(_BLOCK_BYTES, self.xFileSize() - at)
                    self._synced[block] = self.xRead(size_bytes, at) if size_bytes > 0 else b""
                self._dirty.add(block)
                self._notes.write(_record(block, self._synced[block]))

    def _rewrite_notes(self):
        records = [_record(*each) for each in self._synced.items()]
        records.append(_record(_SYNC_FAILED))
        records += [_record(block, self._synced[block]) for block in self._dirty]
        unfinished = self._notes_path.with_suffix(".unfinished")
        unfinished.write_bytes(b"".join(records))
        unfinished.replace(self._notes_path)
        if self._notes is not None:
            self._notes.close()
        self._notes = self._notes_path.open("ab", buffering=0)
