"""Evaluates alarms as each minute ends, and publishes their changes.

Every node does so, from the same rows. A change and its notifications are one transaction that
names the alarm's version, so just one node makes it. An alarm that stays as it is costs no write.
"""

import logging

from msgspec import structs

from keepq.base.address import Address
from keepq.base.errors import AwsError, ServiceUnavailable
from keepq.base.log_throttle import LogThrottle
from keepq.base.tasks import TimeSlice
from keepq.encryption.master_key import Unreadable
from keepq.resources.core import Core
from keepq.services.cloudwatch import alarm_rules, notifications
from keepq.services.cloudwatch.documents import AlarmEntry, Alarms, State
from keepq.services.cloudwatch.metrics import Metrics, in_unit, metric_id
from keepq.services.fanout.routes import Delivery
from keepq.services.fanout.service import Fanout
from keepq.store.catalog import retried
from keepq.telemetry.history import SAVE_EVERY_MS
from keepq.telemetry.time_series import MINUTE_MS, floor_ms

_STATES_KEPT = 11
_CLUSTER_DELAY_MS = 2 * SAVE_EVERY_MS
"""For the other nodes to save the minute that has ended."""
_MISSED_EVALUATIONS_MAX = 30

logger = logging.getLogger(__name__)


class Evaluator:
    def __init__(self, core: Core, alarms: Alarms, metrics: Metrics, fanout: Fanout) -> None:
        self.catalog = core.catalog
        self._clock = core.clock
        self._history = core.history
        self._alarms = alarms
        self._metrics = metrics
        self._fanout = fanout
        self._delay_ms = 0 if core.leases is None else _CLUSTER_DELAY_MS
        self._evaluated_ms = self._minute_ms()
        self._log_throttle = LogThrottle(core.clock)

    async def run(self) -> None:
        while True:
            at_ms = self._minute_ms()
            if at_ms > self._evaluated_ms:
                await self._evaluate_all(at_ms)
            self._evaluated_ms = at_ms
            await self._clock.sleep(at_ms + MINUTE_MS + self._delay_ms - self._clock.now_ms())

    async def change(self, alarm: AlarmEntry, state: State) -> None:
        """Raises `Conflict` if the alarm has changed since it was found."""
        before = alarm.value.state
        if state.value == before.value:
            state = structs.replace(state, since_ms=before.since_ms)
            await self._alarms.save(alarm, states=(*alarm.value.states[:-1], state))
            return
        write = alarm.replaced(states=(*alarm.value.states, state)[-_STATES_KEPT:])
        await self._fanout.deliver(
            [Delivery(alarm.key, notifications.copies(alarm, state))], [write]
        )
        logger.info("The alarm %s is now %s. %s", alarm.address.name, state.value, state.reason)
        await self.catalog.refresh()

    def _minute_ms(self) -> int:
        return floor_ms(self._clock.now_ms() - self._delay_ms)

    async def _evaluate_all(self, at_ms: int) -> None:
        await self._history.catch_up()
        await self.catalog.refresh()
        time_slice = TimeSlice()
        for address in [each.address for each in self._alarms]:
            try:
                await self._evaluate(address, at_ms)
            except ServiceUnavailable:
                raise
            except (AwsError, Unreadable) as error:
                if self._log_throttle.take(address):
                    logger.warning("The alarm %s could not be evaluated: %s", address.name, error)
            if time_slice.is_over():
                await time_slice.pause()

    @retried
    async def _evaluate(self, address: Address, at_ms: int) -> None:
        alarm = self._alarms.get(address)
        if alarm is None:
            return
        stat, range_ms = alarm.value.stat, alarm_rules.range_ms(alarm.value)
        # After a jump of the clock or a stall, what happened just before it must still be seen.
        since_ms = max(self._evaluated_ms, alarm.value.state.since_ms, alarm.value.modified_at_ms)
        missed = range(floor_ms(since_ms) + MINUTE_MS, at_ms, stat.period * 1000)
        for times_ms in (missed[:_MISSED_EVALUATIONS_MAX], [at_ms] if at_ms > since_ms else []):
            if not times_ms:
                continue
            by_unit = await self._metrics.read(
                metric_id(address, stat.metric),
                times_ms[0] - range_ms,
                times_ms[-1],
                idle_as_zero=True,
            )
            for each_ms in times_ms:
                state = alarm_rules.evaluate(alarm.value, in_unit(by_unit, stat.unit), each_ms)
                if state is None or state.value == alarm.value.state.value:
                    continue
                await self.change(alarm, state)
                changed = self._alarms.get(address)
                if changed is None or changed.value.settings != alarm.value.settings:
                    return
                alarm = changed
                if alarm.value.state != state:  # Another node has gone further.
                    await self._evaluate(address, at_ms)
                    return
