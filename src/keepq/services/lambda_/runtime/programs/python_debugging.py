"""Under `keepq dev`: puts pdb on the server's terminal, and reports every debugger's pauses."""

from __future__ import annotations

import io
import json
import os
import sys
import threading
import time
from types import FrameType
from typing import Any

_PROGRAMS = os.path.dirname(__file__)
_LOOK_EVERY_S = 0.05
_WRITE_CHARACTERS_MAX = 16_384
_WAITS = "waits for a debugger to attach"
_PAUSED = "is paused in a debugger"
_PYDEVD_FUNCTIONS = {
    "listen": "opens a port for a debugger",
    "wait_for_client": _WAITS,
    "settrace": _WAITS,
    "do_wait_suspend": _PAUSED,
}
"""Where a thread waits in debugpy, or in pydevd, on which it and PyCharm's debugger are built."""


class Debugging(io.TextIOBase):
    """It is also the file through which pdb reaches the terminal."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        # Its warning at every start is about Python's own modules, not the handler's.
        os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
        self.context: Any = None
        """The running invocation's, whose deadline moves by the length of each pause."""
        self._to_server = os.fdopen(descriptor, "w", buffering=1, closefd=False)
        self._from_server = os.fdopen(descriptor, encoding="utf-8", closefd=False)
        self._paused_at_s: float | None = None
        self._one_prompt = threading.RLock()
        self._adapted: set[str] = set()
        # Importing the debuggers here would slow every start, and shadow the handler's modules.
        sys.addaudithook(self._notice_debugger)

    def write(self, text: str) -> int:
        for start in range(0, len(text), _WRITE_CHARACTERS_MAX):
            self._send("write", text[start : start + _WRITE_CHARACTERS_MAX])
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        self._send("read")
        return self._from_server.readline()

    def _send(self, *message: str) -> None:
        self._to_server.write(json.dumps(message) + "\n")

    def _pause(self, *message: str) -> None:
        if self._paused_at_s is None:
            self._paused_at_s = time.monotonic()
            self._send(*message)

    def _resume(self) -> None:
        if self._paused_at_s is not None:
            if self.context is not None:
                paused_ms = int((time.monotonic() - self._paused_at_s) * 1000)
                self.context._epoch_deadline_time_in_ms += paused_ms
            self._paused_at_s = None
            self._send("resume")

    def _notice_debugger(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "pdb.Pdb" and self._is_new("pdb"):
            self._adapt_pdb(sys.modules["pdb"].Pdb)
        elif event == "import" and arguments[0] in ("debugpy", "pydevd") and self._is_new("pydevd"):
            watcher: Any = threading.Thread(target=self._watch_pydevd, daemon=True)
            watcher.is_pydev_daemon_thread = True  # Or it would be paused with the others.
            watcher.start()

    def _is_new(self, debugger: str) -> bool:
        is_new = debugger not in self._adapted
        self._adapted.add(debugger)
        return is_new

    def _adapt_pdb(self, pdb_class: Any) -> None:
        interaction = pdb_class.interaction

        def on_terminal(pdb: Any, frame: FrameType | None, traceback: object) -> None:
            with self._one_prompt:
                if frame and frame.f_code.co_filename.startswith(_PROGRAMS):
                    pdb.set_continue()  # A step has left the handler.
                    self._resume()
                    return
                self._pause("take-terminal")
                pdb.stdin = pdb.stdout = self
                pdb.use_rawinput, pdb.nosigint = False, True
                try:
                    interaction(pdb, frame, traceback)
                finally:
                    # Between steps it keeps the terminal, or another process would cut in.
                    has_continued = pdb.stoplineno == -1 and pdb.returnframe is None
                    if has_continued or pdb.quitting or frame is None:
                        self._resume()

        pdb_class.interaction = on_terminal

    def _watch_pydevd(self) -> None:
        """It offers no hook for this."""
        was = None
        while True:
            why = next(filter(None, map(_why_held, sys._current_frames().values())), None)
            if why != was:
                self._resume()
                if why:
                    self._pause("pause", why)
            was = why
            time.sleep(_LOOK_EVERY_S)


def _why_held(frame: FrameType | None) -> str | None:
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_name in _PYDEVD_FUNCTIONS and module.startswith(("debugpy", "pydevd")):
            return _PYDEVD_FUNCTIONS[frame.f_code.co_name]
        frame = frame.f_back
    return None
