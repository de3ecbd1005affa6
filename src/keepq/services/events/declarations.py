"""Brings the catalog into line with the buses that keepq.toml declares."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from keepq.base.address import Address
from keepq.base.errors import AwsError, StartupError
from keepq.services.events.checks import check_declaration
from keepq.services.events.directory import BusDirectory
from keepq.services.events.documents import (
    Bus,
    BusDeclaration,
    Rule,
    RuleDeclaration,
    Target,
    rule_address,
)
from keepq.store.catalog import Catalog, retried
from keepq.store.records import Put, Remove


class BusDeclarations:
    """What the file no longer says is undone. What came through the API stays, as do buses."""

    def __init__(self, catalog: Catalog, directory: BusDirectory) -> None:
        self.catalog = catalog
        self._directory = directory

    @retried
    async def apply(
        self, declarations: Sequence[BusDeclaration], *, account: str, region: str
    ) -> None:
        """In one transaction. Raises `StartupError`."""
        await self.catalog.refresh()
        wanted: dict[Address, BusDeclaration | None] = {
            bus.address: None for bus in self._directory.buses if bus.value.declaration
        }
        for declaration in declarations:
            _check(declaration)
            declared = self._directory.declared(account, declaration.name)
            address = declared.address if declared else Address(account, region, declaration.name)
            wanted[address] = declaration
        changes: list[Put | Remove] = []
        for address, each in wanted.items():
            of_rules = list(self._rule_changes(address, each.rules if each else ()))
            present = self._directory.get(address)
            bus = self._directory.value_of(address)
            planned = _planned_bus(bus, each) if each else bus
            if of_rules or present is None or planned != bus:
                changes += [*of_rules, self._directory.saved(address, planned)]
        if changes:
            await self.catalog.write(*changes)

    def _rule_changes(
        self, bus: Address, declarations: Sequence[RuleDeclaration]
    ) -> Iterator[Put | Remove]:
        left = dict(self._directory.own_rules(bus))
        for declaration in declarations:
            present = left.pop(declaration.name, None)
            rule = present.value if present else Rule(pattern=declaration.pattern)
            if (planned := _planned_rule(rule, declaration)) != rule:
                yield self._directory.rules.put(rule_address(bus, declaration.name), planned)
        for entry in left.values():
            if entry.value.declaration is not None:
                kept = _undeclared_targets(entry.value)
                yield entry.replaced(targets=kept, declaration=None) if kept else entry.removed()


def _check(declaration: BusDeclaration) -> None:
    try:
        check_declaration(declaration)
    except AwsError as error:
        raise StartupError(
            f"The declared bus {declaration.name} cannot be set up: {error.message}"
            " Correct its table in the config file."
        ) from error


def _planned_bus(bus: Bus, declaration: BusDeclaration) -> Bus:
    return replace(bus, **_labels(bus, declaration), declaration=replace(declaration, rules=()))


def _planned_rule(rule: Rule, declaration: RuleDeclaration) -> Rule:
    ids = {target.id for target in declaration.targets}
    kept = [target for target in _undeclared_targets(rule) if target.id not in ids]
    return replace(
        rule,
        **_labels(rule, declaration),
        pattern=declaration.pattern,
        state="ENABLED" if declaration.enabled else "DISABLED",
        targets=(*declaration.targets, *kept),
        declaration=declaration,
    )


def _labels(
    present: Bus | Rule, declaration: BusDeclaration | RuleDeclaration
) -> dict[str, object]:
    earlier = present.declaration or BusDeclaration(name=declaration.name)
    kept_tags = {key: value for key, value in present.tags.items() if key not in earlier.tags}
    kept_description = present.description if earlier.description is None else None
    return {
        "tags": kept_tags | declaration.tags,
        "description": declaration.description or kept_description,
    }


def _undeclared_targets(rule: Rule) -> tuple[Target, ...]:
    declared = {target.id for target in rule.declaration.targets} if rule.declaration else set()
    return tuple(target for target in rule.targets if target.id not in declared)
