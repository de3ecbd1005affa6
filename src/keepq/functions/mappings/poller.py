"""Runs one mapping: waits for messages, takes a slot, gathers a batch and lets it run.

The slot comes before the claim, so that a throttle never spends a message's receives. The wait
comes before the slot, so that an idle mapping holds none.

In a cluster every node runs a poller for the mapping. Each works out the limit for itself, from
the invocations of all, and the slots see to it that together they keep to the highest.
"""

import asyncio
import logging
from collections.abc import Callable

from keepq.functions.mappings.job import Job, Plan
from keepq.functions.mappings.scaling import Demand, Ramp, Scaler, groups_per_batch, ramp_of
from keepq.functions.slots import Quota, Slot, Slots, function_quotas
from keepq.functions.workers.folders import FOLDER_CHECK_MS, missing_folder
from keepq.functions.workers.runner import Runner
from keepq.model.clock import Clock
from keepq.model.errors import AccessDenied, AwsError
from keepq.model.functions import Result
from keepq.model.limits import Limits
from keepq.model.sqs_errors import KmsDisabled
from keepq.queues.consumers import Consumers

_BUSY_GROUP_WAIT_MS = 1_000
_ELSEWHERE_CHECK_MS = 1_000
_FIFO_BATCH_GROUPS_MAX = 10

logger = logging.getLogger(__name__)


