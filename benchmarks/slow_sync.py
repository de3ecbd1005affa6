"""A patch for `torture.launch`: SQLite's syncs take as long as those of a network disk."""

import time

import apsw

SYNC_S = 0.005


class _SlowFile(apsw.VFSFile):
    def xSync(self, flags: int) -> None:
        done = time.perf_counter() + SYNC_S
        super().xSync(flags)
        time.sleep(max(0, done - time.perf_counter()))


class _SlowDisk(apsw.VFS):
    def xOpen(self, name: str | apsw.URIFilename | None, flags: list[int]) -> _SlowFile:
        return _SlowFile(self.base, name, flags)


def install() -> None:
    global _disk  # SQLite forgets a disk once Python has collected it.
    base = apsw.vfs_names()[0]
    _disk = _SlowDisk("slow", base, makedefault=True)
    _disk.base = base
