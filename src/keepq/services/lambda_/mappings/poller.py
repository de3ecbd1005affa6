"""Runs one mapping: waits for messages, takes a slot, gathers a batch and lets it run.

The slot comes before the claim, so that a throttle never spends a message's receives. The wait
comes before the slot, so that an idle mapping holds none.

In a cluster every node runs a poller for the mapping. Each works out the limit for itself, from
the invocations of all, and the slots see to it that together they keep to the highest.
"""

import asyncio
import logging
from collections.abc import Callable

from keepq.base.errors import AccessDenied, AwsError, KmsDisabled
from keepq.base.log_throttle import LogThrottle
from keepq.resources.core import Core
from keepq.services.lambda_.documents import MappingEntry, Result
from keepq.services.lambda_.invocations import Invocations
from keepq.services.lambda_.mappings.batch_run import BatchRun, MappingSnapshot
from keepq.services.lambda_.mappings.batches import failure_in, lists_failures
from keepq.services.lambda_.mappings.scaling import (
    BlockedReason,
    CircuitBreaker,
    Demand,
    Ramp,
    Scaler,
    cannot_start,
    groups_per_batch,
    ramp_of,
)
from keepq.services.lambda_.runtime.launch import FOLDER_CHECK_MS, missing_folder
from keepq.services.lambda_.runtime.runner import START_UP_S_MAX
from keepq.services.lambda_.slots import Quota, Slot, function_quotas
from keepq.services.sqs.polls import Poll
from keepq.services.sqs.service import Sqs

_BUSY_GROUP_WAIT_MS = 1_000
_ELSEWHERE_CHECK_MS = 1_000
_FIFO_BATCH_GROUPS_MAX = 10
_START_KNOWN_WITHIN_MS = (START_UP_S_MAX + 1) * 1000
_KEY_DISABLED = BlockedReason(
    "key-disabled", "its queue's next message is under a disabled key", "Enable the key."
)
_CROWDED_OUT_AFTER_MS = 10_000
_CROWDED_OUT = BlockedReason(
    "no-concurrency",
    "other invocations hold all handler processes, or all of its function's reserved concurrency",
    "Raise max_workers under [limits], or the reserved concurrency.",
)

logger = logging.getLogger(__name__)


