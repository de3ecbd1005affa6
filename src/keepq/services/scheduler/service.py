"""Schedules as the timetable fires them, and as the map and the checks see them."""

from collections.abc import AsyncIterator, Iterator, Sequence

from msgspec.structs import replace

from keepq.base.address import Address, Caller
from keepq.base.targets import parse_target
from keepq.resources.core import Core
from keepq.services.fanout.routes import Delivery, Route, Source
from keepq.services.fanout.service import Fanout
from keepq.services.scheduler.directory import Groups, Schedules, Stored
from keepq.services.scheduler.documents import (
    Schedule,
    completed_place,
    group_arn,
    group_of,
    name_of,
    schedule_arn,
)
from keepq.services.scheduler.messages import copy_for
from keepq.services.timetable.entries import Occurrence
from keepq.services.timetable.service import Firing, Timetable
from keepq.store.catalog import Entry
from keepq.store.items import Change, CheckDocument

PRINCIPAL = "scheduler.amazonaws.com"
_SAMPLED_PER_TARGET = 20
_SAMPLED_MAX = 1_000
_RETRIES_MS = 15 * 60_000
"""For this long, an SDK's retry of CreateSchedule does not bring back one that has been fired."""


class Scheduler:
    def __init__(self, core: Core, fanout: Fanout, timetable: Timetable) -> None:
        self.core = core
        self.fanout = fanout
        self.timetable = timetable
        self.groups = Groups(core)
        self.schedules = Schedules(core, self.groups)
        self.schedules.declared.collection.watch(lambda *_: timetable.wake())

    async def firings(self, due: Sequence[Occurrence], now_ms: int) -> AsyncIterator[Firing]:
        by_series = {each.series_id: each for each in due}
        async for stored in self.schedules.get_many({each.owner.address for each in due}):
            series = stored.schedule.series
            if series and (occurrence := by_series.get(series.id)):
                route, target = self._route(stored), stored.schedule.settings.target
                copy = copy_for(route, target, occurrence.due_ms, deduplicates=stored.is_granted)
                next_ms = series.next_ms(now_ms)
                writes = self._moved_on(stored, next_ms, now_ms)
                yield Firing(occurrence, Delivery(stored.key, [copy]), writes, next_ms)

    def next_ms(self, stored: Stored) -> int | None:
        schedule, now_ms = stored.schedule, self.core.clock.now_ms()
        if stored.document and schedule.series and schedule.due_ms and schedule.due_ms <= now_ms:
            return schedule.series.next_ms(now_ms)
        return schedule.due_ms

    def role_caller(self, address: Address, schedule: Schedule) -> Caller | None:
        """None if the role has never existed. AWS gives trust policies the group's ARN."""
        role_arn = schedule.settings.target.role_arn
        return self.core.roles.service_caller(PRINCIPAL, role_arn, group_arn(group_of(address)))

    def sources(self, caller: Caller | None) -> Iterator[Source]:
        """The declared ones that the caller may read. With None, all of those."""
        for each in self.schedules.declared:
            if caller is None or not self.schedules.refusal(caller, each.address, "GetSchedule"):
                yield self._source(Stored(each.address, each.value.schedule, each.version, each))

    async def sampled_sources(self, caller: Caller) -> list[Source]:
        """Of the others, of which there may be millions, the first few for each target."""
        sampled: set[Address] = set()
        for group in sorted(each.address for each in self.groups):
            if group.account == caller.account:
                async for some in self.schedules.some_of_each_target(group, _SAMPLED_PER_TARGET):
                    if len(sampled) >= _SAMPLED_MAX:
                        break
                    sampled.update(some if len(sampled) < _SAMPLED_MAX // 4 else some[:1])
        seen = (each for each in sampled if not self.schedules.refusal(caller, each, "GetSchedule"))
        found = self.schedules.get_many(seen)
        return [self._source(each) async for each in found if each.document is None]

    def _source(self, stored: Stored) -> Source:
        entry = Entry(stored.key, id=0, version=stored.version, storage_id=None, value=None)
        return Source("schedule", entry, [self._route(stored)])

    def _route(self, stored: Stored) -> Route:
        address, schedule = stored.address, stored.schedule
        caller = None if stored.is_granted else self.role_caller(address, schedule)
        targets = map(parse_target, schedule.arns)
        stays_at_home = all(each.address.account == address.account for each in targets if each)
        return Route(
            name=name_of(address),
            description="the schedule's target",
            source_arn=schedule_arn(address),
            target_arn=schedule.target_arn,
            dead_letter_arn=schedule.dead_letter_arn,
            # Without a role to bind it, it has the right that its author was checked for.
            granted=caller is None and stays_at_home,
            enabled=schedule.settings.state == "ENABLED",
            caller=caller,
        )

    def _moved_on(self, stored: Stored, next_ms: int | None, now_ms: int) -> list[Change]:
        schedule = replace(stored.schedule, due_ms=next_ms, is_complete=next_ms is None)
        if stored.document and not schedule.is_complete:
            return [CheckDocument(stored.key, stored.version)]
        deletes_itself = (
            schedule.is_complete and schedule.settings.action_after_completion == "DELETE"
        )
        # A declared one stays, or its owner would make it again, and it would fire again.
        if stored.document or not deletes_itself:
            return self.schedules.put(stored, schedule)
        changes = self.schedules.removal(stored)
        if schedule.client_token and now_ms - schedule.created_at_ms < _RETRIES_MS:
            place = completed_place(stored.address, schedule.client_token)
            changes.append(self.core.items.put(*place, keep_ms=_RETRIES_MS))
        return changes
