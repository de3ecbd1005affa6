"""How many invocations a mapping may run at once, and why it may run none.

Pure: time comes in as an argument.
"""

import math
from typing import Literal, NamedTuple

from keepq.base.limits import Limits
from keepq.base.messages import Failure
from keepq.base.text import excerpt
from keepq.services.lambda_.documents import EventSourceMapping

_INVOCATIONS_PER_POLLER = 10
_PROVISIONED_GROWTH_PER_MINUTE = 1_000
_FAILING_FLOOR = 2
_BACK_OFF_INTERVAL_MS = 1_000
"""Batches that ran together tend to fail together, and that should count once."""

Demand = Literal["starved", "served", "idle"]
"""Messages wait for the limit; messages wait, but not for the limit; no message waits."""


class Ramp(NamedTuple):
    start: int
    per_minute: int
    ceiling: int


def ramp_of(mapping: EventSourceMapping, limits: Limits) -> Ramp:
    if mapping.pollers is not None:
        return Ramp(
            mapping.pollers.minimum * _INVOCATIONS_PER_POLLER,
            _PROVISIONED_GROWTH_PER_MINUTE,
            mapping.pollers.maximum * _INVOCATIONS_PER_POLLER,
        )
    ceiling = min(limits.scaling_ceiling, mapping.max_concurrency or limits.scaling_ceiling)
    return Ramp(min(limits.scaling_start, ceiling), limits.scaling_per_minute, ceiling)


class Scaler:
    """The limit grows while it is what holds messages back, and falls back while none waits."""

    def __init__(self, ramp: Ramp, now_ms: float) -> None:
        self._ramp = ramp
        self._level = float(ramp.start)
        self._demand: Demand = "idle"
        self._updated_at_ms = now_ms
        self._backed_off_at_ms = -math.inf

    @property
    def limit(self) -> int:
        return int(self._level + 1e-9)  # Sums of fractions fall just short of whole numbers.

    def observe(self, demand: Demand, *, running: int, now_ms: float) -> None:
        """Account for the time since the last call. `demand` holds from now on."""
        change = (now_ms - self._updated_at_ms) * self._ramp.per_minute / 60_000
        resting = max(self._ramp.start, running)
        if self._demand == "starved":
            self._level += change
        elif self._demand == "idle" and self._level > resting:
            self._level = max(resting, self._level - change)
        elif self._demand == "idle":
            self._level = max(self._level, min(self._ramp.start, self._level + change))
        self._level = min(self._level, self._ramp.ceiling)
        self._demand, self._updated_at_ms = demand, now_ms

    def next_step_in_ms(self) -> int | None:
        """When a starved mapping gets its next slot, or None if it never will."""
        if self.limit >= self._ramp.ceiling or self._ramp.per_minute == 0:
            return None
        return math.ceil((self.limit + 1 - self._level) * 60_000 / self._ramp.per_minute - 1e-6)

    def back_off(self, now_ms: float) -> None:
        """After a failure or a throttle. Without growth it would be for good, so it is skipped."""
        if self._ramp.per_minute and now_ms - self._backed_off_at_ms >= _BACK_OFF_INTERVAL_MS:
            self._level = max(self._level / 2, min(_FAILING_FLOOR, self._ramp.start))
            self._backed_off_at_ms = now_ms

    def change_ramp(self, ramp: Ramp) -> None:
        if ramp != self._ramp:
            self._ramp = ramp
            self._level = min(max(self._level, ramp.start), ramp.ceiling)


def groups_per_batch(*, ready_groups: int, free_slots: int) -> int | None:
    """Share the ready FIFO groups among the free slots. The last slot takes all that it can."""
    if free_slots <= 1:
        return None
    return max(1, math.ceil(ready_groups / free_slots))


_PAUSE_FIRST_MS = 1_000
_PAUSE_LONGEST_MS = 10_000
_OWN_ERROR_TYPES = ("Runtime.", "Sandbox.", "Endpoint.")


class BlockedReason(NamedTuple):
    reason: Literal[
        "cannot-start", "filter", "key-disabled", "missing", "no-concurrency", "no-right"
    ]
    cause: str
    """It follows "because"."""
    fix: str


class CircuitBreaker:
    """After a failed start, one batch tries again after each pause. Time is an argument."""

    def __init__(self) -> None:
        self._pause_ms = 0
        self._next_try_at_ms = 0.0
        self._is_trying = False

    @property
    def failing(self) -> bool:
        return self._pause_ms > 0

    def left_ms(self, now_ms: float) -> float:
        return max(0, self._next_try_at_ms - now_ms)

    def try_again(self, now_ms: float, *, known_within_ms: int) -> None:
        """If it has not failed within that time, it has started."""
        self._is_trying = True
        self._next_try_at_ms = now_ms + known_within_ms

    def has_started(self, now_ms: float) -> bool:
        return self._is_trying and not self.left_ms(now_ms)

    def fail(self, now_ms: float) -> None:
        """Batches that started together fail together, and that counts once."""
        if self._is_trying or not self.failing:
            self._pause_ms = min(self._pause_ms * 2 or _PAUSE_FIRST_MS, _PAUSE_LONGEST_MS)
            self._next_try_at_ms = now_ms + self._pause_ms
            self._is_trying = False


def cannot_start(function: str, failure: Failure) -> BlockedReason:
    """It goes to the log, so it leaves out the text of an exception, which may hold a secret."""
    detail = failure.error_type
    if failure.error_type.startswith(_OWN_ERROR_TYPES):
        message = failure.message
        if message.startswith("RequestId: "):
            message = message.partition(" Error: ")[2]
        detail += f": {message}"
    detail = " ".join(excerpt(detail).split())
    if failure.error_type.startswith("Endpoint."):
        cause = f"the endpoint of {function} cannot be reached ({detail})"
        return BlockedReason("cannot-start", cause, "Start the endpoint, or correct its URL.")
    cause = f"the function {function} cannot start ({detail})"
    fix = f"Repair the function. `keepq logs {function}` shows what it printed."
    return BlockedReason("cannot-start", cause, fix)
