"""Keeps a fault that repeats from flooding the log."""

from collections.abc import Hashable

from keepq.base.clock import Clock

_PERIOD_MS = 60_000
_SUBJECTS_MAX = 100


class LogThrottle:
    """One line a minute about each subject, and about a bounded number of subjects."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._logged: set[Hashable] = set()
        self._since_ms = clock.steady_ms()

    def take(self, subject: Hashable) -> bool:
        """Whether a line about the subject may be written now."""
        if (now_ms := self._clock.steady_ms()) - self._since_ms >= _PERIOD_MS:
            self._logged.clear()
            self._since_ms = now_ms
        if subject in self._logged or len(self._logged) >= _SUBJECTS_MAX:
            return False
        self._logged.add(subject)
        return True
