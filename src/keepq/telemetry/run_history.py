"""The invocations of functions and mappings, and the most that ran at once.

Nodes' peaks cannot be added, since they may have come at different moments. So nodes post when
each of their invocations ran, and then read what the others have posted. Whichever is the last to
post about a moment sees all that ran in it, and records the peak.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.store.catalog import Collection, Entry
from keepq.store.protocol import NodeStatsTable
from keepq.telemetry.counters import (
    CounterTable,
    FunctionCounters,
    Run,
    RunCounters,
    figures_between,
)
from keepq.telemetry.summaries import Figures, Summary, add_figures
from keepq.telemetry.time_series import Activities, Subject

LAMBDA = "AWS/Lambda"

Span = tuple[int, int]
"""From and until, in nanoseconds of the real time, which a test's clock does not move."""
SubjectsOf = Callable[[Address, Run | None], list[Subject]]


def function_subject(function: Address, **more: str) -> Subject:
    dimensions = sorted({"FunctionName": function.name, **more}.items())
    return Subject(function.account, function.region, LAMBDA, tuple(dimensions))


def mapping_subject(mapping: Address) -> Subject:
    dimension = "EventSourceMappingUUID", mapping.name
    return Subject(mapping.account, mapping.region, LAMBDA, (dimension,))


def _subjects_of_function(function: Address, run: Run | None) -> list[Subject]:
    qualifier = run and run.qualifier
    resource = f"{function.name}:{qualifier}" if qualifier else function.name
    subjects = [
        Subject(function.account, function.region, LAMBDA),
        function_subject(function),
        function_subject(function, Resource=resource),
    ]
    if run and qualifier and qualifier != run.version:
        subjects.append(function_subject(function, Resource=resource, ExecutedVersion=run.version))
    return subjects


class RunHistory:
    def __init__(
        self, activities: Activities, clock: Clock, node_stats: NodeStatsTable | None
    ) -> None:
        self._activities = activities
        self._clock = clock
        self._node_stats = node_stats
        self._tables: list[tuple[CounterTable[RunCounters], SubjectsOf]] = []
        self._addresses: dict[int, Address] = {}
        self._under_way: list[tuple[Run, list[Subject], int]] = []
        """Each with the time that it is stamped with: as on AWS, that of its start."""
        self._collected_until_ns = 0
        self._unposted: defaultdict[tuple[Subject, int], list[Span]] = defaultdict(list)
        self._elsewhere: dict[Subject, list[Span]] = {}

    def follow_functions(self, functions: Collection[Any], counters: CounterTable[Any]) -> None:
        self._tables.append((counters, _subjects_of_function))
        functions.watch(self._note_address)

    def follow_mappings(self, mappings: Collection[Any], counters: CounterTable[Any]) -> None:
        self._tables.append((counters, lambda address, run: [mapping_subject(address)]))
        mappings.watch(self._note_address)

    def has_work(self) -> bool:
        return bool(self._under_way or self._unposted)

    def collect(self, at_ms: int) -> None:
        """Add what this node has done since the last call to the minute of `at_ms`."""
        for table, subjects_of in self._tables:
            for resource_id, before, now in table.take_changes():
                address, figures = self._addresses[resource_id], figures_between(before, now)
                # These come from the runs, which know when they began and under which name.
                for name in ("invocations", "errors", "duration_ms", "running"):
                    figures.pop(name, None)
                while isinstance(now, FunctionCounters) and now.event_ages_ms:
                    age = Summary.with_percentiles(now.event_ages_ms.pop())
                    add_figures(figures, {"event_age_ms": age})
                for subject in subjects_of(address, None) if figures else ():
                    self._activities.add(subject, at_ms, figures)
                self._under_way += [(run, subjects_of(address, run), at_ms) for run in now.begun]
                now.begun.clear()
        self._collect_runs(at_ms)

    async def exchange(self) -> None:
        """Raise the peaks by what ran on other nodes at the same moments."""
        if self._node_stats is None or not self._unposted:
            return
        own, self._unposted = self._unposted, defaultdict(list)
        until_ns = self._collected_until_ns
        posted = [(subject, spans) for (subject, _), spans in own.items()]
        await self._node_stats.post(msgspec.msgpack.encode(posted))
        while posts := await self._node_stats.read():
            for post in posts:
                for subject, spans in _decode_post(post):
                    self._elsewhere.setdefault(subject, []).extend(spans)
        for (subject, at_ms), spans in own.items():
            if others := self._elsewhere.get(subject):
                self._add_peak(subject, at_ms, _peak(spans, others))
        self._elsewhere = {
            subject: later
            for subject, spans in self._elsewhere.items()
            if (later := [span for span in spans if span[1] > until_ns])
        }

    def _collect_runs(self, at_ms: int) -> None:
        since_ns, now_ns = self._collected_until_ns, time.time_ns()
        self._collected_until_ns = now_ns
        spans: defaultdict[Subject, list[Span]] = defaultdict(list)
        running: defaultdict[Subject, int] = defaultdict(int)
        ended: defaultdict[tuple[Subject, int], Figures] = defaultdict(dict)
        for run, subjects, began_at_ms in self._under_way:
            from_ns = max(run.began_ns, since_ns)
            span = from_ns, max(run.ended_ns or now_ns, from_ns + 1)
            figures = _figures_of(run) if run.ended_ns else {}
            for subject in subjects:
                running[subject] += not run.ended_ns
                if run.status != "throttled":
                    spans[subject].append(span)
                    add_figures(ended[subject, began_at_ms], figures)
        self._under_way = [each for each in self._under_way if not each[0].ended_ns]
        for (subject, began_at_ms), figures in ended.items():
            if figures:
                self._activities.add(subject, began_at_ms, figures)
        for subject, own in spans.items():
            self._add_peak(subject, at_ms, _peak(own, ()))
            if self._node_stats is not None:
                self._unposted[subject, at_ms] += own
        for subject, count in running.items():
            for row in self._activities.to_change(subject, at_ms):
                row.running, row.running_at_ms = count, self._clock.now_ms()

    def _add_peak(self, subject: Subject, at_ms: int, peak: int) -> None:
        self._activities.add(subject, at_ms, {"concurrency": Summary.of(peak)})

    def _note_address(self, before: Entry[Any] | None, after: Entry[Any] | None) -> None:
        if before is not None:
            del self._addresses[before.id]
        if after is not None:
            self._addresses[after.id] = after.address


_decode_post = msgspec.msgpack.Decoder(list[tuple[Subject, list[Span]]]).decode


def _figures_of(run: Run) -> Figures:
    return {
        "invocations": Summary.of(1),
        "errors": Summary.of(int(run.status != "succeeded")),
        "duration_ms": Summary.with_percentiles(run.duration_ms),
    }


def _peak(own: list[Span], others: Iterable[Span]) -> int:
    """The most that overlap at any moment of one of `own`."""
    changes = []
    for spans, is_own in ((own, 1), (others, 0)):
        for from_ns, until_ns in spans:
            changes += [(from_ns, 1, is_own), (until_ns, -1, -is_own)]
    peak = running = own_running = 0
    for _, change, own_change in sorted(changes):
        running += change
        own_running += own_change
        if own_running:
            peak = max(peak, running)
    return peak
