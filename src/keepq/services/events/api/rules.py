"""The actions on rules and their targets."""

from msgspec.structs import asdict, astuple

from keepq.http.service import Call
from keepq.services.events import shapes
from keepq.services.events.api.buses import tags_of
from keepq.services.events.api.paging import page
from keepq.services.events.directory import Name, RuleEntry, bus_address
from keepq.services.events.documents import (
    RetryPolicy,
    Rule,
    Target,
    Transformer,
    rule_arn,
    split_rule_address,
)
from keepq.services.events.errors import ValidationException
from keepq.services.events.service import Buses


class RuleHandlers:
    def __init__(self, buses: Buses) -> None:
        self._rules = buses.rules
        self._directory = buses.directory

    async def put(self, call: Call, request: shapes.PutRule) -> shapes.RuleArn:
        if request.schedule_expression:
            raise ValidationException(
                "keepq does not support schedules. Give the rule an EventPattern"
                " and no ScheduleExpression."
            )
        if not request.event_pattern:
            raise ValidationException(
                "Parameter(s) EventPattern or ScheduleExpression must be specified."
            )
        rule = Rule(
            pattern=request.event_pattern,
            state=request.state,
            description=request.description,
            role_arn=request.role_arn,
            tags=tags_of(request.tags),
        )
        bus = bus_address(call.caller, request.event_bus_name)
        return shapes.RuleArn(rule_arn(await self._rules.put(call.caller, bus, request.name, rule)))

    async def describe(self, call: Call, request: shapes.DescribeRule) -> shapes.RuleDescription:
        name = _named(call, request.event_bus_name, request.name)
        rule = await self._directory.find_rule(call.caller, name, "DescribeRule")
        return _described(rule, created_by=rule.address.account)

    async def enable(self, call: Call, request: shapes.EnableRule) -> None:
        name = _named(call, request.event_bus_name, request.name)
        await self._rules.set_enabled(call.caller, name, enabled=True)

    async def disable(self, call: Call, request: shapes.DisableRule) -> None:
        name = _named(call, request.event_bus_name, request.name)
        await self._rules.set_enabled(call.caller, name, enabled=False)

    async def delete(self, call: Call, request: shapes.DeleteRule) -> None:
        bus = bus_address(call.caller, request.event_bus_name)
        await self._rules.delete(call.caller, bus, request.name)

    async def list_rules(self, call: Call, request: shapes.ListRules) -> shapes.RuleList:
        bus = bus_address(call.caller, request.event_bus_name)
        rules = await self._rules.seen_on(call.caller, bus, "ListRules")
        shown, token = page(rules, _name_of, request, request.name_prefix)
        return shapes.RuleList([_described(rule) for rule in shown], token)

    async def list_by_target(
        self, call: Call, request: shapes.ListRuleNamesByTarget
    ) -> shapes.RuleNames:
        bus = bus_address(call.caller, request.event_bus_name)
        names = [
            _name_of(rule)
            for rule in await self._rules.seen_on(call.caller, bus, "ListRuleNamesByTarget")
            if any(target.arn == request.target_arn for target in rule.value.targets)
        ]
        return shapes.RuleNames(*page(names, str, request))

    async def put_targets(self, call: Call, request: shapes.PutTargets) -> shapes.TargetsChanged:
        name = _named(call, request.event_bus_name, request.rule)
        await self._rules.put_targets(call.caller, name, [_read(each) for each in request.targets])
        return shapes.TargetsChanged(0, [])

    async def remove_targets(
        self, call: Call, request: shapes.RemoveTargets
    ) -> shapes.TargetsChanged:
        name = _named(call, request.event_bus_name, request.rule)
        await self._rules.remove_targets(call.caller, name, request.ids)
        return shapes.TargetsChanged(0, [])

    async def list_targets(
        self, call: Call, request: shapes.ListTargetsByRule
    ) -> shapes.TargetList:
        name = _named(call, request.event_bus_name, request.rule)
        rule = await self._directory.find_rule(call.caller, name, "ListTargetsByRule")
        shown, token = page(rule.value.targets, lambda target: target.id, request)
        return shapes.TargetList([_shown(target) for target in shown], token)


def _named(call: Call, bus: str | None, rule: str) -> Name:
    return Name(bus_address(call.caller, bus), rule)


def _name_of(rule: RuleEntry) -> str:
    return split_rule_address(rule.address)[1]


def _described(rule: RuleEntry, created_by: str | None = None) -> shapes.RuleDescription:
    bus, name = split_rule_address(rule.address)
    return shapes.RuleDescription(
        name=name,
        arn=rule_arn(rule.address),
        event_pattern=rule.value.pattern,
        state=rule.value.state,
        event_bus_name=bus.name,
        description=rule.value.description,
        role_arn=rule.value.role_arn,
        created_by=created_by,
    )


def _read(given: shapes.Target) -> Target:
    # Of a target's members, only the parameters of other kinds of target are left as plain maps.
    if any(isinstance(member, dict) for member in asdict(given).values()):
        raise ValidationException(
            f"keepq supports only SQS queues as targets, and target {given.id}"
            " has the parameters of another service."
        )
    transformer = retry_policy = None
    if written := given.input_transformer:
        transformer = Transformer(template=written.input_template, paths=written.input_paths_map)
    if retry := given.retry_policy:
        retry_policy = RetryPolicy(
            attempts=retry.maximum_retry_attempts, age_s=retry.maximum_event_age_in_seconds
        )
    return Target(
        id=given.id,
        arn=given.arn,
        input=given.input,
        input_path=given.input_path,
        transformer=transformer,
        group_id=(given.sqs_parameters.message_group_id or None) if given.sqs_parameters else None,
        dead_letter_arn=given.dead_letter_config.arn if given.dead_letter_config else None,
        role_arn=given.role_arn,
        retry_policy=retry_policy,
    )


def _shown(target: Target) -> shapes.Target:
    shown = shapes.Target(target.id, target.arn, target.role_arn, target.input, target.input_path)
    if target.transformer:
        shown.input_transformer = shapes.InputTransformer(*astuple(target.transformer))
    if target.group_id:
        shown.sqs_parameters = shapes.SqsParameters(target.group_id)
    if target.dead_letter_arn:
        shown.dead_letter_config = shapes.DeadLetterConfig(target.dead_letter_arn)
    if target.retry_policy:
        shown.retry_policy = shapes.RetryPolicy(*astuple(target.retry_policy))
    return shown
