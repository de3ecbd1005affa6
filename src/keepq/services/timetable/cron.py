"""AWS's cron expressions: aws-croniter, and what it lacks or gets wrong."""

import re
from calendar import FRIDAY, monthrange
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from aws_croniter import AwsCroniter
from aws_croniter.exceptions import AwsCroniterExpressionError

_FIELD_VALUES = (range(60), range(24), range(1, 32), range(1, 13), range(1, 8), range(1970, 2200))
_DAY, _WEEKDAY = 2, 4
_NUMBERS_OF_NAMES = {
    **dict.fromkeys(range(len(_FIELD_VALUES)), ()),
    3: AwsCroniter.MONTH_REPLACES,
    _WEEKDAY: AwsCroniter.DAY_WEEK_REPLACES,
}
_STEP = re.compile(r"(\*|[0-9]{1,4})(?:-([0-9]{1,4}))?/([0-9]{1,3})")
_SEARCHED_AT_LEAST = timedelta(days=180)
"""The library gives up after ten steps, of which most are a month long."""


class Cron:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        fields = text.upper().split(" ")
        if len(fields) != len(_FIELD_VALUES):
            raise ValueError("it needs six fields")
        self._on_last_weekday = fields[_DAY] == "LW"
        if self._on_last_weekday:
            fields[_DAY] = "26-31"
        if fields[_WEEKDAY] == "L":
            fields[_WEEKDAY] = "SAT"
        if fields[_WEEKDAY].startswith("L-"):  # The library would read L-2 as 2L.
            raise ValueError("only the day of the month counts back from the last")
        lists = (
            ",".join(_without_step(part, position) for part in field.split(","))
            for position, field in enumerate(fields)
        )
        try:
            self._library = AwsCroniter(" ".join(lists))
        except AwsCroniterExpressionError as error:
            raise ValueError(str(error)) from None

    def next_ms(self, after_ms: int, zone: ZoneInfo) -> int | None:
        """A time that daylight saving leaves out is skipped, and one that it repeats comes once."""
        if after_ms >= datetime(_FIELD_VALUES[-1].stop + 1, 1, 1, tzinfo=UTC).timestamp() * 1000:
            return None
        # The library takes only UTC, so it is given the zone's wall time under that label.
        wall = datetime.fromtimestamp(after_ms // 1000, zone).replace(tzinfo=UTC)
        while found := self._next_wall_time(wall):
            wall, epoch_s = found, int(found.replace(tzinfo=zone).timestamp())
            exists = datetime.fromtimestamp(epoch_s, zone).replace(tzinfo=UTC) == wall
            if exists and epoch_s * 1000 > after_ms:
                return epoch_s * 1000
        return None

    def _next_wall_time(self, after: datetime) -> datetime | None:
        while after.year <= self._library.years[-1]:
            found: datetime | None = self._library.occurrence(after).next()
            if found is None:
                after += _SEARCHED_AT_LEAST
            elif self._on_last_weekday and found.day != _last_weekday(found):
                after = found.replace(hour=23, minute=59)
            else:
                return found
        return None


def _without_step(part: str, position: int) -> str:
    """The library refuses many steps, and takes exponential time to refuse a list of them."""
    if "/" not in part:
        return part
    for name, number in _NUMBERS_OF_NAMES[position]:
        part = part.replace(name, number)
    values, found = list(_FIELD_VALUES[position]), _STEP.fullmatch(part)
    if found is None:
        raise ValueError(f"{part} is not a step")
    first = 0 if found[1] == "*" else values.index(int(found[1]))
    last = len(values) - 1 if found[2] is None else values.index(int(found[2]))
    wrapped = values[first : last + 1] if first <= last else values[first:] + values[: last + 1]
    return ",".join(map(str, wrapped[:: int(found[3])]))


def _last_weekday(month: date) -> int:
    last = month.replace(day=monthrange(month.year, month.month)[1])
    return last.day - max(0, last.weekday() - FRIDAY)
