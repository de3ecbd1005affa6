"""Asynchronous invocations, which wait in their function's storage until they are done."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from msgspec import structs

from keepq.base.address import Address, Caller
from keepq.base.errors import AwsError
from keepq.base.log_throttle import LogThrottle
from keepq.base.messages import Content
from keepq.base.tasks import Background, yield_to_requests
from keepq.resources.core import Core
from keepq.services.lambda_.async_events import (
    AGE_MAX_MS,
    FUNCTION_DELETED,
    IN_A_LOOP,
    NO_CONCURRENCY,
    TOO_OLD,
    VERSION_DELETED,
    Ended,
    event_attributes,
    has_destination,
    max_age_ms,
    storage_of,
    too_old,
    version_for,
)
from keepq.services.lambda_.documents import FunctionEntry, FunctionVersion
from keepq.services.lambda_.event_settings import Destinations, Ending
from keepq.services.lambda_.invocations import Invocations
from keepq.services.lambda_.mappings.batches import failure_in
from keepq.services.lambda_.mappings.scaling import cannot_start
from keepq.services.lambda_.names import Reference
from keepq.services.lambda_.registry import INVOKE, Registry
from keepq.services.lambda_.runtime.launch import FOLDER_CHECK_MS, missing_folder
from keepq.services.lambda_.slots import Quota, Slot, function_quotas
from keepq.services.sqs.payloads import DAMAGED_HIDE_MS
from keepq.services.sqs.service import Sqs
from keepq.store.catalog import retried
from keepq.store.records import (
    ClaimRequest,
    Conflict,
    Discard,
    NewMessage,
    Payload,
    QueueStorage,
    Release,
    StoredMessage,
)

_OVERDUE_PAGE_EVENTS = 100
_OVERDUE_PAGE_BYTES = 4 * 1024 * 1024
_RETRY_WAITS_MS = (60_000, 120_000)
_THROTTLED_WAIT_SHORTEST_MS = 1_000
_THROTTLED_WAIT_LONGEST_MS = 300_000
_START_MARGIN_MS = 30_000
"""An event stays hidden for this beyond the timeout, to cover a cold start."""
_EXPIRY_CHECK_MS = 60_000

logger = logging.getLogger(__name__)


class AsyncInvocations:
    """One job for each function sleeps until an event is due."""

    def __init__(
        self,
        core: Core,
        sqs: Sqs,
        registry: Registry,
        invocations: Invocations,
        destinations: Callable[[], Destinations],
    ) -> None:
        self._destinations = destinations
        self.catalog = core.catalog
        self._store = core.store
        self._clock = core.clock
        self._limits = core.limits
        self._sqs = sqs
        self._payloads = sqs.payloads
        self._registry = registry
        self._invocations = invocations
        self._slots = invocations.slots
        self._log_throttle = LogThrottle(core.clock)
        self._background = Background(core.clock)
        self._outdated: dict[int, asyncio.Future[None]] = {}
        """By function id. Done when that function changes, which ends its job's wait."""
        self._stopping = False

    def start(self) -> None:
        self._registry.collection.watch(self._function_changed)

    def jobs(self) -> set[asyncio.Task[None]]:
        return self._background.tasks()

    async def stop(self) -> None:
        """Start no more attempts."""
        self._stopping = True
        while self._outdated:
            self._outdated.popitem()[1].set_result(None)
        await self._background.finish(1)
        await self._background.stop()

    @retried
    async def accept(
        self,
        caller: Caller,
        name: str,
        qualifier: str | None,
        payload: str,
        request_id: str,
        trace_header: str | None = None,
    ) -> None:
        function, qualifier = await self._registry.find_to_invoke(caller, name, qualifier)
        content = Content(payload, event_attributes(qualifier), caller.principal_id, trace_header)
        encrypted = self._payloads.encrypt(self._payloads.vault.managed_key_id, request_id, content)
        message = NewMessage(message_id=request_id, payload=encrypted)
        await self._sqs.writer.enqueue([(storage_of(function), message)])
        self._registry.counters.of(function.id).events_received += 1

    def storage_for_redrive(
        self, caller: Caller, address: Address, qualifier: str | None
    ) -> QueueStorage | None:
        """Where a discarded event goes, unless its version is gone. Raises `AccessDenied`."""
        reference = Reference(address, qualifier)
        self._registry.check(caller, reference.qualified, INVOKE)
        function = self._registry.get_version(reference)
        return storage_of(function.entry) if function else None

    async def delete_function(self, function: FunctionEntry) -> None:
        """Its waiting events are discarded, so that they can be got back."""
        waiting = (await self._store.count(storage_of(function))).total
        await self.catalog.write(structs.replace(function.removed(), discard=FUNCTION_DELETED))
        self._sqs.drops.note(function.key, FUNCTION_DELETED, waiting)

    def _function_changed(self, before: FunctionEntry | None, after: FunctionEntry | None) -> None:
        if before is not None and before.id in self._outdated:
            self._outdated.pop(before.id).set_result(None)
        if before is not None and (after is None or after.id != before.id):
            self._sqs.janitor.call()  # Its sweep is what keeps the events that were waiting.
        if after is not None and (before is None or before.id != after.id):
            name = f"Running the events of {after.address.name}"
            self._background.start(name, partial(self._drain, after))

    def _current(self, function: FunctionEntry) -> FunctionEntry | None:
        found = self._registry.collection.get(function.address)
        return found if found is not None and found.id == function.id else None

    @retried
    async def _drain(self, first_seen: FunctionEntry) -> None:
        loop = asyncio.get_running_loop()
        while not self._stopping and (function := self._current(first_seen)):
            outdated = self._outdated.setdefault(function.id, loop.create_future())
            with self._sqs.waiters.watch(storage_of(function)) as watch:
                pause_ms = await self._start_next(function, outdated)
                if pause_ms > 0:
                    await watch.sleep(1, pause_ms, outdated)

    async def _start_next(self, function: FunctionEntry, outdated: asyncio.Future[None]) -> int:
        """Returns how long there will be nothing to do, unless an event arrives."""
        storage = storage_of(function)
        if not await self._store.last_sequence(storage):
            return AGE_MAX_MS
        runnable = FunctionVersion(function).runnable()
        if missing_folder(runnable.program):
            await self._expire(function)
            return FOLDER_CHECK_MS  # An attempt here would be wasted, and another node may have it.
        if runnable.reserved_concurrency == 0 and function.value.has_event_settings:
            await self._expire(function)
            return _EXPIRY_CHECK_MS
        quotas = (
            Quota(f"events/{function.id}", self._limits.scaling_ceiling),
            *function_quotas(runnable, self._limits),
        )
        slot = await self._slots.acquire(quotas, timeout_ms=_EXPIRY_CHECK_MS, abandoned=outdated)
        if slot is None:
            await self._expire(function)
            return 0
        timeout_s = max(each.program.timeout_s for each in function.value.versions.values())
        hide_ms = timeout_s * 1000 + _START_MARGIN_MS
        asked_at_ms = self._clock.steady_ms()
        try:
            request = ClaimRequest(limit=1, hide_ms=hide_ms, find_next=True)
            claim = await self._store.claim(storage, request)
        except BaseException:
            self._slots.release(slot)
            raise
        self._note_discarded(function, TOO_OLD, claim.expired)
        if claim.messages:
            name = f"Running {function.address.name} on an event"
            self._invocations.spawn(self._attempt(function, claim.messages[0], slot), name)
        else:
            self._slots.release(slot)
            await self._expire(function)
        next_in_ms = hide_ms if claim.next_in_ms is None else claim.next_in_ms
        return 0 if claim.unfinished else next_in_ms - int(self._clock.steady_ms() - asked_at_ms)

    async def _attempt(self, function: FunctionEntry, event: StoredMessage, slot: Slot) -> None:
        try:
            try:
                outcome = await self._run(function, event)
            except asyncio.CancelledError:
                await self._settle(function, event, Release(receipt=event.receipt, unclaim=True))
                raise
            finally:
                self._slots.release(slot)
            await self._settle(function, event, outcome)
        except AwsError as error:
            logger.warning("Event %s will run again: %s", event.receipt.message_id, error.message)

    async def _run(self, function: FunctionEntry, event: StoredMessage) -> Release | Ended:
        """Returns what is to become of the event."""
        request_id = event.receipt.message_id
        content = await self._payloads.content(event, FunctionVersion(function).runnable().arn)
        if content is None:
            return Release(receipt=event.receipt, hide_ms=DAMAGED_HIDE_MS)
        version = version_for(function, content)
        if version is None:
            return Ended(None, VERSION_DELETED)
        if self._is_too_old(version, event):
            return too_old(version, content, event.receive_count - 1)
        runnable = version.runnable().drawn()
        # After a debugger's pause and a failure, this is also the wait for the next attempt.
        hide_ms = runnable.program.timeout_s * 1000 + _START_MARGIN_MS
        keep_hidden = partial(self._hide, function, event, hide_ms)
        age_ms = max(0, self._clock.now_ms() - event.sent_at_ms)
        self._registry.counters.of(function.id).event_ages_ms.append(age_ms)
        result = await self._invocations.runner.invoke(
            runnable,
            content.body.encode(),
            request_id=request_id,
            keep_hidden=keep_hidden,
            trace_headers=[content.trace_header],
        )
        if result.status == "throttled":
            return self._unspent(event)
        if result.status == "succeeded":
            count = event.receive_count
            return Ended(Ending("Success", content, count, result.payload, runnable.version))
        failure = structs.replace(
            failure_in(result.payload),
            function_arn=runnable.arn,
            request_id=request_id,
            failed_at_ms=self._clock.now_ms(),
        )
        note = self._payloads.encrypt(event.payload.key_id, request_id, failure)
        if result.never_ran and not self._limits.failed_load_spends_receive:
            if self._log_throttle.take(function.id):
                _, cause, fix = cannot_start(function.address.name, failure)
                logger.warning("Asynchronous events wait, because %s. %s", cause, fix)
            return self._unspent(event, note)
        count, retries = event.receive_count, version.invoke_config.retries
        attempts_max = 1 + (len(_RETRY_WAITS_MS) if retries is None else retries)
        ending = Ending("RetriesExhausted", content, count, result.payload, runnable.version)
        if result.is_stopped_loop:
            return Ended(ending, IN_A_LOOP, note)
        if count >= attempts_max:
            times = "once" if attempts_max == 1 else f"{attempts_max} times"
            return Ended(ending, Discard("failed", f"the function failed {times}"), note)
        wait_ms = _RETRY_WAITS_MS[count - 1]
        if self._is_too_old(version, event, in_ms=wait_ms):
            return too_old(version, content, count, result.payload)._replace(failure=note)
        return Release(receipt=event.receipt, hide_ms=wait_ms, failure=note)

    def _is_too_old(self, version: FunctionVersion, event: StoredMessage, in_ms: int = 0) -> bool:
        """Without settings, the store's retention is the only limit."""
        age_ms = self._clock.now_ms() + in_ms - event.sent_at_ms
        return version.entry.value.has_event_settings and age_ms >= max_age_ms(version)

    def _unspent(self, event: StoredMessage, note: Payload | None = None) -> Release:
        # Waiting for as long as the event is old doubles the wait each time.
        age_ms = self._clock.now_ms() - event.sent_at_ms
        wait_ms = min(max(age_ms, _THROTTLED_WAIT_SHORTEST_MS), _THROTTLED_WAIT_LONGEST_MS)
        return Release(receipt=event.receipt, hide_ms=wait_ms, unclaim=True, failure=note)

    @retried
    async def _settle(
        self, function: FunctionEntry, event: StoredMessage, outcome: Release | Ended
    ) -> None:
        current = self._current(function)
        if current is None:
            return
        storage = storage_of(current)
        if isinstance(outcome, Release):
            await self._sqs.writer.release(storage, [outcome])
            return
        ending, discard, failure = outcome
        version = version_for(current, ending.content) if ending else None
        if ending and version and has_destination(version, succeeded=discard is None):
            if await self._send(version, event, ending):
                return
            if discard:
                cause = f"{discard.cause}, and no destination or dead-letter queue took it"
                discard = Discard("failed", cause)
        if discard is None:
            await self._store.delete(storage, [event.receipt])
        else:
            count = await self._store.discard(storage, [event.receipt], discard, failure)
            self._note_discarded(function, discard, count)

    async def _send(self, version: FunctionVersion, event: StoredMessage, ending: Ending) -> bool:
        """False if the event is still there, since no destination would take it."""
        try:
            return await self._destinations().send(version, event.receipt, ending)
        except Conflict:
            # Either the catalog has changed, or another attempt has taken the event over.
            storage, after = storage_of(version.entry), event.receipt.sequence - 1
            page = await self._store.browse(storage, after=after, limit=1, max_bytes=1)
            if any(each.receipt == event.receipt for each in page.messages):
                raise
            return True

    @retried
    async def _hide(self, function: FunctionEntry, event: StoredMessage, hide_ms: int) -> None:
        if current := self._current(function):
            changes = [(event.receipt, hide_ms)]
            await self._store.change_visibility(storage_of(current), changes, old_may_shorten=False)

    async def _expire(self, function: FunctionEntry) -> None:
        while expired := await self._store.expire(storage_of(function)):
            self._note_discarded(function, TOO_OLD, expired)
            await yield_to_requests()
        while function.value.has_event_settings and await self._end_overdue(function):
            await yield_to_requests()

    async def _end_overdue(self, function: FunctionEntry) -> bool:
        """Give up those of the oldest events that may wait no longer. True if there were any."""
        page = await self._store.browse(
            storage_of(function), after=0, limit=_OVERDUE_PAGE_EVENTS, max_bytes=_OVERDUE_PAGE_BYTES
        )
        any_ended = False
        for event in (each for each in page.messages if each.state == "ready"):
            content = await self._payloads.content(event, FunctionVersion(function).arn)
            if content is None or (version := version_for(function, content)) is None:
                continue
            if function.value.reserved_concurrency == 0 and has_destination(
                version, succeeded=False
            ):
                ending = Ending("ZeroReservedConcurrency", content, event.receive_count)
                outcome = Ended(ending, NO_CONCURRENCY)
            elif self._is_too_old(version, event):
                outcome = too_old(version, content, event.receive_count)
            else:
                continue
            await self._settle(function, event, outcome)
            any_ended = True
        return any_ended

    def _note_discarded(self, function: FunctionEntry, discard: Discard, events: int) -> None:
        if events:
            self._registry.counters.of(function.id).events_dropped += events
            self._sqs.drops.note(function.key, discard, events)
