"""PutEvents: matches each event against its bus's rules, and hands the copies to the fan-out."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied
from keepq.base.limits import Limits
from keepq.base.messages import Content, MessageAttribute, OutgoingMessage
from keepq.base.pacing import breathe
from keepq.base.text import excerpt
from keepq.patterns import Budget, TooCostly
from keepq.services.events.directory import BusDirectory, BusEntry, Name, bus_address
from keepq.services.events.envelope import Entry, Event
from keepq.services.events.errors import EntryError, InvalidArgument, ValidationException
from keepq.services.events.inputs import OutputTooLarge
from keepq.services.events.matching import CompiledRule, CompiledRules, CompiledTarget, RuleSet
from keepq.services.fanout.drops import NO_SUCH_BUS
from keepq.services.fanout.routes import Copy, Publication, Refusal, Route
from keepq.services.fanout.service import COPIES_BYTES_MAX, COPIES_MAX, Fanout, TooManyCopies
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import retried
from keepq.store.records import DocumentKey, NewDiscard, NewMessage

_SLICE_STEPS = 50_000
_STEPS_PER_COPY = 50
"""What a copy counts for in a slice, apart from the steps of its template."""


class _Audience(NamedTuple):
    """Rules as of one version of their bus, which the store will check."""

    bus: BusEntry
    rules: RuleSet
    hidden: frozenset[str] = frozenset()
    """Declared rules give way to a region's own rules of the same name."""


