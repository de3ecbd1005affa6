"""A process with a group of its own, whose members end together.

It does without asyncio's subprocesses, which report an exit only once every descendant has
closed the output, and which differ between event loops.
"""

import asyncio
import ctypes
import marshal
import os
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

from keepq.services.lambda_.runtime.launch import PROGRAMS, Launch
from keepq.services.lambda_.runtime.memory import Peak, peak_of

CONFINE = [sys.executable, "-I", "-S", str(PROGRAMS / "confine.py")]
_READ_BYTES = 256 * 1024  # More than a pipe holds, so one read empties it.
_TRICKLE_BYTES_MAX = 4096
_TRICKLE_PAUSE_S = 0.01
_MEMORY_READING_AGE_S_MAX = 0.05
_MFD_CLOEXEC = 1


class Reaper:
    """The server's side of programs/reaper.py, which removes what a killed server leaves behind.

    Its process starts when first needed, and again if somebody has killed it.
    """

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._folder_name = f"keepq-code-{uuid.uuid4().hex[:20]}"
        self._process: subprocess.Popen[bytes] | None = None

    def ensure_running(self) -> None:
        if self._process is not None and self._process.poll() is None:
            return
        self._close_pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", PROGRAMS / "reaper.py", self._folder()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd=os.sep,
            env={},
            start_new_session=True,
        )
        for group in self._groups:
            self._tell(f"+{group}\n")

    def scratch_folder(self) -> Path:
        """A private folder that goes when the server does."""
        self.ensure_running()
        folder = self._folder()
        folder.mkdir(mode=0o700, exist_ok=True)
        # Others can read the name in the process list, and could have made the folder first.
        if folder.lstat().st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user")
        return folder

    def watch(self, group: int) -> None:
        self._groups.add(group)
        self._tell(f"+{group}\n")

    def forget(self, group: int) -> None:
        self._groups.discard(group)
        self._tell(f"-{group}\n")

    async def stop(self) -> None:
        if self._process is not None:
            # A forked copy of this process may hold the pipe open, so the end is also spelled out.
            self._tell("\n")
            self._close_pipe()
            await asyncio.to_thread(self._process.wait)

    def _folder(self) -> Path:
        """Outside /tmp if possible, or the code would be in the way in each handler's own /tmp."""
        if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
            return Path("/var/tmp", self._folder_name).resolve()
        return Path(tempfile.gettempdir(), self._folder_name).resolve()

    def _tell(self, line: str) -> None:
        if self._process and self._process.stdin and not self._process.stdin.closed:
            with suppress(BrokenPipeError):
                self._process.stdin.write(line.encode())

    def _close_pipe(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()


class ProcessGroup:
    def __init__(
        self,
        launch: Launch,
        reaper: Reaper,
        *,
        on_output: Callable[[bytes], None],
        on_exit: Callable[[int], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._reaper = reaper
        self._on_output = on_output
        self._on_exit = on_exit
        self._killed = False
        self._peak, self._memory_read_at = Peak(), float("-inf")
        reaper.ensure_running()
        self._receipts: FileIO | None = None
        self._has_receipt = False
        self._start_errors: FileIO | None = None
        self.start_error: OSError | None = None
        """Once it has ended, what kept it from becoming its command."""
        self._process = (
            self._spawn_with_receipts(launch) if launch.gives_receipts else self._spawn(launch)
        )
        self.id = self._process.pid
        reaper.watch(self._process.pid)
        assert self._process.stdout is not None
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._watch_output()
        threading.Thread(target=self._wait, name="keepq-handler", daemon=True).start()

    def read_output(self) -> int:
        """Returns how many bytes there were."""
        if self._pipe.closed:
            return 0
        printed = self._pipe.read(_READ_BYTES)  # None if there is nothing yet.
        if printed:
            self._on_output(printed)
        elif printed is not None:
            self._close_pipe()
        return len(printed or b"")

    def peak_memory(self, *, exact: bool) -> Peak:
        """Of the group's first process. Unless `exact`, a recent reading will do."""
        is_stale = self._loop.time() > self._memory_read_at + _MEMORY_READING_AGE_S_MAX
        if (exact or is_stale) and not self._killed:
            self._memory_read_at = self._loop.time()
            self._peak = peak_of(self.id) or self._peak
        return self._peak

    def _watch_output(self) -> None:
        if not self._pipe.closed:
            self._loop.add_reader(self._pipe.fileno(), self._read_or_pause)

    def _read_or_pause(self) -> None:
        """Waking for each line would cost more than the line, so they gather in the pipe."""
        if self.read_output() <= _TRICKLE_BYTES_MAX and not self._pipe.closed:
            self._loop.remove_reader(self._pipe.fileno())
            self._loop.call_later(_TRICKLE_PAUSE_S, self._watch_output)

    def take_receipt(self) -> bool | None:
        """Whether the handler was called since this was last asked. None if there is no telling."""
        if self._receipts is None:
            return None
        self._read_receipts()
        had_receipt, self._has_receipt = self._has_receipt, False
        return had_receipt

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            # For a group that holds only zombies, macOS gives the second error.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._reaper.forget(self._process.pid)

    def _spawn_with_receipts(self, launch: Launch) -> subprocess.Popen[bytes]:
        ours, theirs = os.pipe()
        try:
            process = self._spawn(launch, theirs)
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        os.set_blocking(ours, False)
        self._receipts = FileIO(ours)
        return process

    def _spawn(self, launch: Launch, *pipes: int) -> subprocess.Popen[bytes]:
        arguments, kept = [*launch.arguments, *map(str, pipes)], (*pipes, *launch.inherited)
        if launch.confinement is None:
            return _popen(arguments, launch.directory, launch.environment, kept)
        command = {
            "arguments": arguments,
            "directory": str(launch.directory),
            "environment": launch.environment,
        }
        with ExitStack() as ours, _file_in_memory() as settings:
            settings.write(marshal.dumps(launch.confinement | command))
            settings.seek(0)
            reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            self._start_errors = ours.enter_context(FileIO(reading))
            with FileIO(writing, "w"):
                passed = (settings.fileno(), writing)
                arguments = [*CONFINE, *map(str, passed)]
                process = _popen(arguments, Path(os.sep), confines_variables(), kept + passed)
            ours.pop_all()
        return process

    def _read_start_error(self, errors: FileIO) -> None:
        with errors:
            if report := errors.read(_READ_BYTES):
                number, text, path = marshal.loads(report)
                unconfined = OSError(f"The handler's process could not be confined: {text}")
                self.start_error = OSError(number, text, path) if path else unconfined

    def _read_receipts(self) -> None:
        if self._receipts and not self._receipts.closed and self._receipts.read(16):
            self._has_receipt = True

    def _wait(self) -> None:
        status = self._process.wait()
        with suppress(RuntimeError):  # The event loop has closed.
            self._loop.call_soon_threadsafe(self._exited, status)

    def _exited(self, status: int) -> None:
        self.kill()
        self.read_output()
        self._close_pipe()
        if self._receipts is not None:
            self._read_receipts()
            self._receipts.close()
        if self._start_errors is not None:
            self._read_start_error(self._start_errors)
        self._on_exit(status)

    def _close_pipe(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._pipe.fileno())
            self._pipe.close()


def confines_variables() -> dict[str, str]:
    """All that the server's interpreter may need to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


def _file_in_memory() -> FileIO:
    """Pythons that are built for an old glibc, as conda's are, lack `os.memfd_create`."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"settings", _MFD_CLOEXEC)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return FileIO(descriptor, "r+")


def _popen(
    arguments: list[str], directory: Path, environment: dict[str, str], kept: tuple[int, ...]
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        arguments,
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pass_fds=kept,
        start_new_session=True,
    )
