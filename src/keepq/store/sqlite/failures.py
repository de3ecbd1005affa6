"""Turns the database's failures into replies, and reports each kind without flooding the log."""

import logging

import apsw

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.base.log_throttle import LogThrottle

logger = logging.getLogger(__name__)


class RunAgain(Exception):
    """The work has learnt what to avoid, but its transaction is spoilt."""


class Failures:
    def __init__(self) -> None:
        self.found_damage = False
        self._log_throttle = LogThrottle(Clock())

    def report(self, text: str) -> None:
        if self._log_throttle.take(text):
            logger.error("%s", text)

    def note_damage(self) -> None:
        self.found_damage = True
        self.report(
            "The database file is damaged. Export the queues that can be read, then restore a"
            " backup or start with a new data directory"
        )

    def unavailable(self, error: apsw.Error | UnicodeDecodeError) -> ServiceUnavailable:
        schema_differs = isinstance(error, apsw.SQLError) and str(error).startswith("no such ")
        if schema_differs or isinstance(
            error, apsw.CorruptError | apsw.NotADBError | UnicodeDecodeError
        ):
            self.note_damage()
            return ServiceUnavailable("The server's database file is damaged.")
        self.report(f"The database failed: {error}")
        return ServiceUnavailable(f"The server's database failed: {error}.")
