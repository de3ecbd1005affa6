"""The times of `at`, `rate` and `cron` expressions. Field names here are a storage format."""

import re
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

from keepq.base.ids import new_id

if TYPE_CHECKING:
    from keepq.services.timetable.cron import Cron

EXPRESSION_LENGTH_MAX = 256
LAST_MS = 253_402_300_799_000
"""The end of the year 9999."""

_AT = re.compile(r"at\((\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\)", re.ASCII)
_RATE = re.compile(r"rate\(([1-9][0-9]{0,8}) (minute|hour|day)(s?)\)")
_CRON = re.compile(r"cron\(([ -~]+)\)")
_UNIT_MS = {"minute": 60_000, "hour": 3_600_000, "day": 86_400_000}
_ZONE = re.compile(r"[A-Z][\w+-]*(/[\w+-]+)*", re.ASCII)
"""It leaves out `localtime`, on which nodes may differ."""


class Timing(Struct, frozen=True):
    """When a user wants something to happen."""

    expression: str
    time_zone: str = "UTC"
    start_ms: int | None = None
    end_ms: int | None = None

    @property
    def is_one_time(self) -> bool:
        return self.expression.startswith("at(")


class Series(Struct, frozen=True):
    """The occurrences of one timing, from when it was set or enabled."""

    id: str
    """The timetable's entries name it, so that those of an earlier series do nothing."""
    timing: Timing
    origin_ms: int
    """A rate counts from here."""

    @classmethod
    def new(cls, timing: Timing, now_ms: int) -> "Series":
        return cls(new_id(), timing, now_ms if timing.start_ms is None else timing.start_ms)

    def first_ms(self, after_ms: int) -> int | None:
        """A one-time schedule has its occurrence even if that is long past."""
        if found := _AT.fullmatch(self.timing.expression):
            at = datetime.fromisoformat(found[1]).replace(tzinfo=ZoneInfo(self.timing.time_zone))
            return min(max(0, int(at.timestamp()) * 1000), LAST_MS)
        return self.next_ms(after_ms)

    def next_ms(self, after_ms: int) -> int | None:
        """None once there are no more."""
        timing, after_ms = self.timing, max(after_ms, self.origin_ms - 1)
        due_ms = None
        if rate := _RATE.fullmatch(timing.expression):
            period_ms = int(rate[1]) * _UNIT_MS[rate[2]]
            due_ms = after_ms + period_ms - (after_ms - self.origin_ms) % period_ms
        elif not timing.is_one_time:
            due_ms = _cron(timing.expression).next_ms(after_ms, ZoneInfo(timing.time_zone))
        end_ms = LAST_MS if timing.end_ms is None else timing.end_ms
        return due_ms if due_ms is not None and due_ms <= end_ms else None


def is_expression(text: str) -> bool:
    if len(text) > EXPRESSION_LENGTH_MAX:
        return False
    try:
        if found := _AT.fullmatch(text):
            datetime.fromisoformat(found[1])
        elif not _RATE.fullmatch(text):
            _cron(text)
    except ValueError:
        return False
    return True


def is_rule_expression(text: str) -> bool:
    """A rule has no `at`, and its unit is singular exactly when the number is 1."""
    if rate := _RATE.fullmatch(text):
        return (rate[1] == "1") != bool(rate[3])
    return not _AT.fullmatch(text) and is_expression(text)


def is_time_zone(name: str) -> bool:
    try:
        return bool(_ZONE.fullmatch(name) and ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return False


@lru_cache(maxsize=1024)
def _cron(expression: str) -> "Cron":
    from keepq.services.timetable.cron import Cron  # Most servers have no use for its library.

    found = _CRON.fullmatch(expression)
    if found is None:
        raise ValueError("it is not a cron expression")
    return Cron(found[1])
