"""The server's side of programs/reaper.py, which removes what a killed server leaves behind."""

import asyncio
import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from keepq.services.lambda_.runtime.launch import PROGRAMS


class Reaper:
    """Its process starts when first needed, and again if somebody has killed it."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._folder_name = f"keepq-code-{uuid.uuid4().hex}"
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
        return Path(tempfile.gettempdir(), self._folder_name)

    def _tell(self, line: str) -> None:
        if self._process and self._process.stdin and not self._process.stdin.closed:
            with suppress(BrokenPipeError):
                self._process.stdin.write(line.encode())

    def _close_pipe(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
