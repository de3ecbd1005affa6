"""What this node has done with each resource since it started. Counting is integer addition.

The history stores the growth of each integer under the name of its field.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Generic, Protocol, TypeVar

from msgspec import Struct, field, structs

from keepq.base.latency import Histogram
from keepq.telemetry.summaries import Figures, Summary

T = TypeVar("T")


class QueueCounters(Struct):
    sent: int = 0
    sent_bytes: int = 0
    deduplicated: int = 0
    received: int = 0
    empty_receives: int = 0
    deleted: int = 0
    expired: int = 0
    dead_lettered: int = 0
    moved_in: int = 0
    moved_out: int = 0
    smallest_sent_bytes: float = math.inf
    largest_sent_bytes: float = 0.0
    """These two are of the messages sent since the history last looked."""


class SourceCounters(Struct):
    """Of a topic or a bus. The first two count messages, and the others their copies."""

    published: int = 0
    deduplicated: int = 0
    filtered: int = 0
    delivered: int = 0
    dead_lettered: int = 0
    dropped: int = 0


class Run(Struct):
    """When an invocation ran. Unlike its record, this holds no payloads."""

    qualifier: str | None = None
    version: str = ""
    began_ns: int = field(default_factory=time.time_ns)
    began_steady_s: float = field(default_factory=time.monotonic)
    ended_ns: int | None = None
    duration_ms: float = 0
    status: str | None = None


class RunCounters(Struct):
    """Of a function, or of one mapping's calls to it."""

    invocations: int = 0
    errors: int = 0
    throttles: int = 0
    filtered: int = 0
    """Messages that a mapping's filters kept from the function."""
    running: int = 0
    begun: list[Run] = []
    """Since the history last looked."""

    def begin(self, qualifier: str | None = None, version: str = "") -> Run:
        self.running += 1
        self.begun.append(run := Run(qualifier, version))
        return run

    def end(self, run: Run, status: str | None) -> None:
        """None if it was cut short. As on AWS, a throttle is neither invocation nor error."""
        run.ended_ns, run.status = time.time_ns(), status
        run.duration_ms = round((time.monotonic() - run.began_steady_s) * 1000, 2)
        self.running -= 1
        self.throttles += status == "throttled"
        self.invocations += status != "throttled"
        self.errors += status in ("failed", None)


class FunctionCounters(RunCounters):
    duration_ms: int = 0
    events_received: int = 0
    events_dropped: int = 0
    dead_letter_errors: int = 0
    destination_failures: int = 0
    loops_stopped: int = 0
    event_ages_ms: list[int] = []
    """Of the asynchronous events that were tried since the history last looked."""


class MappingCounters(RunCounters):
    """These count messages."""

    polled: int = 0
    invoked: int = 0
    failed: int = 0
    deleted: int = 0


class _Resource(Protocol):
    @property
    def id(self) -> int: ...


class CounterTable(Generic[T]):
    """A record for each resource of one kind, by its id, from its first use to its deletion."""

    def __init__(self, new_record: Callable[[], T]) -> None:
        self._new_record = new_record
        self._unused = new_record()
        self._records: dict[int, T | None] = {}
        self._touched: set[int] = set()
        self._last_taken: dict[int, T] = {}
        self.before_forgetting: Callable[[], None] = lambda: None
        """The last chance to take the changes of a resource that was deleted."""
        self.before_first_change: Callable[[], None] = lambda: None
        """Of those that `take_changes` gives next."""

    def follow(self, before: _Resource | None, after: _Resource | None) -> None:
        """Give this to the `watch` of the resources' collection."""
        if before is not None and (after is None or after.id != before.id):
            if before.id in self._touched:
                self.before_forgetting()
            self._records.pop(before.id, None)
            self._touched.discard(before.id)
            self._last_taken.pop(before.id, None)
        if after is not None:
            self._records.setdefault(after.id, None)

    def of(self, resource_id: int) -> T:
        """The record to add to, now. Work that outlasts its resource is not kept."""
        record = self._records.get(resource_id)
        if record is None:
            record = self._new_record()
            if resource_id not in self._records:
                return record
            self._records[resource_id] = record
        if not self._touched:
            self.before_first_change()
        self._touched.add(resource_id)
        return record

    def has_changes(self) -> bool:
        return bool(self._touched)

    def read(self, resource_id: int) -> T:
        return self._records.get(resource_id) or self._unused

    def take_changes(self) -> list[tuple[int, T, T]]:
        """Each id that `of` was given since the last call, with its record then and now."""
        touched, self._touched = self._touched, set()
        changes = [
            (id_, self._last_taken.get(id_, self._unused), self.read(id_)) for id_ in touched
        ]
        self._last_taken |= {id_: copy(now) for id_, _, now in changes}
        return changes


def figures_between(before: Struct, now: Struct) -> Figures:
    """Each counter that has grown, as that many values of 1."""
    names = (name for name, kind in _types_of(type(now)) if kind is int)
    growths = ((name, getattr(now, name) - getattr(before, name)) for name in names)
    return {name: Summary.of(1, growth) for name, growth in growths if growth}


@cache
def _types_of(counters: type[Struct]) -> list[tuple[str, object]]:
    return [(each.name, each.type) for each in structs.fields(counters)]


class Requests:
    """By service and action, which must come from the server's tables and never from a client."""

    def __init__(self) -> None:
        self.latency: defaultdict[tuple[str, str], Histogram] = defaultdict(Histogram)
        self.errors: Counter[tuple[str, str, str]] = Counter()

    def observe(self, service: str, action: str, status: int, duration_s: float) -> None:
        self.latency[service, action].observe(duration_s)
        if status >= 400:
            self.errors[service, action, "server" if status >= 500 else "client"] += 1
