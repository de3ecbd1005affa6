"""The developer's terminal, which a handler that stops in pdb borrows."""

import asyncio
import logging
import os
import re
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

import click

from keepq.telemetry.logs import printable

_HELD_BLOCKS_MAX = 200
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def lines_of(printed: str) -> list[str]:
    """Harmless to a terminal."""
    text = _COLOURS.sub("", printed).rstrip("\n")
    lines = (line.expandtabs(4) for line in text.split("\n")) if text else ()
    return [line if line.isprintable() else printable(line) for line in lines]


class Terminal:
    """It writes to standard error, as the log does. Colour only repeats what the words say."""

    def __init__(self) -> None:
        self.borrower: str | None = None
        """The request id of the invocation that has the terminal."""
        self.before_pause: Callable[[], None] = lambda: None
        wants_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._has_colour = wants_colour and sys.stderr.isatty()
        self._lending = asyncio.Lock()
        self._held: deque[str] = deque()
        self._dropped_blocks = 0
        self._typed: Future[bytes] | None = None

    def styled(self, text: str, colour: str) -> str:
        return click.style(text, fg=colour) if self._has_colour else text

    def show(self, heading: str, lines: Sequence[str] = ()) -> None:
        """Only a heading is ever at the margin, so that a handler's text cannot pass for one."""
        moment, bar = (self.styled(text, "bright_black") for text in (time.strftime("%T"), "|"))
        block = f"{moment} {heading}\n" + "".join(f"  {bar} {line}\n" for line in lines)
        if self.borrower is None:
            _write(block)
        elif len(self._held) < _HELD_BLOCKS_MAX:
            self._held.append(block)
        else:
            self._dropped_blocks += 1

    def tell_paused(self, function: str, why: str) -> None:
        self.before_pause()
        self.show(self.styled(printable(f"{function} {why}. Its timeout does not run."), "yellow"))

    @asynccontextmanager
    async def lend_terminal(self, function: str, request_id: str) -> AsyncIterator[None]:
        async with self._lending:
            self.tell_paused(function, "is paused in pdb (c continues, h helps)")
            self.borrower = request_id
            try:
                yield
            finally:
                self.borrower = None
                _write("" if os.isatty(0) else "\n")  # No typed line has ended the prompt's.
                while self._held:
                    _write(self._held.popleft())
                if self._dropped_blocks:
                    self.show(f"{self._dropped_blocks:,} more reports came during the pause.")
                    self._dropped_blocks = 0

    def write(self, text: str) -> None:
        """For the borrower."""
        _write("\n".join(printable(line.expandtabs(4)) for line in text.split("\n")))

    async def read_line(self) -> str:
        # A read cannot be cancelled, so one that a process has left behind serves the next.
        if self._typed is None or self._typed.done():
            self._typed = Future()
            threading.Thread(target=_read_line, args=[self._typed], daemon=True).start()
        if line := await asyncio.shield(asyncio.wrap_future(self._typed)):
            return line.decode(errors="replace").rstrip("\r\n") + "\n"
        _write("\nThe input has ended, so the handler continues.\n")
        return "continue\n"


class LogHandler(logging.Handler):
    """Puts the server's log among the invocations, in the same form."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter())
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        heading, *lines = lines_of(self.format(record)) or [""]
        if record.levelno >= logging.WARNING:
            colour = "red" if record.levelno >= logging.ERROR else "yellow"
            heading = f"{self._terminal.styled(record.levelname, colour)} {heading}"
        self._terminal.show(heading, lines)


def _write(text: str) -> None:
    with suppress(OSError):  # The server goes on if the reader of a pipe has left.
        sys.stderr.write(text)
        sys.stderr.flush()


def _read_line(typed: Future[bytes]) -> None:
    """Without sys.stdin, whose lock a waiting thread would still hold when Python exits."""
    try:
        with open(0, "rb", buffering=0, closefd=False) as stdin:
            typed.set_result(stdin.readline())
    except OSError:
        typed.set_result(b"")
