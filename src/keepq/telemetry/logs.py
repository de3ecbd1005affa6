"""Logs on standard error, in a form that clients' text cannot forge or turn on the terminal."""

import json
import logging
import time
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal, Self

from keepq.base.ids import new_id

LogFormat = Literal["text", "json"]


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class RequestScope:
    """Within it, log lines carry `request_id`."""

    __slots__ = ("action", "open", "request_id", "service", "started_s")

    def __init__(self) -> None:
        self.request_id = new_id()
        self.service = self.action = "unknown"
        self.started_s = time.monotonic()
        """When the whole request had come."""
        self.open = True

    def __enter__(self) -> Self:
        _scope.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.open = False  # A job that the request started has a copy of its context, and goes on.


_scope: ContextVar[RequestScope | None] = ContextVar("request", default=None)


def request_id() -> str:
    """That of the request being served, or else a new one."""
    return _served_request_id() or new_id()


def _served_request_id() -> str | None:
    scope = _scope.get()
    return scope.request_id if scope is not None and scope.open else None


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        lines = [f"{moment} {record.levelname} {record.getMessage()}"]
        if served := _served_request_id():
            lines[0] += f" request_id={served}"
        if record.exc_info:
            # Only the start of a record is ever at the margin.
            lines += ["  " + line for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": moment.replace("+00:00", "Z"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if served := _served_request_id():
            fields["request_id"] = served
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)  # It escapes all but printable ASCII.


def log_to_stderr(log_format: LogFormat = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("keepq").setLevel(logging.INFO)
