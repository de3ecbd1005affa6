"""What commands print: tables for people, JSON Lines for scripts, and one line on failure."""

import json
import sys
import time
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NoReturn

import typer

from keepq.telemetry.logs import printable

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]

Row = Mapping[str, Any]


def fail(message: str) -> NoReturn:
    sys.exit(f"keepq: {printable(message)}")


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
