"""Plans declared log groups. A dropped one goes, with its events."""

import re

from msgspec import Struct, structs

from keepq.base.address import Address
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    SpecError,
    Specs,
    blaming,
    merged_tags,
)
from keepq.resources.tags import Tags
from keepq.services.logs.groups import (
    LOG_GROUP,
    NAME,
    NAME_LENGTH_MAX,
    LogGroup,
    check_retention,
)


class LogGroupSpec(Struct, frozen=True, kw_only=True):
    name: str
    retention_days: int | None = None
    tags: Tags = {}
    group_class: str = "STANDARD"


LOG_GROUPS: Declarable[LogGroup] = Declarable(
    LOG_GROUP.name,
    LogGroup,
    LogGroupSpec,
    from_config_file=lambda group: None,
    is_implicit=lambda group: group.made_by_output,
)


def plan(change_set: ChangeSet, specs: Specs) -> None:
    groups, owner = change_set.view(LOG_GROUPS), change_set.owner
    for where, spec in specs.of(LOG_GROUP.name).items():
        _check(where, spec)
        address = Address(owner.account, owner.region, spec.name)
        earlier = groups.claim(where, address)
        present = groups.get(address) or LogGroup(created_at_ms=change_set.now_ms)
        group = structs.replace(
            present,
            retention_days=spec.retention_days,
            tags=merged_tags(present.tags, earlier, spec.tags),
            group_class=spec.group_class,
        )
        groups.declare(address, group, spec, _keys)
    for address in groups.dropped():
        groups.delete(address)


def _check(where: str, spec: LogGroupSpec) -> None:
    if len(spec.name) > NAME_LENGTH_MAX or not re.fullmatch(NAME, spec.name):
        raise SpecError(f"{where}.name", "use up to 512 letters, digits and . - _ / #")
    if spec.retention_days is not None:
        with blaming(f"{where}.retention_days", "one of those"):
            check_retention(spec.retention_days)
    with blaming(f"{where}.tags", 'tags such as { team = "checkout" }'):
        LOG_GROUP.tags.check(spec.tags)


def _keys(group: LogGroup) -> Keys:
    return {"retention_days": group.retention_days, "tags": group.tags, "class": group.group_class}
