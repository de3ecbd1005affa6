"""Creates, changes and deletes rules and their targets."""

from collections.abc import Sequence

from msgspec.structs import replace

from keepq.auth.evaluation import tagging_context
from keepq.base.address import Address, Caller
from keepq.services.events.checks import check_tags, check_targets, compile_rule_pattern
from keepq.services.events.directory import BusDirectory, Name, RuleEntry
from keepq.services.events.documents import (
    RULES_MAX,
    TARGETS_MAX,
    Rule,
    Target,
    rule_address,
    split_rule_address,
)
from keepq.services.events.errors import LimitExceededException, ValidationException
from keepq.store.catalog import Catalog, retried
from keepq.store.records import Put, Remove


class RuleAdmin:
    def __init__(self, catalog: Catalog, directory: BusDirectory) -> None:
        self.catalog = catalog
        self._directory = directory

    @retried
    async def put(self, caller: Caller, bus: Address, name: str, rule: Rule) -> Address:
        """A rule that exists keeps its tags and targets."""
        named, facts = Name(bus, name), tagging_context(rule.tags)
        bus = await self._directory.find_bus(caller, named, "PutRule", facts)
        if rule.tags:
            self._directory.check(caller, named, "TagResource", facts)
        check_tags(rule.tags)
        compile_rule_pattern(rule.pattern)
        address = rule_address(bus, name)
        if present := self._directory.rule(bus, name):
            address, old = present.address, present.value
            rule = replace(rule, tags=old.tags, targets=old.targets, declaration=old.declaration)
        elif len(self._directory.own_rules(bus)) >= RULES_MAX:
            raise LimitExceededException
        await self._write(self._directory.rules.put(address, rule))
        return address

    async def seen_on(self, caller: Caller, bus: Address, action: str) -> list[RuleEntry]:
        bus = await self._directory.find_bus(caller, Name(bus, "*"), action)
        return list(self._directory.rules_seen_on(bus))

    @retried
    async def set_enabled(self, caller: Caller, name: Name, *, enabled: bool) -> None:
        action, state = ("EnableRule", "ENABLED") if enabled else ("DisableRule", "DISABLED")
        rule = await self._directory.find_rule(caller, name, action)
        await self._write(rule.replaced(state=state))

    @retried
    async def delete(self, caller: Caller, bus: Address, name: str) -> None:
        bus = await self._directory.find_bus(caller, Name(bus, name), "DeleteRule")
        if rule := self._directory.rule(bus, name):
            if rule.value.targets:
                raise ValidationException("Rule can't be deleted since it has targets.")
            await self._write(rule.removed())

    @retried
    async def put_targets(self, caller: Caller, name: Name, targets: Sequence[Target]) -> None:
        """As on AWS, the queues are not looked at until there is an event for them."""
        # A dead-letter queue gets the events too, so a condition on targets must hold for it.
        arns = [arn for each in targets for arn in (each.arn, each.dead_letter_arn) if arn]
        facts = {"events:targetarn": arns}
        rule = await self._directory.find_rule(caller, name, "PutTargets", facts)
        merged = {target.id: target for target in (*rule.value.targets, *targets)}
        if len(merged) > max(TARGETS_MAX, len(rule.value.targets)):
            raise LimitExceededException
        check_targets(targets)
        await self._write(rule.replaced(targets=tuple(merged.values())))

    @retried
    async def remove_targets(self, caller: Caller, name: Name, ids: Sequence[str]) -> None:
        rule = await self._directory.find_rule(caller, name, "RemoveTargets")
        kept = tuple(target for target in rule.value.targets if target.id not in ids)
        await self._write(rule.replaced(targets=kept))

    async def _write(self, change: Put | Remove) -> None:
        bus, _ = split_rule_address(change.key.address)
        await self.catalog.write(change, self._directory.saved(bus))
