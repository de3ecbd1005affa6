"""AWS's cap on the rate of calls to a FIFO queue, when the limits ask for it."""

from typing import Literal

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.services.sqs.directory import Directory, QueueEntry
from keepq.services.sqs.errors import RequestThrottled

Action = Literal["send", "receive", "delete"]


class Throttle:
    """A token bucket for each queue and action, which holds one second's calls."""

    def __init__(self, directory: Directory, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._buckets: dict[int, dict[Action, tuple[float, float]]] = {}
        directory.queues.watch(self._forget_deleted)

    def admit(self, queue: QueueEntry, action: Action) -> None:
        settings = queue.value.settings
        if not settings.fifo:
            return
        if settings.throughput_limit == "perMessageGroupId":
            per_second = self._limits.fifo_high_throughput_calls_per_second
        else:
            per_second = self._limits.fifo_calls_per_second
        if not per_second:
            return
        now_ms = self._clock.steady_ms()
        buckets = self._buckets.setdefault(queue.id, {})
        tokens, counted_at_ms = buckets.get(action, (per_second, now_ms))
        tokens = min(per_second, tokens + (now_ms - counted_at_ms) * per_second / 1000)
        if tokens < 1:
            raise RequestThrottled("Request is throttled.")
        buckets[action] = (tokens - 1, now_ms)

    def _forget_deleted(self, before: QueueEntry | None, after: QueueEntry | None) -> None:
        if before is not None and after is None:
            self._buckets.pop(before.id, None)
