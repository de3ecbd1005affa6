"""What commands print: tables for people, JSON Lines for scripts, progress, and failures."""

import json
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from keepq.telemetry.logs import printable

_REDRAW_EVERY_S = 0.1
INTERRUPTED_STATUS = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")

Row = Mapping[str, Any]


def fail(message: str, kind: type[SystemExit] = SystemExit) -> NoReturn:
    raise kind(f"keepq: {printable(message)}")


def note(message: str) -> None:
    """Say something to the person, apart from the output that a script reads."""
    print(printable(message), file=sys.stderr)


def print_rows(
    rows: Iterable[Row], columns: Mapping[str, str], *, as_json: bool, empty: str = ""
) -> None:
    """`columns` maps the table's headings to members of the rows. JSON has every member."""
    if as_json:
        for row in rows:
            print(json.dumps(row))
        sys.stdout.flush()
        return
    lines = [[_cell(row.get(member)) for member in columns.values()] for row in rows]
    if not lines:
        note(empty)
        return
    lines.insert(0, list(columns))
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        print("  ".join(cell + " " * (width - _width(cell)) for cell, width in cells).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, length: int) -> str:
    """Safe for a terminal, on one line, and with an ellipsis if it was cut."""
    shown = printable(text[: length + 1])
    return shown if len(shown) <= length else shown[: length - 3] + "..."


def timestamp(epoch_ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_ms // 1000))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else printable(str(value))


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)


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
        sys.exit(INTERRUPTED_STATUS)