class Poller:
    """`take_snapshot` gives None while the mapping is disabled."""

    def __init__(
        self,
        core: Core,
        sqs: Sqs,
        invocations: Invocations,
        mapping: MappingEntry,
        take_snapshot: Callable[[asyncio.Future[None]], MappingSnapshot | BlockedReason | None],
    ) -> None:
        self.blocked_reason: BlockedReason | None = None
        self._name = f"{mapping.address.name} from {mapping.value.queue_arn.rpartition(':')[2]}"
        self._quota_key = f"mapping/{mapping.address.name}"
        self._take_snapshot = take_snapshot
        self._consumers = sqs.consumers
        self._invocations = invocations
        self._slots = invocations.slots
        self._clock = clock = core.clock
        self._limits = core.limits
        self._running_here = 0
        self._scaler = Scaler(Ramp(1, 0, 1), clock.steady_ms())
        self._busy_groups: set[str | None] = set()
        self._outdated: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._retired = False
        self._breaker = CircuitBreaker()
        self._breaker_changed: asyncio.Future[bool] | None = None
        self._log_throttle = LogThrottle(clock)

    def refresh(self) -> None:
        """Give back what has not started, and look at the mapping anew."""
        if not self._outdated.done():
            self._outdated.set_result(None)

    def retire(self) -> None:
        """`run` returns once it has given back what has not started. Invocations go on."""
        self._retired = True
        self.refresh()

    async def run(self) -> None:
        while not self._retired:
            self._outdated = asyncio.get_running_loop().create_future()
            try:
                snapshot = self._take_snapshot(self._outdated)
                if isinstance(snapshot, MappingSnapshot):
                    await self._poll(snapshot)
                else:
                    self._set_blocked_reason(snapshot)
                    await self._clock.until(self._outdated)
            except KmsDisabled:
                self._set_blocked_reason(_KEY_DISABLED)
                self._observe("idle")
                await self._consumers.wait_for_keys(self._outdated)
            except AccessDenied:
                self.refresh()  # A right can lapse with time alone, as the next snapshot shows.
            except AwsError:
                # The queue's deletion both fails a poll and outdates its snapshot.
                if not self._outdated.done():
                    raise
            finally:
                self._observe("idle")

    async def _poll(self, snapshot: MappingSnapshot) -> None:
        self._scaler.change_ramp(ramp_of(snapshot.mapping, self._limits))
        if self.blocked_reason == _KEY_DISABLED:
            await self._has_work(snapshot)  # It raises for as long as that holds.
        self._resume()  # What has changed may be the repair.
        more_ready, ready_groups, likely_size = False, 0, snapshot.mapping.batch_size
        window_ms = snapshot.mapping.batch_window_s * 1000
        while not snapshot.outdated.done():
            if self._breaker.failing and not await self._is_time_to_try(snapshot):
                continue
            if not more_ready:
                self._observe("idle")
                seen = await self._consumers.wait_until_ready(
                    snapshot.caller,
                    snapshot.queue,
                    snapshot.outdated,
                    self._groups_counted_max(snapshot),
                )
                more_ready, ready_groups = seen.more_ready, seen.ready_groups
            elif folder := missing_folder(snapshot.function.program):
                await self._wait_for_folder(snapshot, folder)
                more_ready = False
            elif slot := await self._slot(snapshot):
                if self._breaker.failing and self._breaker.left_ms(self._clock.steady_ms()):
                    self._slots.release(slot)  # It came from a batch that could not start.
                    continue
                batch = BatchRun(
                    snapshot, self._consumers, self._clock, self._limits, window_ms=window_ms
                )
                started = await self._gather_and_start(
                    snapshot, batch, slot, ready_groups, likely_size
                )
                likely_size = batch.next_size
                # Messages that were given back have waited out their window already.
                waited = not started and batch.messages
                window_ms = 0 if waited else snapshot.mapping.batch_window_s * 1000
                more_ready, ready_groups = batch.more_ready, batch.ready_groups

    async def _is_time_to_try(self, snapshot: MappingSnapshot) -> bool:
        """While the function cannot start. It sits out the pause, or a part of it."""
        if self._breaker.has_started(self._clock.steady_ms()):
            self._resume()
            return True
        if left_ms := self._breaker.left_ms(self._clock.steady_ms()):
            self._observe("idle")
            self._breaker_changed = asyncio.get_running_loop().create_future()
            await self._clock.answer(self._breaker_changed, left_ms, snapshot.outdated)
            return False
        if not (await self._has_work(snapshot) or self._limits.failed_load_spends_receive):
            self._resume()  # The messages have gone elsewhere, so nothing waits any more.
        return True

    async def _has_work(self, snapshot: MappingSnapshot) -> bool:
        look = Poll(limit=0, wait_ms=0, abandoned=snapshot.outdated, find_next=True)
        return (await self._consumers.take(snapshot.caller, snapshot.queue, look)).more_ready

    def _resume(self) -> None:
        self._breaker = CircuitBreaker()
        self._set_blocked_reason(None)
        self._wake_from_pause()

    def _wake_from_pause(self) -> None:
        if self._breaker_changed is not None and not self._breaker_changed.done():
            self._breaker_changed.set_result(True)

    def _set_blocked_reason(self, blocked_reason: BlockedReason | None) -> None:
        if (
            blocked_reason
            and blocked_reason != self.blocked_reason
            and self._log_throttle.take(blocked_reason)
        ):
            logger.warning(
                "The mapping %s waits, because %s. %s",
                self._name,
                blocked_reason.cause,
                blocked_reason.fix,
            )
        self.blocked_reason = blocked_reason

    async def _wait_for_folder(self, snapshot: MappingSnapshot, folder: str) -> None:
        """Every invocation here would fail, and spend receives that another node could use."""
        self._observe("idle")
        program = snapshot.function.program
        cause = f"this server has no folder {folder}"
        self._set_blocked_reason(
            BlockedReason("cannot-start", cause, "Put the function's code there.")
        )
        while missing_folder(program) and not snapshot.outdated.done():
            never: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            await self._clock.answer(never, FOLDER_CHECK_MS, snapshot.outdated)
        self._resume()

    async def _slot(self, snapshot: MappingSnapshot) -> Slot | None:
        """None if the limit may have grown, or the snapshot is outdated."""
        self._observe("starved")
        ceiling = ramp_of(snapshot.mapping, self._limits).ceiling
        own = Quota(self._quota_key, self._scaler.limit, ceiling=ceiling)
        step_ms = self._scaler.next_step_in_ms()
        is_shut_out = not self._running()  # Then its own limit cannot be what is in the way.
        if is_shut_out or (
            self._free_slots(snapshot) <= 0 and self._running() < self._scaler.limit
        ):
            self._observe(
                "served"
            )  # Reserved concurrency or the cap on handler processes is in the way.
            # Nothing tells this node when the invocations of others end.
            step_ms = _ELSEWHERE_CHECK_MS if self._slots.held_elsewhere(own.key) else None
        quotas = [own, *function_quotas(snapshot.function, self._limits)]
        notice = self._clock.call_later(_CROWDED_OUT_AFTER_MS, self._note_if_crowded_out)
        try:
            slot = await self._slots.acquire(
                quotas, timeout_ms=step_ms, abandoned=snapshot.outdated
            )
        finally:
            notice.cancel()
        if slot is not None:
            self._observe("served")
            if self.blocked_reason == _CROWDED_OUT:
                self._set_blocked_reason(None)
        return slot

    def _note_if_crowded_out(self) -> None:
        if not (self._running() or self.blocked_reason):
            self._set_blocked_reason(_CROWDED_OUT)

    async def _gather_and_start(
        self,
        snapshot: MappingSnapshot,
        batch: BatchRun,
        slot: Slot,
        ready_groups: int,
        likely_size: int,
    ) -> bool:
        started = False
        wait_ms = 0
        term = self._slots.term()
        try:
            await batch.gather(
                likely_size=likely_size,
                max_groups=groups_per_batch(
                    ready_groups=ready_groups, free_slots=self._free_slots(snapshot)
                ),
                groups_counted_max=self._groups_counted_max(snapshot),
            )
            groups = {message.group_id for message in batch.messages if snapshot.settings.fifo}
            if groups & self._busy_groups:
                wait_ms = _BUSY_GROUP_WAIT_MS  # Its handler released a message while running.
            elif (
                batch.messages
                and batch.has_time_to_run()
                and not snapshot.outdated.done()
                and self._slots.term() == term
            ):
                self._busy_groups |= groups
                if self._breaker.failing:
                    now_ms = self._clock.steady_ms()
                    self._breaker.try_again(now_ms, known_within_ms=_START_KNOWN_WITHIN_MS)
                function, queue = snapshot.function.address, snapshot.queue
                name = f"Running {function.name} on a batch from {queue.name}"
                self._invocations.spawn(self._invoke(snapshot, batch, slot, groups), name)
                self._running_here += 1
                started = True
        finally:
            if not started:
                self._slots.release(slot)
                await batch.give_back(wait_ms=wait_ms)
        return started

    async def _invoke(
        self, snapshot: MappingSnapshot, batch: BatchRun, slot: Slot, groups: set[str | None]
    ) -> None:
        try:
            try:
                result = await batch.run(self._invocations.runner)
            finally:
                self._busy_groups -= groups
            self._back_off_if_failing(snapshot, result)
            await batch.settle(result, reports_items=self._reports_items(snapshot, result))
        except AwsError as error:
            if isinstance(error, AccessDenied):
                self.refresh()
            logger.warning(
                "A batch from %s was not settled: %s", snapshot.queue.name, error.message
            )
        except Exception:
            logger.exception("A batch from %s was not settled", snapshot.queue.name)
        finally:
            self._running_here -= 1
            self._slots.release(slot)

    def _back_off_if_failing(self, snapshot: MappingSnapshot, result: Result) -> None:
        now_ms = self._clock.steady_ms()
        # As on AWS, a function that reports its own failures is not slowed down by errors.
        is_error = result.status == "failed" and not snapshot.mapping.report_batch_item_failures
        if is_error or result.never_ran or result.status == "throttled":
            self._scaler.back_off(now_ms)
        if snapshot.outdated.done():
            return  # It says nothing about the function as it is now.
        if result.never_ran:
            self._breaker.fail(now_ms)
            self._set_blocked_reason(
                cannot_start(snapshot.function.address.name, failure_in(result.payload))
            )
            self._wake_from_pause()
        elif self._breaker.failing:
            self._resume()

    def _reports_items(self, snapshot: MappingSnapshot, result: Result) -> bool:
        if snapshot.mapping.report_batch_item_failures:
            return True
        if result.status != "succeeded" or not lists_failures(result.payload):
            return False
        is_heeded = self._limits.unasked_item_failures_retried
        if self._log_throttle.take("unasked"):
            logger.warning(
                "The function %s listed batchItemFailures, but the mapping %s does not ask for"
                " them. They are %s. Set report_batch_item_failures (ReportBatchItemFailures in"
                " FunctionResponseTypes)",
                snapshot.function.address.name,
                self._name,
                "retried, though AWS would delete them" if is_heeded else "deleted, as on AWS",
            )
        return is_heeded

    def _free_slots(self, snapshot: MappingSnapshot) -> int:
        """At most this many, since other mappings share the function's quotas."""
        free = [
            quota.limit
            - self._slots.kept_for_others(quota)
            - (self._running_here if quota.per_node else self._running())
            for quota in function_quotas(snapshot.function, self._limits)
            if quota.limit is not None
        ]
        return min([self._scaler.limit - self._running(), *free])

    def _running(self) -> int:
        return self._running_here + self._slots.held_elsewhere(self._quota_key)

    def _groups_counted_max(self, snapshot: MappingSnapshot) -> int:
        """More groups than this fill every free slot's batch, so their number does not matter."""
        return max(1, self._free_slots(snapshot)) * _FIFO_BATCH_GROUPS_MAX

    def _observe(self, demand: Demand) -> None:
        now_ms = self._clock.steady_ms()
        self._scaler.observe(demand, running=self._running(), now_ms=now_ms)
