"""The actions on alarms."""

import json
from collections.abc import Iterator
from itertools import pairwise

from msgspec import structs

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import InvalidParameterValue, ResourceNotFoundException
from keepq.base.text import compact_json, excerpt
from keepq.http.service import Call
from keepq.resources.core import Core
from keepq.services.cloudwatch import shapes
from keepq.services.cloudwatch.alarm_rules import configured
from keepq.services.cloudwatch.documents import (
    ALARMS_MAX,
    AlarmEntry,
    Alarms,
    State,
    alarm_arn,
    all_actions,
)
from keepq.services.cloudwatch.errors import (
    InvalidFormat,
    InvalidNextToken,
    LimitExceeded,
    ValidationError,
)
from keepq.services.cloudwatch.evaluator import Evaluator
from keepq.services.cloudwatch.metrics import dimensions_of
from keepq.services.fanout.service import Fanout
from keepq.store.catalog import retried
from keepq.wire.paging import page

_KEY_MS_MAX = 10**15


class AlarmActions:
    def __init__(self, core: Core, alarms: Alarms, evaluator: Evaluator, fanout: Fanout) -> None:
        self.catalog = core.catalog
        self._clock = core.clock
        self._alarms = alarms
        self._evaluator = evaluator
        self._fanout = fanout

    @retried
    async def put(self, call: Call, request: shapes.PutMetricAlarm) -> None:
        caller, alarms = call.caller, self._alarms
        address = caller.address(request.alarm_name)
        await self.catalog.refresh()
        tags = {each.key: each.value for each in request.tags}
        context = {"cloudwatch:alarmactions": all_actions(request)}
        alarms.check_create(caller, address, "PutMetricAlarm", tags, context)
        present = entry.value if (entry := alarms.get(address)) else None
        alarm = configured(request, present, caller.account, self._clock.now_ms())
        if not present and len([*alarms.seen_from(caller.account, caller.region)]) >= ALARMS_MAX:
            raise LimitExceeded(f"An account may have {ALARMS_MAX:,} alarms in a region.")
        change = alarms.collection.put(address, alarm)
        for arn in all_actions(request):
            await self._fanout.check_may_use(caller, arn)
        await self.catalog.write(change)

    @retried
    async def delete(self, call: Call, request: shapes.DeleteAlarms) -> None:
        if found := await self._existing(call.caller, request.alarm_names, "DeleteAlarms"):
            await self.catalog.write(*(each.removed() for each in found))

    async def enable(self, call: Call, request: shapes.EnableAlarmActions) -> None:
        await self._switch(call.caller, request, enabled=True)

    async def disable(self, call: Call, request: shapes.DisableAlarmActions) -> None:
        await self._switch(call.caller, request, enabled=False)

    @retried
    async def set_state(self, call: Call, request: shapes.SetAlarmState) -> None:
        address = call.caller.address(request.alarm_name)
        alarm = await self._alarms.find(call.caller, address, "SetAlarmState")
        try:
            json.loads(request.state_reason_data or "{}")
        except (ValueError, RecursionError):
            raise InvalidFormat("StateReasonData must be JSON.") from None
        state = State(
            request.state_value,
            request.state_reason,
            self._clock.now_ms(),
            request.state_reason_data,
        )
        await self._evaluator.change(alarm, state)

    async def describe(self, call: Call, request: shapes.DescribeAlarms) -> shapes.Alarms:
        if request.alarm_names and request.alarm_name_prefix:
            raise ValidationError("Give either AlarmNames or AlarmNamePrefix, not both.")
        if request.alarm_names:
            named = await self._existing(call.caller, request.alarm_names, "DescribeAlarms")
        else:
            named = await self._alarms.find_all(call.caller, "DescribeAlarms")
        found, token = page(
            (each for each in named if _is_wanted(each, request)),
            lambda each: each.address.name,
            request.next_token,
            request.max_records,
            InvalidNextToken(),
        )
        return shapes.Alarms([*map(_described, found)], [], token)

    async def describe_for_metric(
        self, call: Call, request: shapes.DescribeAlarmsForMetric
    ) -> shapes.AlarmsForMetric:
        def watches_it(alarm: AlarmEntry) -> bool:
            stat = alarm.value.stat
            metric = stat.metric
            return (
                (metric.namespace, metric.metric_name) == (request.namespace, request.metric_name)
                and dimensions_of(metric.dimensions) == dimensions_of(request.dimensions)
                and (request.statistic or request.extended_statistic) in (None, stat.stat)
                and request.period in (None, stat.period)
                and request.unit in (None, stat.unit)
            )

        found = await self._alarms.find_all(call.caller, "DescribeAlarmsForMetric")
        found.sort(key=lambda each: each.address)
        return shapes.AlarmsForMetric([_described(each) for each in found if watches_it(each)])

    async def describe_history(
        self, call: Call, request: shapes.DescribeAlarmHistory
    ) -> shapes.AlarmHistory:
        if request.alarm_name:
            alarms = await self._existing(call.caller, [request.alarm_name], "DescribeAlarmHistory")
        else:
            alarms = await self._alarms.find_all(call.caller, "DescribeAlarmHistory")
        if request.alarm_types and "MetricAlarm" not in request.alarm_types:
            alarms = []
        sign = -1 if request.scan_by == "TimestampDescending" else 1
        keyed = [
            (f"{_KEY_MS_MAX + sign * round(item.timestamp * 1000):016} {50 + sign * number}", item)
            for alarm in alarms
            for number, item in enumerate(_history_of(alarm))
            if request.history_item_type in (None, item.history_item_type)
            and (request.start_date is None or item.timestamp >= request.start_date)
            and (request.end_date is None or item.timestamp <= request.end_date)
        ]
        found, token = page(
            keyed,
            lambda each: f"{each[0]} {each[1].alarm_name}",
            request.next_token,
            request.max_records,
            InvalidNextToken(),
        )
        return shapes.AlarmHistory([item for _, item in found], token)

    async def tag(self, call: Call, request: shapes.TagResource) -> shapes.Nothing:
        tags = {each.key: each.value for each in request.tags}
        await self._alarms.tag(call.caller, await self._tagged(call.caller, request), tags)
        return shapes.Nothing()

    async def untag(self, call: Call, request: shapes.UntagResource) -> shapes.Nothing:
        address = await self._tagged(call.caller, request)
        await self._alarms.untag(call.caller, address, request.tag_keys)
        return shapes.Nothing()

    async def list_tags(self, call: Call, request: shapes.ListTagsForResource) -> shapes.TagList:
        tags = await self._alarms.tags(call.caller, await self._tagged(call.caller, request))
        return shapes.TagList([shapes.Tag(*each) for each in tags.items()])

    async def _tagged(self, caller: Caller, request: shapes.ListTagsForResource) -> Address:
        """The actions on tags have another error for a missing alarm than the others do."""
        found = parse_arn(request.resource_arn, "cloudwatch")
        if found is None or not found.name.startswith("alarm:"):
            raise InvalidParameterValue(f"{excerpt(request.resource_arn)} is no ARN of an alarm.")
        address = found._replace(name=found.name.removeprefix("alarm:"))
        if await self._alarms.look_up(address) is None:
            self._alarms.check(caller, address, type(request).__name__)
            raise ResourceNotFoundException(f"The alarm {excerpt(address.name)} does not exist.")
        return address

    async def _existing(self, caller: Caller, names: list[str], action: str) -> list[AlarmEntry]:
        await self.catalog.refresh()
        addresses = [caller.address(name) for name in set(names)]
        for address in addresses:
            self._alarms.check(caller, address, action)
        return [entry for address in addresses if (entry := self._alarms.get(address))]

    @retried
    async def _switch(self, caller: Caller, request: shapes.OnAlarms, *, enabled: bool) -> None:
        changes = [
            each.replaced(settings=structs.replace(each.value.settings, actions_enabled=enabled))
            for each in await self._existing(caller, request.alarm_names, type(request).__name__)
        ]
        if changes:
            await self.catalog.write(*changes)


