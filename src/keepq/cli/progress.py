"""A line on the terminal that follows long work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from keepq.cli.output import note

_REDRAW_EVERY_S = 0.1
_INTERRUPTED_STATUS = 130


class Progress:
    """Silent unless standard error is a terminal. The line is gone when the block ends."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._drawn_at_s = 0.0
        self._length = 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, text: str, done: int = 0, total: int | None = None) -> None:
        if not self._on_terminal or time.monotonic() < self._drawn_at_s + _REDRAW_EVERY_S:
            return
        self._drawn_at_s = time.monotonic()
        if total:
            text += f" ({min(done / total, 1):.0%})"
        print("\r" + text.ljust(self._length), end="", file=sys.stderr, flush=True)
        self._length = len(text)

    def announce(self, text: str) -> None:
        """For a step that has no progress to show."""
        self._drawn_at_s = 0.0
        self.show(text)

    def make_way(self) -> None:
        """Before printing to standard output."""
        if sys.stdout.isatty():
            self.clear()

    def clear(self) -> None:
        if self._length:
            print("\r" + " " * self._length, end="\r", file=sys.stderr, flush=True)
            self._length = 0


@contextmanager
def telling_how_far(how_far: Callable[[], str]) -> Iterator[None]:
    """Add what was done to the line of a failure, or of Ctrl-C."""
    try:
        yield
    except SystemExit as failure:
        sys.exit(f"{failure.code} {how_far()}".rstrip())
    except KeyboardInterrupt:
        note(f"keepq: interrupted. {how_far()}".rstrip())
        sys.exit(_INTERRUPTED_STATUS)