class Publisher:
    def __init__(
        self,
        sqs: Sqs,
        directory: BusDirectory,
        compiled: CompiledRules,
        fanout: Fanout,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.catalog = sqs.catalog
        self.events_for_unknown_buses = 0
        self._directory = directory
        self._compiled = compiled
        self._fanout = fanout
        self._clock = clock
        self._limits = limits
        self._payloads = sqs.payloads
        self._drops = sqs.drops

    @retried
    async def put(self, caller: Caller, entries: Sequence[Entry]) -> list[str | EntryError]:
        """For each entry, the event's id or why there is no event."""
        addresses = [bus_address(caller, entry.bus) for entry in entries]
        if not self._is_known_and_allowed(caller, entries, addresses):
            await self.catalog.refresh()  # Another node may just have made it, or given the right.
            self._check_rights(caller, entries, addresses)
        if sum(entry.size_bytes for entry in entries) > self._limits.max_message_bytes:
            raise ValidationException("Total size of the entries in the request is over the limit.")
        audiences = {address: self._audiences(address) for address in set(addresses)}
        unknown = {address for address in audiences if not self._directory.exists(address)}
        results: list[str | EntryError] = []
        discards: list[NewDiscard] = []
        batch, now_ms = _Batch(), self._clock.now_ms()
        try:
            for entry, address in zip(entries, addresses, strict=True):
                try:
                    event = Event(
                        entry, account=caller.account, region=address.region, now_ms=now_ms
                    )
                    await batch.add(event, audiences[address])
                    results.append(event.id)
                    if address in unknown:
                        discards.append(self._discarded(event, address))
                except EntryError as error:
                    results.append(error)
            await self._fanout.publish(batch.publications, discards)
        except TooManyCopies as error:
            raise ValidationException(error.message) from None
        for each in discards:
            self._note_unknown(each.source)
        return results

    def _is_known_and_allowed(
        self, caller: Caller, entries: Sequence[Entry], addresses: Sequence[Address]
    ) -> bool:
        try:
            self._check_rights(caller, entries, addresses)
        except AccessDenied:
            return False
        return all(map(self._directory.get, addresses))

    def _check_rights(
        self, caller: Caller, entries: Sequence[Entry], addresses: Sequence[Address]
    ) -> None:
        if not self._directory.authorizer.binds(caller):
            return
        for entry, address in zip(entries, addresses, strict=True):
            given = {"events:source": entry.source, "events:detail-type": entry.detail_type}
            facts = {key: [value] for key, value in given.items() if value}
            self._directory.check(caller, Name(address), "PutEvents", facts)

    def _audiences(self, address: Address) -> list[_Audience]:
        audiences = []
        if bus := self._directory.get(address):
            rules = self._compiled.enabled_on(bus.address, declared_only=False)
            audiences.append(_Audience(bus, rules))
        if shared := self._directory.shared_default(address):
            rules = self._compiled.enabled_on(shared.address, declared_only=True)
            hidden = frozenset(self._directory.own_rules(address))
            audiences.append(_Audience(shared, rules, hidden))
        return audiences

    def _discarded(self, event: Event, bus: Address) -> NewDiscard:
        content = Content(event.text, {}, "events.amazonaws.com", event.trace_header)
        payload = self._payloads.encrypt(self._payloads.vault.managed_key_id, event.id, content)
        message = NewMessage(message_id=event.id, payload=payload)
        return NewDiscard(DocumentKey("bus", bus), message, NO_SUCH_BUS)

    def _note_unknown(self, source: DocumentKey) -> None:
        self.events_for_unknown_buses += 1
        address = source.address
        elsewhere = sorted(
            bus.address.region
            for bus in self._directory.buses
            if bus.address._replace(region=address.region) == address
        )
        why = f"the bus exists only in {', '.join(elsewhere)}" if elsewhere else NO_SUCH_BUS.cause
        self._drops.note(source, NO_SUCH_BUS, why=why)


class _Batch:
    """Makes the copies of one call, in slices, and stops as soon as there are too many."""

    def __init__(self) -> None:
        self.publications: list[Publication] = []
        self._copies = self._length = self._steps_since_breath = 0

    async def add(self, event: Event, audiences: Sequence[_Audience]) -> None:
        matching, rendering = Budget(), Budget()
        try:
            matches = [audience.rules.matching(event, matching) for audience in audiences]
        except TooCostly as fault:
            reason = f"It is too costly to match against the rules of its bus. {fault}"
            raise InvalidArgument("Detail", reason) from None
        finally:
            self._steps_since_breath += matching.spent
            if self._steps_since_breath > _SLICE_STEPS:
                await self._breathe()
        for audience, rules in zip(audiences, matches, strict=True):
            copies: list[Copy] = []
            for rule in rules:
                if rule.name in audience.hidden:
                    continue
                for target in rule.targets:
                    spent_before = rendering.spent
                    copies.append(self._copy(event, rule, target, rendering))
                    self._steps_since_breath += _STEPS_PER_COPY + rendering.spent - spent_before
                    if self._steps_since_breath > _SLICE_STEPS:
                        await self._breathe()
            self._publish(event, audience.bus, copies, len(audience.rules.rules) - len(rules))

    def _publish(self, event: Event, bus: BusEntry, copies: list[Copy], filtered: int) -> None:
        self.publications.append(
            Publication(source=bus, message_id=event.id, copies=lambda _: copies, filtered=filtered)
        )

    def _copy(
        self, event: Event, rule: CompiledRule, target: CompiledTarget, budget: Budget
    ) -> Copy:
        route, render, group_id = target
        refusal = None
        try:
            body = render(event, rule.address, budget) if render else event.text
        except (TooCostly, OutputTooLarge) as fault:
            body = event.text
            refusal = Refusal("INVALID_PARAMETER", f"The target's input cannot be made. {fault}")
        self._copies += 1
        self._length += len(body)
        if self._copies > COPIES_MAX or self._length > COPIES_BYTES_MAX:
            raise TooManyCopies
        draft = event.draft(body, group_id)
        as_dead_letter = partial(_dead_letter, event, route) if route.dead_letter_arn else None
        return Copy(route, draft, as_dead_letter, refusal)

    async def _breathe(self) -> None:
        self._steps_since_breath = 0
        await breathe()


def _dead_letter(event: Event, route: Route, refusal: Refusal) -> OutgoingMessage:
    """It holds the whole event, whatever the target was to be sent."""
    values = {
        "RULE_ARN": route.source_arn,
        "TARGET_ARN": route.queue_arn,
        "ERROR_CODE": refusal.code,
        "ERROR_MESSAGE": excerpt(refusal.message),
    }
    attributes = {name: MessageAttribute("String", value) for name, value in values.items()}
    return OutgoingMessage(body=event.text, attributes=attributes, trace_header=event.trace_header)
