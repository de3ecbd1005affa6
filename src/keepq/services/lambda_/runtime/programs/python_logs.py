"""Log records in the text and JSON formats of Lambda's Python runtime."""

from __future__ import annotations

import json
import logging
import os
import sys
import time
import traceback
from contextlib import suppress

_IS_JSON = os.environ.get("AWS_LAMBDA_LOG_FORMAT", "").upper() == "JSON"
_TEXT_FORMAT = "[%(levelname)s]\t%(asctime)s.%(msecs)03dZ\t%(aws_request_id)s\t%(message)s\n"
_JSON_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "aws_request_id", "tenant_id"} - {"taskName"}


class LambdaLoggerHandler(logging.Handler):
    """As on Lambda, a record that cannot be formatted raises in the code that logged it."""

    request_id = ""

    def emit(self, record: logging.LogRecord) -> None:
        # Lambda keeps records apart even if the function's own format has no line end.
        text = self.format(record)
        sys.stdout.write(text if text.endswith("\n") else text + "\n")

    def add_request(self, record: logging.LogRecord) -> bool:
        vars(record).update(aws_request_id=self.request_id, tenant_id=None)
        return True


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        is_document = isinstance(record.msg, dict) and not record.args
        standard_level = min(max(record.levelno, 0), logging.CRITICAL) // 10 * 10
        error_class, error, trace = record.exc_info or (None, None, None)
        fields = {
            "timestamp": self.formatTime(record, _JSON_TIME_FORMAT),
            "level": logging.getLevelName(standard_level),
            "message": record.msg if is_document else record.getMessage(),
            "logger": record.name,
            "stackTrace": error_class and traceback.format_tb(trace),
            "errorType": error_class and error_class.__name__,
            "errorMessage": error_class and str(error),
            "requestId": getattr(record, "aws_request_id", None),
            "location": error_class and f"{record.pathname}:{record.funcName}:{record.lineno}",
        }
        for name, value in vars(record).items():
            if name not in _STANDARD_FIELDS:
                fields.setdefault(name, value)
        present = {name: value for name, value in fields.items() if value is not None}
        return json.dumps(present, ensure_ascii=False, default=str) + "\n"


def set_up_logging() -> LambdaLoggerHandler:
    logging.Formatter.converter = time.gmtime
    handler = LambdaLoggerHandler()
    handler.addFilter(handler.add_request)
    text = logging.Formatter(_TEXT_FORMAT, "%Y-%m-%dT%H:%M:%S")
    handler.setFormatter(JsonFormatter() if _IS_JSON else text)
    root = logging.getLogger()
    root.addHandler(handler)
    level = os.environ.get("AWS_LAMBDA_LOG_LEVEL", "")
    with suppress(ValueError):  # Lambda ignores a level that Python does not know.
        root.setLevel("DEBUG" if level == "TRACE" else level.upper())
    return handler


def log_error(error_type: str, message: str, request_id: str, trace: list[str]) -> None:
    if _IS_JSON:
        fields = {
            "timestamp": time.strftime(_JSON_TIME_FORMAT, time.gmtime()),
            "level": "ERROR",
            "errorMessage": message,
            "errorType": error_type,
            "requestId": request_id,
            "stackTrace": trace,
        }
        record = json.dumps(fields)
    else:
        heading = f"[ERROR] {error_type}: {message}" if message else f"[ERROR] {error_type}"
        lines = [heading, "Traceback (most recent call last):"]
        for line in (line for frame in trace for line in frame.splitlines()):
            text = line.lstrip(" ")
            lines.append(text.rjust(len(line), "\xa0"))
        record = "\r".join(lines)  # So that it stays one record.
    with suppress(OSError, ValueError):  # The handler may have closed the stream.
        sys.stdout.write(record.encode(errors="backslashreplace").decode() + "\n")
