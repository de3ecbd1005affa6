"""The actions on log groups themselves."""

from keepq.auth.authorizer import tagging_context
from keepq.auth.conditions import ConditionContext
from keepq.base.address import Address, Caller
from keepq.base.text import excerpt
from keepq.http.service import Call
from keepq.services.logs import chunks, shapes
from keepq.services.logs.groups import (
    GroupEntry,
    InvalidParameterException,
    LogGroup,
    ResourceAlreadyExistsException,
    check_retention,
    group_arn,
    parse_group_arn,
)
from keepq.services.logs.service import Logs
from keepq.store.catalog import retried
from keepq.store.items import ExpirePartition
from keepq.wire.paging import page


def bad_token() -> InvalidParameterException:
    return InvalidParameterException("The specified nextToken is invalid.")


def address_of(caller: Caller, name_or_arn: str) -> Address:
    return _of_arn(name_or_arn) if name_or_arn.startswith("arn:") else caller.address(name_or_arn)


def _of_arn(arn: str) -> Address:
    if (address := parse_group_arn(arn)) is None:
        raise InvalidParameterException(f"{excerpt(arn)} is not the ARN of a log group.")
    return address


class GroupActions:
    def __init__(self, logs: Logs) -> None:
        self.catalog = logs.core.catalog
        self._core = logs.core
        self._groups = logs.groups

    @retried
    async def create(self, call: Call, request: shapes.CreateLogGroup) -> None:
        address = call.caller.address(request.log_group_name)
        await self.catalog.refresh()
        self._groups.check_create(call.caller, address, "CreateLogGroup", request.tags)
        self._groups.kind.tags.check(request.tags)
        if request.kms_key_id:
            raise InvalidParameterException(
                "keepq encrypts all logs under its master key. Leave kmsKeyId out."
            )
        if request.deletion_protection_enabled:
            raise InvalidParameterException(
                "keepq has no deletion protection. Deny logs:DeleteLogGroup in a policy instead."
            )
        if self._groups.get(address) is not None:
            raise ResourceAlreadyExistsException("The specified log group already exists")
        group = LogGroup(
            created_at_ms=self._core.clock.now_ms(),
            tags=request.tags,
            group_class=request.log_group_class or "STANDARD",
        )
        await self.catalog.write(self._groups.collection.put(address, group))

    async def describe(self, call: Call, request: shapes.DescribeLogGroups) -> shapes.Groups:
        prefix, part = request.log_group_name_prefix or "", request.log_group_name_pattern or ""
        if prefix and part:
            raise InvalidParameterException(
                "LogGroup name prefix and LogGroup name pattern are mutually exclusive parameters."
            )
        names = {address_of(call.caller, each).name for each in request.log_group_identifiers or ()}
        found = (
            group
            for group in await self._groups.find_all(call.caller, "DescribeLogGroups")
            if group.address.name.startswith(prefix)
            and part in group.address.name
            and (not names or group.address.name in names)
            and request.log_group_class in (None, group.value.group_class)
        )
        size = request.limit or shapes.PAGE_MAX
        groups, token = page(found, _name, request.next_token, size, bad_token())
        sizes = await self._core.store.partition_sizes(chunks.PARTITIONS)
        stored = {partition: size.size_bytes for partition, size in sizes.items()}
        return shapes.Groups(
            [_described(each, stored.get(chunks.events_of(each.id), 0)) for each in groups], token
        )

    @retried
    async def delete(self, call: Call, request: shapes.DeleteLogGroup) -> None:
        group = await self._find(call, request.log_group_name, "DeleteLogGroup")
        partitions = chunks.events_of(group.id), chunks.streams_of(group.id)
        await self.catalog.write(group.removed(), *map(ExpirePartition, partitions))

    @retried
    async def put_retention(self, call: Call, request: shapes.PutRetentionPolicy) -> None:
        group = await self._find(call, request.log_group_name, "PutRetentionPolicy")
        check_retention(request.retention_in_days)
        await self._groups.save(group, retention_days=request.retention_in_days)

    @retried
    async def delete_retention(self, call: Call, request: shapes.DeleteRetentionPolicy) -> None:
        group = await self._find(call, request.log_group_name, "DeleteRetentionPolicy")
        await self._groups.save(group, retention_days=None)

    async def describe_subscription_filters(
        self, call: Call, request: shapes.DescribeSubscriptionFilters
    ) -> shapes.SubscriptionFilters:
        """There are none, but Serverless asks before it deploys a `cloudwatchLog` event."""
        await self._find(call, request.log_group_name, "DescribeSubscriptionFilters")
        return shapes.SubscriptionFilters([])

    async def tag(self, call: Call, request: shapes.TagResource) -> None:
        await self._groups.tag(call.caller, _of_arn(request.resource_arn), request.tags)

    async def untag(self, call: Call, request: shapes.UntagResource) -> None:
        await self._groups.untag(call.caller, _of_arn(request.resource_arn), request.tag_keys)

    async def list_tags(self, call: Call, request: shapes.ListTagsForResource) -> shapes.TagList:
        return shapes.TagList(await self._groups.tags(call.caller, _of_arn(request.resource_arn)))

    # These three are the older forms, and policies know them by their own names.

    @retried
    async def tag_by_name(self, call: Call, request: shapes.TagLogGroup) -> None:
        context = tagging_context(request.tags)
        group = await self._find(call, request.log_group_name, "TagLogGroup", context)
        tags = group.value.tags | request.tags
        self._groups.kind.tags.check(tags)
        await self._groups.save(group, tags=tags)

    @retried
    async def untag_by_name(self, call: Call, request: shapes.UntagLogGroup) -> None:
        context = {"aws:tagkeys": request.tags}
        group = await self._find(call, request.log_group_name, "UntagLogGroup", context)
        kept = {key: value for key, value in group.value.tags.items() if key not in request.tags}
        await self._groups.save(group, tags=kept)

    async def list_tags_by_name(
        self, call: Call, request: shapes.ListTagsLogGroup
    ) -> shapes.TagList:
        group = await self._find(call, request.log_group_name, "ListTagsLogGroup")
        return shapes.TagList(group.value.tags)

    async def _find(
        self, call: Call, name: str, action: str, context: ConditionContext | None = None
    ) -> GroupEntry:
        return await self._groups.find(call.caller, call.caller.address(name), action, context)


def _name(group: GroupEntry) -> str:
    return group.address.name


def _described(group: GroupEntry, stored_bytes: int) -> shapes.Group:
    return shapes.Group(
        log_group_name=group.address.name,
        creation_time=group.value.created_at_ms,
        metric_filter_count=0,
        arn=f"{group_arn(group.address)}:*",
        log_group_arn=group_arn(group.address),
        stored_bytes=stored_bytes,
        log_group_class=group.value.group_class,
        retention_in_days=group.value.retention_days,
    )