class Poller:
    """`plan` gives None while the mapping cannot or must not poll."""

    def __init__(
        self,
        name: str,
        plan: Callable[[asyncio.Future[None]], Plan | None],
        consumers: Consumers,
        runner: Runner,
        slots: Slots,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.invocations: set[asyncio.Task[None]] = set()
        self._name = name
        self._quota_key = f"mapping/{name}"
        self._plan = plan
        self._consumers = consumers
        self._runner = runner
        self._slots = slots
        self._clock = clock
        self._limits = limits
        self._scaler = Scaler(Ramp(1, 0, 1), clock.steady_ms())
        self._busy_groups: set[str | None] = set()
        self._outdated: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._retired = False

    def replan(self) -> None:
        """Give back what has not started, and look at the mapping anew."""
        if not self._outdated.done():
            self._outdated.set_result(None)

    def retire(self) -> None:
        """`run` returns once the invocations under way have finished."""
        self._retired = True
        self.replan()

    async def run(self) -> None:
        while not self._retired:
            self._outdated = asyncio.get_running_loop().create_future()
            try:
                if plan := self._plan(self._outdated):
                    await self._poll(plan)
                else:
                    await self._clock.until(self._outdated)
            except KmsDisabled:
                self._observe("idle")
                await self._consumers.wait_for_keys(self._outdated)
            except AccessDenied:
                self.replan()  # A right can lapse with time alone. The next plan finds that out.
            except AwsError:
                # The queue's deletion both fails a poll and outdates its plan.
                if not self._outdated.done():
                    raise
            finally:
                self._observe("idle")
        for invocation in list(self.invocations):
            await self._clock.until(invocation)

    async def _poll(self, plan: Plan) -> None:
        self._scaler.change_ramp(ramp_of(plan.mapping, self._limits))
        more_ready, ready_groups = False, 0
        window_ms = plan.mapping.batch_window_s * 1000
        while not plan.outdated.done():
            if not more_ready:
                self._observe("idle")
                seen = await self._consumers.wait_until_ready(
                    plan.caller, plan.queue, plan.outdated, self._groups_counted_max(plan)
                )
                more_ready, ready_groups = seen.more_ready, seen.ready_groups
            elif missing_folder(plan.function.program):
                await self._wait_for_folder(plan)
                more_ready = False
            elif slot := await self._slot(plan):
                job = Job(plan, self._consumers, self._clock, self._limits, window_ms=window_ms)
                started = await self._gather_and_start(plan, job, slot, ready_groups)
                # Messages that were given back have waited out their window already.
                waited = not started and job.messages
                window_ms = 0 if waited else plan.mapping.batch_window_s * 1000
                more_ready, ready_groups = job.more_ready, job.ready_groups

    async def _wait_for_folder(self, plan: Plan) -> None:
        """Every invocation here would fail, and spend receives that another node could use."""
        self._observe("idle")
        program = plan.function.program
        logger.warning(
            "The mapping %s waits on this server, which has no folder %s",
            self._name,
            missing_folder(program),
        )
        while missing_folder(program) and not plan.outdated.done():
            never: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            await self._clock.answer(never, FOLDER_CHECK_MS, plan.outdated)

    async def _slot(self, plan: Plan) -> Slot | None:
        """None if the limit may have grown, or the plan is outdated."""
        self._observe("starved")
        ceiling = ramp_of(plan.mapping, self._limits).ceiling
        own = Quota(self._quota_key, self._scaler.limit, ceiling=ceiling)
        step_ms = self._scaler.next_step_in_ms()
        if self._free_slots(plan) <= 0 and self._running() < self._scaler.limit:
            self._observe("served")  # Reserved concurrency or the cap on workers is in the way.
            # Nothing tells this node when the invocations of others end.
            step_ms = _ELSEWHERE_CHECK_MS if self._slots.held_elsewhere(own.key) else None
        slot = await self._slots.acquire(
            [own, *function_quotas(plan.function, self._limits)],
            timeout_ms=step_ms,
            abandoned=plan.outdated,
        )
        if slot is not None:
            self._observe("served")
        return slot

    async def _gather_and_start(self, plan: Plan, job: Job, slot: Slot, ready_groups: int) -> bool:
        started = False
        wait_ms = 0
        term = self._slots.term()
        try:
            await job.gather(
                max_groups=groups_per_batch(
                    ready_groups=ready_groups, free_slots=self._free_slots(plan)
                ),
                groups_counted_max=self._groups_counted_max(plan),
            )
            groups = {held.delivery.group_id for held in job.messages if plan.settings.fifo}
            if groups & self._busy_groups:
                wait_ms = _BUSY_GROUP_WAIT_MS  # Its handler released a message while running.
            elif (
                job.messages
                and job.has_time_to_run()
                and not plan.outdated.done()
                and self._slots.term() == term
            ):
                self._busy_groups |= groups
                name = f"Running {plan.function.address.name} on a batch from {plan.queue.name}"
                invocation = self._invoke(plan, job, slot, groups)
                self.invocations.add(asyncio.create_task(invocation, name=name))
                started = True
        finally:
            if not started:
                self._slots.release(slot)
                await job.give_back(wait_ms=wait_ms)
        return started

    async def _invoke(self, plan: Plan, job: Job, slot: Slot, groups: set[str | None]) -> None:
        try:
            try:
                result = await job.run(self._runner)
            finally:
                self._busy_groups -= groups
            self._back_off_if_failing(plan, result)
            await job.settle(result)
        except AwsError as error:
            if isinstance(error, AccessDenied):
                self.replan()
            logger.warning("A batch from %s was not settled: %s", plan.queue.name, error.message)
        except Exception:
            logger.exception("A batch from %s was not settled", plan.queue.name)
        finally:
            self.invocations.discard(asyncio.current_task())
            self._slots.release(slot)

    def _back_off_if_failing(self, plan: Plan, result: Result) -> None:
        # As on AWS, a function that reports its own failures is not slowed down by errors.
        if result.status == "throttled" or (
            result.status == "failed" and not plan.mapping.report_batch_item_failures
        ):
            self._scaler.back_off(self._clock.steady_ms())

    def _free_slots(self, plan: Plan) -> int:
        """At most this many, since other mappings share the function's quotas."""
        free = [
            quota.limit - (len(self.invocations) if quota.per_node else self._running())
            for quota in function_quotas(plan.function, self._limits)
            if quota.limit is not None
        ]
        return min([self._scaler.limit - self._running(), *free])

    def _running(self) -> int:
        return len(self.invocations) + self._slots.held_elsewhere(self._quota_key)

    def _groups_counted_max(self, plan: Plan) -> int:
        """More groups than this fill every free slot's batch, so their number does not matter."""
        return max(1, self._free_slots(plan)) * _FIFO_BATCH_GROUPS_MAX

    def _observe(self, demand: Demand) -> None:
        now_ms = self._clock.steady_ms()
        self._scaler.observe(demand, running=self._running(), now_ms=now_ms)
