"""The lines that Lambda itself writes around an invocation, as text or as JSON."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from keepq.telemetry.logs import printable
from keepq.telemetry.output import TAIL_BYTES, Report, Started

_TIMED_OUT = "Sandbox.Timedout"
_TEXT_LENGTH_MAX = 1_000


class _Error(msgspec.Struct, rename="camel"):
    error_type: str = ""
    error_message: str = ""


class Abort(NamedTuple):
    """A failure of the runtime. One that a handler raised is the runtime's to print."""

    status: str
    error_type: str
    message: str


def abort_of(report: Report) -> Abort | None:
    if report.failure is None:
        return None
    try:
        error = msgspec.json.decode(report.failure, type=_Error)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    if not error.error_type.startswith(("Runtime.", "Sandbox.", "Function.")):
        return None
    return Abort(
        "timeout" if error.error_type == _TIMED_OUT else "error",
        printable(error.error_type[:_TEXT_LENGTH_MAX]),
        printable(error.error_message[:_TEXT_LENGTH_MAX]),
    )


def start_line(started: Started) -> bytes | None:
    stream = started.stream
    if not stream.is_json:
        return f"START RequestId: {started.request_id} Version: {stream.version}".encode()
    if stream.system_log_level == "WARN":
        return None
    record = {"requestId": started.request_id, "version": stream.version}
    return _json(started.at_ms, "platform.start", record)


def report_lines(report: Report, abort: Abort | None) -> bytes | None:
    stream, request_id = report.stream, report.request_id
    billed_ms = max(1, math.ceil(report.duration_ms))
    if stream.is_json:
        if stream.system_log_level == "WARN" and abort is None:
            return None
        metrics = {
            "durationMs": round(report.duration_ms, 3),
            "billedDurationMs": billed_ms,
            "memorySizeMB": stream.memory_mb,
            "maxMemoryUsedMB": report.memory_used_mb,
        }
        if report.init_ms is not None:
            metrics["initDurationMs"] = round(report.init_ms, 3)
        record = {"requestId": request_id, "metrics": metrics, "status": "success"}
        if abort:
            record |= {"status": abort.status, "errorType": abort.error_type}
        return _json(report.at_ms, "platform.report", record)
    text = (
        f"END RequestId: {request_id}\n"
        f"REPORT RequestId: {request_id}\tDuration: {report.duration_ms:.2f} ms\t"
        f"Billed Duration: {billed_ms} ms\tMemory Size: {stream.memory_mb} MB\t"
        f"Max Memory Used: {report.memory_used_mb} MB\t"
    )
    if report.init_ms is not None:
        text += f"Init Duration: {report.init_ms:.2f} ms\t"
    if abort:
        text += f"Status: {abort.status}"
        if abort.status == "error":
            text += f"\tError Type: {abort.error_type}"
    return text.encode()


def log_tail(printed: bytes, report: Report) -> bytes:
    """The end of one invocation's log, as Invoke returns it."""
    started_at_ms = report.at_ms - round(report.duration_ms)
    abort = abort_of(report)
    lines = (
        start_line(Started(report.stream, started_at_ms, report.request_id, report.sources)),
        printed.removesuffix(b"\n"),
        abort and abort.message.encode(),
        report_lines(report, abort),
    )
    return b"".join(line + b"\n" for line in lines if line)[-TAIL_BYTES:]


def _json(at_ms: int, kind: str, record: object) -> bytes:
    moment = datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds")
    return msgspec.json.encode({"time": moment[:-6] + "Z", "type": kind, "record": record})
