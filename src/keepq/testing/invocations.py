"""The invocations that a test's server has run, for assertions and for a failing test's report."""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from keepq.telemetry.invocation_records import InvocationRecord, Observer, readable

_KEPT_MAX = 10_000
_KEPT_BYTES_MAX = 256 * 1024 * 1024
_REPORTED_MAX = 20
_REPORTED_LINES_MAX = 100
_REPORTED_CHARACTERS_MAX = 500


@dataclass(frozen=True, kw_only=True)
class Invocation:
    function: str
    request_id: str
    event: Any
    status: str
    """succeeded, failed, running, throttled or stopped."""
    result: Any
    """The reply or, after a failure, Lambda's document with errorType and errorMessage."""
    output: str
    duration_ms: float


class InvocationLog(Observer):
    """Servers add to it from their own threads. Past its limits, the oldest go."""

    def __init__(self) -> None:
        self._records: deque[InvocationRecord] = deque()
        self._sizes_bytes: dict[InvocationRecord, int] = {}
        self._size_bytes = 0
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self._records.clear()
            self._sizes_bytes.clear()
            self._size_bytes = 0

    def began(self, record: InvocationRecord) -> None:
        with self._lock:
            self._records.append(record)
            self._sizes_bytes[record] = 0

    def ended(self, record: InvocationRecord) -> None:
        with self._lock:
            if record in self._sizes_bytes:
                size_bytes = len(record.event) + len(record.reply) + len(record.output)
                self._sizes_bytes[record] = size_bytes
                self._size_bytes += size_bytes
            while len(self._records) > _KEPT_MAX or self._size_bytes > _KEPT_BYTES_MAX:
                self._size_bytes -= self._sizes_bytes.pop(self._records.popleft())

    def invocations(self, function: str | None = None) -> list[Invocation]:
        with self._lock:
            records = [each for each in self._records if function in (None, each.function.name)]
        return [_invocation(record) for record in records]

    def report(self) -> str:
        """Of too many, those that did not succeed come before the latest."""
        invocations = list(enumerate(self.invocations()))
        invocations.sort(key=lambda each: (each[1].status != "succeeded", each[0]))
        parts = [_described(each) for _, each in sorted(invocations[-_REPORTED_MAX:])]
        if len(invocations) > len(parts):
            parts.append(f"({len(invocations) - len(parts)} more are in server.invocations())")
        return "\n".join(parts)


OF_THIS_TEST = InvocationLog()
"""Under pytest every server adds to it, whichever fixture made it, and each test clears it."""


def _invocation(record: InvocationRecord) -> Invocation:
    return Invocation(
        function=record.function.name,
        request_id=record.request_id,
        event=_parsed(record.event),
        status=record.status,
        result=_parsed(record.reply),
        output=readable(record.output),
        duration_ms=record.duration_ms,
    )


def _parsed(payload: bytes) -> Any:
    """What is not JSON stays bytes."""
    try:
        return json.loads(payload or b"null")
    except (ValueError, RecursionError):
        return payload


def _described(invocation: Invocation) -> str:
    event, result, status = invocation.event, invocation.result, invocation.status
    lines = [f"event: {_shortened(event)}"]
    match event:
        case {"Records": [{"eventSource": "aws:sqs"}, *_] as records}:
            bodies = [each.get("body") for each in records if isinstance(each, dict)]
            lines = [f"bodies: {_shortened(bodies)}"]
    printed = invocation.output.splitlines()
    if len(printed) > _REPORTED_LINES_MAX:
        lines.append(f"({len(printed) - _REPORTED_LINES_MAX} earlier lines)")
    lines += printed[-_REPORTED_LINES_MAX:]
    match result:
        case {"errorMessage": str(message)} if status == "failed":
            status += f" with {result.get('errorType')}"
            if message not in invocation.output:
                trace = result.get("stackTrace")
                for part in [message, *(trace if isinstance(trace, list) else ())]:
                    lines += str(part).splitlines()
        case _ if result is not None:
            lines.append(f"result: {_shortened(result)}")
    harmless = (re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", "?", line) for line in lines)
    return "\n  ".join([f"{invocation.function} {status} ({invocation.request_id})", *harmless])


def _shortened(value: object) -> str:
    text = repr(value)
    return text[:_REPORTED_CHARACTERS_MAX] + "..." * (len(text) > _REPORTED_CHARACTERS_MAX)
