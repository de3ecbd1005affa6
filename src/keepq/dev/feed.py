"""Shows each invocation with what it printed, and sums up those that come too fast to read."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw, Struct

from keepq.dev.terminal import Terminal, lines_of
from keepq.services.lambda_.mappings.batches import failure_in
from keepq.telemetry.invocation_records import InvocationRecord, Observer, readable
from keepq.telemetry.logs import printable

_BURST_LINES = 300
_LINES_PER_S = 10
_SUMMARY_EVERY_S = 1
_SAME_ERROR_EVERY_S = 10
_LIVE_AFTER_S = 0.3
"""Output waits this long for its invocation to end, so that the two show as one block."""
_BLOCK_LINES_MAX = 200
_BLOCK_BYTES_MAX = 64 * 1024
_REPLY_CHARACTERS_MAX = 100
_LOG_MOMENT = r"\d{4}-\d\d-\d\dT[\d:.]+Z\t[\w-]*\t"
"""With the request id. The runtimes put both on each line, and the heading has them already."""
_LOG_PREFIX = re.compile(rf"^{_LOG_MOMENT}(?:INFO\t)?|(?<=\])\t{_LOG_MOMENT}", re.MULTILINE)


class _Event(Struct, rename="pascal"):
    records: list[Raw]


class _Reply(Struct, rename="camel"):
    batch_item_failures: list[Raw]


@dataclass
class _Unshown:
    timer: asyncio.TimerHandle | None = None
    printed: bytearray = field(default_factory=bytearray)
    dropped_lines: int = 0


class Feed(Observer):
    """A record without a request id is of a process that loads ahead of any event."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._loop = asyncio.get_running_loop()
        self._unshown: defaultdict[InvocationRecord, _Unshown] = defaultdict(_Unshown)
        self._room_lines: float = _BURST_LINES
        self._room_at_s = time.monotonic()
        self._error_shown_at_s: dict[tuple[str, str], float] = {}
        self._load_errors: dict[str, str] = {}
        self._skipped: defaultdict[str, Counter[str]] = defaultdict(Counter)
        terminal.before_pause = self._show_all_output

    def forget_errors(self) -> None:
        """After a save, the same error is news."""
        self._error_shown_at_s.clear()
        self._load_errors.clear()

    def printed(self, record: InvocationRecord, printed: bytes) -> None:
        if record.request_id == self._terminal.borrower:
            self._terminal.write(readable(printed))
            return
        unshown = self._unshown[record]
        unshown.printed += printed
        unshown.dropped_lines += unshown.printed[:-_BLOCK_BYTES_MAX].count(b"\n")
        del unshown.printed[:-_BLOCK_BYTES_MAX]
        if unshown.timer is None:
            unshown.timer = self._loop.call_later(_LIVE_AFTER_S, self._show_output, record)

    def ended(self, record: InvocationRecord) -> None:
        name, unshown = record.function.name, self._take(record)
        failure = failure_in(record.reply) if record.status == "failed" else None
        if failure and record.never_ran:
            # Waiting messages try again and again, and nothing changes until a save.
            error = failure.error_type + failure.message.replace(record.request_id, "")
            if self._load_errors.get(name) == error:
                return
            self._load_errors[name] = error
        elif record.status == "succeeded":
            self._load_errors.pop(name, None)
            if not (record.request_id or unshown.printed):
                return
        elif record.status == "throttled" and not self._is_news(name, record.status):
            return
        is_news = failure is not None and self._is_news(name, failure.error_type)
        if not (is_news or self._has_room()):
            self._skip(record)
            return
        lines = _lines(unshown, name)
        if failure is None:
            self._show(record, self._outcome(record), lines)
            return
        message = lines_of(failure.message.removeprefix(f"RequestId: {record.request_id} Error: "))
        if not message or not any(message[0] in line for line in lines):
            lines += message + lines_of("\n".join(map(str.rstrip, failure.stack_trace)))
        if record.never_ran:
            lines.append("Fix it and save. Its messages wait until then.")
        verb = "cannot start" if record.never_ran else "FAILED"
        self._show(
            record, self._terminal.styled(f"{verb}: {printable(failure.error_type)}", "red"), lines
        )

    def _outcome(self, record: InvocationRecord) -> str:
        styled = self._terminal.styled
        if record.status != "succeeded":
            return styled(record.status, "yellow")
        if failed := _failed_items(record):
            return styled(f"FAILED {failed} of its batch", "red")
        return styled("ok" if record.request_id else "loaded", "green")

    def _show(self, record: InvocationRecord, outcome: str, lines: list[str]) -> None:
        facts = [f"{record.function.name} {outcome}"]
        if record.source is not None:
            count = _batch_size(record)
            facts.append(f"{count} message{'s' * (count != 1)} from {record.source.queue.name}")
        if record.request_id and record.status != "running":
            facts.append(f"{record.duration_ms:,.0f} ms")
        if record.request_id:
            facts.append(self._terminal.styled(record.request_id[:8], "bright_black"))
        if record.status == "succeeded" and record.reply not in (b"", b"null"):
            reply = printable(record.reply[: _REPLY_CHARACTERS_MAX * 4].decode(errors="replace"))
            more = "..." * (len(reply) > _REPLY_CHARACTERS_MAX)
            facts.append(f"-> {reply[:_REPLY_CHARACTERS_MAX]}{more}")
        self._room_lines -= 1 + len(lines)
        self._terminal.show("  ".join(facts), lines)

    def _show_all_output(self) -> None:
        self._room_lines = max(self._room_lines, len(self._unshown), _BURST_LINES)
        for record in list(self._unshown):
            self._show_output(record)

    def _show_output(self, record: InvocationRecord) -> None:
        if self._has_room():
            state = "running" if record.request_id else "loading"
            lines = _lines(self._take(record), record.function.name)
            self._show(record, state if record.status == "running" else "printed later", lines)
        elif record.status == "running":
            self._unshown[record].timer = None  # It shows with the result, or is counted with it.
        else:
            self._tally(record.function.name)["lines"] += self._take(record).printed.count(b"\n")

    def _take(self, record: InvocationRecord) -> _Unshown:
        unshown = self._unshown.pop(record, None) or _Unshown()
        if unshown.timer is not None:
            unshown.timer.cancel()
        return unshown

    def _has_room(self) -> bool:
        now_s = time.monotonic()
        gained_lines = (now_s - self._room_at_s) * _LINES_PER_S
        self._room_lines = min(max(self._room_lines, -_LINES_PER_S) + gained_lines, _BURST_LINES)
        self._room_at_s = now_s
        return self._room_lines > 0

    def _is_news(self, function: str, error_type: str) -> bool:
        now_s, shown_at_s = time.monotonic(), self._error_shown_at_s.get((function, error_type))
        if shown_at_s is not None and now_s < shown_at_s + _SAME_ERROR_EVERY_S:
            return False
        self._error_shown_at_s[function, error_type] = now_s
        return True

    def _skip(self, record: InvocationRecord) -> None:
        has_failed = record.status == "failed" or _failed_items(record) > 0
        self._tally(record.function.name).update(
            invocations=1, failed=has_failed, ms=round(record.duration_ms)
        )

    def _tally(self, function: str) -> Counter[str]:
        if not self._skipped:
            self._loop.call_later(_SUMMARY_EVERY_S, self.sum_up)
        return self._skipped[function]

    def sum_up(self) -> None:
        for name, tally in sorted(self._skipped.items()):
            facts = [f"{tally['lines']:,} more lines"] if tally["lines"] else []
            if count := tally["invocations"]:
                failed = self._terminal.styled(f"{tally['failed']:,} failed", "red")
                facts.append(f"{count:,} more invocations, {tally['ms'] / count:,.0f} ms each")
                facts.append(failed if tally["failed"] else "none failed")
            self._terminal.show(f"{name} {', '.join(facts)}. See `keepq logs {name}`.")
        self._skipped.clear()


def _lines(unshown: _Unshown, function: str) -> list[str]:
    """The last ones, since a traceback comes last."""
    text = readable(unshown.printed)
    lines = lines_of(_LOG_PREFIX.sub(lambda found: " " * found[0].startswith("\t"), text))
    if left_out := unshown.dropped_lines + max(0, len(lines) - _BLOCK_LINES_MAX):
        note = f"({left_out:,} earlier lines are in `keepq logs {function}`)"
        return [note, *lines[-_BLOCK_LINES_MAX:]]
    return lines


def _batch_size(record: InvocationRecord) -> int:
    return len(msgspec.json.decode(record.event, type=_Event).records)


def _failed_items(record: InvocationRecord) -> int:
    if record.source is None:
        return 0
    try:
        return len(msgspec.json.decode(record.reply, type=_Reply).batch_item_failures)
    except (ValueError, RecursionError):
        return 0
