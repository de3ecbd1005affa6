"""Has the server do a repair piece by piece, so that Ctrl-C can tell exactly what was done."""

import signal
from collections.abc import Callable, Iterator
from typing import Any

Report = dict[str, Any]

_SUMMED = ("Scanned", "Matched", "Unreadable", "Moved", "Deleted", "Released")


class RepairRun:
    def __init__(self, call: Callable[..., Iterator[Report]], request: Report) -> None:
        self.is_exact = False
        """It stopped between two pieces, so the server did no more than was reported."""
        self._call = call
        self._request = request
        self._is_in_pieces = False
        self._is_interrupted = False

    def reports(self) -> Iterator[Report]:
        """Each has the figures of all the work so far."""
        earlier_handler = signal.signal(signal.SIGINT, self._interrupt)
        try:
            before: Report = {}
            cursor: str | None = ""
            while cursor is not None:
                report = before
                for event in self._call(body=self._request | {"Cursor": cursor}):
                    self._is_in_pieces = bool(event.pop("InPieces", False))
                    cursor = event.pop("Cursor", None)
                    report = _added(before, event) if before else event
                    yield report
                before = report
                if self._is_interrupted and cursor is not None:
                    self.is_exact = True
                    raise KeyboardInterrupt
        finally:
            signal.signal(signal.SIGINT, earlier_handler)

    def _interrupt(self, *_: object) -> None:
        """The first lets the piece under way end. A second does not wait."""
        if self._is_interrupted or not self._is_in_pieces:
            raise KeyboardInterrupt
        self._is_interrupted = True


def _added(before: Report, piece: Report) -> Report:
    report = piece | {name: before[name] + piece[name] for name in _SUMMED if name in piece}
    skipped = {each["Reason"]: each for each in before["Skipped"]}
    for each in piece["Skipped"]:
        earlier_count = skipped.get(each["Reason"], {}).get("Count", 0)
        skipped[each["Reason"]] = each | {"Count": earlier_count + each["Count"]}
    total = max(before["Total"], report["Scanned"])
    return report | {"Skipped": [*skipped.values()], "Total": total}