def _is_wanted(alarm: AlarmEntry, request: shapes.DescribeAlarms) -> bool:
    prefix = request.action_prefix
    return (
        alarm.address.name.startswith(request.alarm_name_prefix or "")
        and request.state_value in (None, alarm.value.state.value)
        and (not request.alarm_types or "MetricAlarm" in request.alarm_types)
        # Only composite alarms have parents or children.
        and not (request.children_of_alarm_name or request.parents_of_alarm_name)
        and (not prefix or any(arn.startswith(prefix) for arn in all_actions(alarm.value.settings)))
    )


def _described(alarm: AlarmEntry) -> shapes.MetricAlarm:
    state = alarm.value.state
    return shapes.MetricAlarm(
        **structs.asdict(alarm.value.settings),
        alarm_arn=alarm_arn(alarm.address),
        alarm_configuration_updated_timestamp=alarm.value.modified_at_ms / 1000,
        state_value=state.value,
        state_reason=state.reason,
        state_reason_data=state.reason_data,
        state_updated_timestamp=state.since_ms / 1000,
        state_transitioned_timestamp=state.since_ms / 1000,
    )


def _history_of(alarm: AlarmEntry) -> Iterator[shapes.AlarmHistoryItem]:
    def described(state: State) -> dict[str, object]:
        return {"stateValue": state.value, "stateReason": state.reason}

    for old, new in pairwise(alarm.value.states):
        data = {"version": "1.0", "oldState": described(old), "newState": described(new)}
        yield shapes.AlarmHistoryItem(
            alarm_name=alarm.address.name,
            alarm_type="MetricAlarm",
            timestamp=new.since_ms / 1000,
            history_item_type="StateUpdate",
            history_summary=f"Alarm updated from {old.value} to {new.value}",
            history_data=compact_json(data),
        )
