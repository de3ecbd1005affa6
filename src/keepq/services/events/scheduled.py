"""Fires the rules that have a schedule. Their events go only to their own targets."""

from collections.abc import AsyncIterator, Callable, Sequence

from keepq.services.events.directory import BUS, RuleEntry, Rules
from keepq.services.events.documents import rule_arn, split_rule_address
from keepq.services.events.envelope import Event, EventEntry
from keepq.services.events.matching import copies_for
from keepq.services.fanout.routes import Delivery
from keepq.services.timetable.entries import Occurrence
from keepq.services.timetable.service import Firing, Timetable
from keepq.store.items import CheckDocument
from keepq.store.records import DocumentKey


class ScheduledRules:
    def __init__(self, rules: Rules, timetable: Callable[[], Timetable]) -> None:
        """`timetable` is a call, so that its job starts only once a rule has a schedule."""
        self._rules = rules
        self._timetable = timetable
        rules.collection.watch(self._wake)

    async def firings(self, due: Sequence[Occurrence], now_ms: int) -> AsyncIterator[Firing]:
        for occurrence in due:
            address = occurrence.owner.address
            rule, (bus, _) = self._rules.collection.get(address), split_rule_address(address)
            series = rule.value.series if rule else None
            if rule is None or series is None or series.id != occurrence.series_id:
                continue
            entry = EventEntry(
                source="aws.events",
                detail_type="Scheduled Event",
                detail="{}",
                resources=[rule_arn(address)],
                time_s=occurrence.due_ms // 1000,
                is_from_service=True,
            )
            event = Event(entry, account=address.account, region=address.region, now_ms=now_ms)
            copies = copies_for(event, self._rules.own(bus)[address])
            yield Firing(
                occurrence,
                Delivery(DocumentKey(BUS.name, bus), copies),
                [CheckDocument(rule.key, rule.version)],
                series.next_ms(now_ms),
            )

    def _wake(self, before: RuleEntry | None, after: RuleEntry | None) -> None:
        if after is not None and after.value.series is not None:
            self._timetable().wake()
