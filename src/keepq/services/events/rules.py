"""The actions on rules and their targets."""

from collections.abc import Iterator

from msgspec.structs import asdict, astuple, replace

from keepq.auth.authorizer import tagging_context
from keepq.base.address import Address
from keepq.http.service import Call
from keepq.services.events import shapes
from keepq.services.events.buses import page_of, tags_of
from keepq.services.events.checks import (
    ONLY_TARGETS,
    TAG_RULES,
    check_not_own_bus,
    check_schedule,
    check_targets,
    compile_rule_pattern,
)
from keepq.services.events.directory import RuleEntry, Rules, bus_address
from keepq.services.events.documents import (
    RULES_MAX,
    TARGETS_MAX,
    RetryPolicy,
    Rule,
    Target,
    Transformer,
    rule_address,
    rule_arn,
    split_rule_address,
)
from keepq.services.events.errors import LimitExceededException, ValidationException
from keepq.services.fanout.routes import parse_target
from keepq.services.fanout.targets import Targets
from keepq.store.catalog import retried


class RuleActions:
    def __init__(self, rules: Rules, targets: Targets) -> None:
        self._targets = targets
        self.catalog = rules.catalog
        self._rules = rules

    @retried
    async def put(self, call: Call, request: shapes.PutRule) -> shapes.RuleArn:
        """A rule that exists keeps its tags and targets."""
        if not (request.event_pattern or request.schedule_expression):
            raise ValidationException(
                "Parameter(s) EventPattern or ScheduleExpression must be specified."
            )
        rule = Rule(
            pattern=request.event_pattern or None,
            schedule=request.schedule_expression or None,
            state=request.state,
            description=request.description,
            role_arn=request.role_arn,
            tags=tags_of(request.tags),
        )
        named, context = _address(call, request, request.name), tagging_context(rule.tags)
        bus = await self._rules.find_bus(call.caller, named, "PutRule", context)
        if rule.tags:
            self._rules.check(call.caller, named, "TagResource", context)
        TAG_RULES.check(rule.tags)
        if rule.pattern:
            compile_rule_pattern(rule.pattern)
        if rule.schedule:
            check_schedule(rule.schedule, bus.address)
        address = rule_address(bus.address, request.name)
        if present := self._rules.get(address):
            address, old = present.address, present.value
            rule = replace(
                rule,
                tags=old.tags,
                targets=old.targets,
                series=old.series,
                declaration=old.declaration,
            )
        elif len(self._rules.own(bus.address)) >= RULES_MAX:
            raise LimitExceededException
        await self._rules.put(address, rule)
        return shapes.RuleArn(rule_arn(address))

    async def describe(self, call: Call, request: shapes.DescribeRule) -> shapes.RuleDescription:
        address = _address(call, request, request.name)
        rule = await self._rules.find(call.caller, address, "DescribeRule")
        return _described(rule, created_by=rule.address.account)

    @retried
    async def enable(self, call: Call, request: shapes.EnableRule) -> None:
        address = _address(call, request, request.name)
        rule = await self._rules.find(call.caller, address, "EnableRule")
        await self._rules.save(rule, state="ENABLED")

    @retried
    async def disable(self, call: Call, request: shapes.DisableRule) -> None:
        address = _address(call, request, request.name)
        rule = await self._rules.find(call.caller, address, "DisableRule")
        await self._rules.save(rule, state="DISABLED")

    @retried
    async def delete(self, call: Call, request: shapes.DeleteRule) -> None:
        address = _address(call, request, request.name)
        await self._rules.find_bus(call.caller, address, "DeleteRule")
        if rule := self._rules.get(address):
            if rule.value.targets:
                raise ValidationException("Rule can't be deleted since it has targets.")
            await self._rules.write(rule.removed())

    async def list_rules(self, call: Call, request: shapes.ListRules) -> shapes.RuleList:
        rules = await self._find_all(call, request, "ListRules")
        shown, token = page_of(rules, _name_of, request, request.name_prefix)
        return shapes.RuleList([_described(rule) for rule in shown], token)

    async def list_by_target(
        self, call: Call, request: shapes.ListRuleNamesByTarget
    ) -> shapes.RuleNames:
        names = [
            _name_of(rule)
            for rule in await self._find_all(call, request, "ListRuleNamesByTarget")
            if any(target.arn == request.target_arn for target in rule.value.targets)
        ]
        return shapes.RuleNames(*page_of(names, str, request))

    @retried
    async def put_targets(self, call: Call, request: shapes.PutTargets) -> shapes.TargetsChanged:
        """As on AWS, the targets need not exist until there is an event for them."""
        address = _address(call, request, request.rule)
        targets = [target_of(each) for each in request.targets]
        # A dead-letter queue gets the events too, so a condition on targets must hold for it.
        arns = [arn for each in targets for arn in (each.arn, each.dead_letter_arn) if arn]
        rule = await self._rules.find(
            call.caller, address, "PutTargets", {"events:targetarn": arns}
        )
        merged = {target.id: target for target in (*rule.value.targets, *targets)}
        if len(merged) > max(TARGETS_MAX, len(rule.value.targets)):
            raise LimitExceededException
        check_targets(targets)
        for target in filter(None, (parse_target(each.arn) for each in targets)):
            check_not_own_bus(self._targets.resolved(target), split_rule_address(rule.address)[0])
            if target.kind != "queue":
                await self._targets.check_may_use(call.caller, target.arn)
        await self._rules.save(rule, targets=tuple(merged.values()))
        return shapes.TargetsChanged(0, [])

    @retried
    async def remove_targets(
        self, call: Call, request: shapes.RemoveTargets
    ) -> shapes.TargetsChanged:
        address = _address(call, request, request.rule)
        rule = await self._rules.find(call.caller, address, "RemoveTargets")
        kept = tuple(target for target in rule.value.targets if target.id not in request.ids)
        await self._rules.save(rule, targets=kept)
        return shapes.TargetsChanged(0, [])

    async def list_targets(
        self, call: Call, request: shapes.ListTargetsByRule
    ) -> shapes.TargetList:
        address = _address(call, request, request.rule)
        rule = await self._rules.find(call.caller, address, "ListTargetsByRule")
        shown, token = page_of(rule.value.targets, lambda target: target.id, request)
        return shapes.TargetList([_shown(target) for target in shown], token)

    async def _find_all(
        self, call: Call, request: shapes.PagedOnBus, action: str
    ) -> Iterator[RuleEntry]:
        bus = await self._rules.find_bus(call.caller, _address(call, request, "*"), action)
        return self._rules.seen_on(bus.address)


def _address(call: Call, request: shapes.OnBus | shapes.PagedOnBus, name: str) -> Address:
    return rule_address(bus_address(call.caller, request.event_bus_name), name)


def _name_of(rule: RuleEntry) -> str:
    return split_rule_address(rule.address)[1]


def _described(rule: RuleEntry, created_by: str | None = None) -> shapes.RuleDescription:
    bus, name = split_rule_address(rule.address)
    return shapes.RuleDescription(
        name=name,
        arn=rule_arn(rule.address),
        event_pattern=rule.value.pattern,
        schedule_expression=rule.value.schedule,
        state=rule.value.state,
        event_bus_name=bus.name,
        description=rule.value.description,
        role_arn=rule.value.role_arn,
        created_by=created_by,
    )


def target_of(given: shapes.Target) -> Target:
    # Of a target's members, only the parameters of other kinds of target are left as plain maps.
    if any(isinstance(member, dict) for member in asdict(given).values()):
        raise ValidationException(
            f"{ONLY_TARGETS} Target {given.id} has the parameters of another service."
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
