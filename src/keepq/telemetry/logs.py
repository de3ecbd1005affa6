"""Logs on standard error, in a form that clients' text cannot forge or turn on the terminal."""

import logging
import time


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        lines = [f"{moment} {record.levelname} {record.getMessage()}"]
        if record.exc_info:
            # Only the start of a record is ever at the margin.
            lines += ["  " + line for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("keepq").setLevel(logging.INFO)
