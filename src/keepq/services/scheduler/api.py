"""The actions on schedules, groups and tags."""

from base64 import b64decode, urlsafe_b64encode

from msgspec.structs import asdict

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied, AwsError, InvalidParameterValue
from keepq.base.text import excerpt
from keepq.encryption.master_key import Unreadable
from keepq.http.rest import RestJsonProtocol, Route
from keepq.http.service import Call, Service
from keepq.services.scheduler import shapes
from keepq.services.scheduler.checks import START_LATE_MS_MAX, TAG_RULES, configured, timing_of
from keepq.services.scheduler.directory import Stored
from keepq.services.scheduler.documents import (
    GROUPS_MAX,
    Group,
    Schedule,
    completed_place,
    group_arn,
    group_of,
    item_place,
    name_of,
    partition_of,
    schedule_address,
    schedule_arn,
    timetable_changes,
)
from keepq.services.scheduler.errors import (
    ConflictException,
    ServiceQuotaExceededException,
    ValidationException,
    no_such_group,
    no_such_schedule,
)
from keepq.services.scheduler.service import PRINCIPAL, Scheduler
from keepq.store.catalog import Entry, retried
from keepq.store.items import ABSENT, Change, ExpirePartition, RemoveItem
from keepq.wire.errors import error_text
from keepq.wire.paging import page

_BAD_TOKEN = "The NextToken is not valid."
_EXAMINED_PER_PAGE_MAX = 5_000
"""A filter by state may match few of very many."""


class ScheduleActions:
    def __init__(self, scheduler: Scheduler) -> None:
        self.catalog = scheduler.core.catalog
        self._core = scheduler.core
        self._scheduler = scheduler
        self._groups, self._schedules = scheduler.groups, scheduler.schedules

    @retried
    async def create(self, call: Call, request: shapes.CreateSchedule) -> shapes.ScheduleArn:
        group, address = await self._find_group(call.caller, request, "CreateSchedule")
        present = await self._schedules.get(address)
        token = request.client_token
        if present is not None:
            if token is None or token != present.schedule.client_token:
                raise ConflictException(f"Schedule {request.name} already exists.")
        elif not (token and await self._core.items.get(*completed_place(address, token))):
            schedule = await self._configured(call.caller, address, request, None)
            changes = self._schedules.put(Stored(address, schedule, ABSENT), schedule)
            changes.append(self._groups.unchanged(group))
            if token:
                changes.append(RemoveItem(*completed_place(address, token), ABSENT))
            await self._write(address, None, schedule, changes)
        return shapes.ScheduleArn(schedule_arn(address))

    @retried
    async def update(self, call: Call, request: shapes.UpdateSchedule) -> shapes.ScheduleArn:
        stored = await self._find(call.caller, request, "UpdateSchedule")
        address, present = stored.address, stored.schedule
        schedule = await self._configured(call.caller, address, request, present)
        await self._write(address, present, schedule, self._schedules.put(stored, schedule))
        return shapes.ScheduleArn(schedule_arn(address))

    async def get(self, call: Call, request: shapes.GetSchedule) -> shapes.ScheduleDescription:
        address, schedule, *_ = await self._find(call.caller, request, "GetSchedule")
        return shapes.ScheduleDescription(
            arn=schedule_arn(address),
            name=request.name,
            group_name=request.group_name,
            creation_date=schedule.created_at_ms / 1000,
            last_modification_date=schedule.modified_at_ms / 1000,
            **asdict(schedule.settings),
        )

    @retried
    async def delete(self, call: Call, request: shapes.DeleteSchedule) -> None:
        try:
            stored = await self._find(call.caller, request, "DeleteSchedule")
        except Unreadable:  # Its entry in the timetable goes when it falls due.
            address = schedule_address(call.caller.address(request.group_name), request.name)
            document = self._schedules.declared.get(address)
            await self.catalog.write(
                document.removed() if document else RemoveItem(*item_place(address))
            )
        else:
            await self._write(
                stored.address, stored.schedule, None, self._schedules.removal(stored)
            )

    async def list_all(self, call: Call, request: shapes.ListSchedules) -> shapes.ScheduleList:
        groups = [
            each.address for each in await self._groups.find_all(call.caller, "ListSchedules")
        ]
        if request.group_name is not None:
            if call.caller.address(request.group_name) not in groups:
                raise no_such_group(request.group_name)
            groups = [call.caller.address(request.group_name)]
        try:
            after = b64decode(request.next_token or "", b"-_", validate=True).decode("ascii")
        except ValueError:
            raise ValidationException(_BAD_TOKEN) from None
        after_group, _, after_name = after.partition("/")
        found: list[shapes.ScheduleSummary] = []
        examined_count = 0
        for group in sorted(each for each in groups if each.name >= after_group):
            start = after_name if group.name == after_group else ""
            async for stored in self._schedules.scan(group, request.name_prefix or "", start):
                if len(found) == request.max_results or examined_count == _EXAMINED_PER_PAGE_MAX:
                    return shapes.ScheduleList(found, urlsafe_b64encode(after.encode()).decode())
                after = f"{group.name}/{name_of(stored.address)}"
                examined_count += 1
                if request.state in (None, stored.schedule.settings.state):
                    found.append(_summary(stored.address, stored.schedule))
        return shapes.ScheduleList(found)

    async def _find_group(
        self, caller: Caller, request: shapes.CreateSchedule | shapes.GetSchedule, action: str
    ) -> tuple[Entry[Group], Address]:
        """With the address of the schedule, which need not exist."""
        await self.catalog.refresh()
        address = schedule_address(caller.address(request.group_name), request.name)
        if refusal := self._schedules.refusal(caller, address, action):
            raise AccessDenied(refusal)
        group = self._groups.get(group_of(address))
        if group is None:
            raise no_such_group(request.group_name)
        return group, address

    async def _find(
        self, caller: Caller, request: shapes.CreateSchedule | shapes.GetSchedule, action: str
    ) -> Stored:
        _, address = await self._find_group(caller, request, action)
        if stored := await self._schedules.get(address):
            return stored
        raise no_such_schedule(request.name)

    async def _configured(
        self,
        caller: Caller,
        address: Address,
        request: shapes.CreateSchedule,
        present: Schedule | None,
    ) -> Schedule:
        now_ms = self._core.clock.now_ms()
        schedule = configured(request, address.region, present, now_ms)
        start_ms = timing_of(schedule.settings).start_ms
        is_new_start = present is None or present.settings.start_date != request.start_date
        if is_new_start and start_ms is not None and start_ms < now_ms - START_LATE_MS_MAX:
            raise ValidationException(
                "The StartDate you specify cannot be earlier than 5 minutes ago."
            )
        for arn in sorted(schedule.arns):
            await self._scheduler.fanout.check_may_use(caller, arn)
        self._core.authorizer.check_pass_role(caller, request.target.role_arn, PRINCIPAL)
        acting = self._scheduler.role_caller(address, schedule)
        if acting and acting.role and self._core.authorizer.cannot_act_as(acting.role):
            raise ValidationException(
                "The execution role you provide must allow AWS EventBridge Scheduler to assume"
                " the role."
            )
        return schedule

    async def _write(
        self, address: Address, before: Schedule | None, after: Schedule | None, own: list[Change]
    ) -> None:
        try:
            await self.catalog.write(*own, *timetable_changes(address, before, after))
        finally:
            self._scheduler.timetable.wake()


class GroupActions:
    def __init__(self, scheduler: Scheduler) -> None:
        self.catalog = scheduler.core.catalog
        self._clock = scheduler.core.clock
        self._groups, self._declared = scheduler.groups, scheduler.schedules.declared

    @retried
    async def create(
        self, call: Call, request: shapes.CreateScheduleGroup
    ) -> shapes.ScheduleGroupArn:
        address, tags = call.caller.address(request.name), _tags_of(request.tags)
        await self.catalog.refresh()
        self._groups.check_create(call.caller, address, "CreateScheduleGroup", tags)
        TAG_RULES.check(tags)
        token, present = request.client_token, self._groups.get(address)
        if present is None:
            if len(list(self._groups.seen_from(address.account, address.region))) >= GROUPS_MAX:
                raise ServiceQuotaExceededException(f"A region may have {GROUPS_MAX} groups.")
            group = Group(created_at_ms=self._clock.now_ms(), tags=tags, client_token=token)
            await self.catalog.write(self._groups.collection.put(address, group))
        elif token is None or token != present.value.client_token:
            raise ConflictException(f"Schedule group {request.name} already exists.")
        return shapes.ScheduleGroupArn(group_arn(address))

    async def get(self, call: Call, request: shapes.GetScheduleGroup) -> shapes.GroupDescription:
        address = call.caller.address(request.name)
        return _described(await self._groups.find(call.caller, address, "GetScheduleGroup"))

    @retried
    async def delete(self, call: Call, request: shapes.DeleteScheduleGroup) -> None:
        """Its schedules go with it. Their entries in the timetable go as they fall due."""
        address = call.caller.address(request.name)
        group = await self._groups.find(call.caller, address, "DeleteScheduleGroup")
        if request.name == shapes.DEFAULT_GROUP:
            raise ValidationException("The default schedule group cannot be deleted.")
        self._declared.check(call.caller, schedule_address(address, "*"), "DeleteSchedule")
        declared = [each.removed() for each in self._declared if group_of(each.address) == address]
        await self.catalog.write(ExpirePartition(partition_of(address)), group.removed(), *declared)

    async def list_all(self, call: Call, request: shapes.ListScheduleGroups) -> shapes.GroupList:
        groups = await self._groups.find_all(call.caller, "ListScheduleGroups")
        shown, token = page(
            (each for each in groups if each.address.name.startswith(request.name_prefix or "")),
            lambda each: each.address.name,
            request.next_token,
            request.max_results,
            ValidationException(_BAD_TOKEN),
        )
        return shapes.GroupList(list(map(_described, shown)), token)

    async def tag(self, call: Call, request: shapes.TagResource) -> None:
        await self._groups.tag(call.caller, _tagged(request), _tags_of(request.tags))

    async def untag(self, call: Call, request: shapes.UntagResource) -> None:
        await self._groups.untag(call.caller, _tagged(request), request.tag_keys)

    async def list_tags(self, call: Call, request: shapes.ListTagsForResource) -> shapes.TagList:
        tags = await self._groups.tags(call.caller, _tagged(request))
        return shapes.TagList([shapes.Tag(*each) for each in tags.items()])


def _summary(address: Address, schedule: Schedule) -> shapes.ScheduleSummary:
    return shapes.ScheduleSummary(
        arn=schedule_arn(address),
        name=name_of(address),
        group_name=group_of(address).name,
        state=schedule.settings.state,
        creation_date=schedule.created_at_ms / 1000,
        last_modification_date=schedule.modified_at_ms / 1000,
        target=shapes.TargetSummary(schedule.settings.target.arn),
    )


def _described(group: Entry[Group]) -> shapes.GroupDescription:
    address, created_s = group.address, group.value.created_at_ms / 1000
    return shapes.GroupDescription(group_arn(address), address.name, "ACTIVE", created_s, created_s)


def _tags_of(tags: list[shapes.Tag]) -> dict[str, str]:
    return {tag.key: tag.value for tag in tags}


def _tagged(request: shapes.ListTagsForResource) -> Address:
    named = parse_arn(request.resource_arn, "scheduler")
    kind, _, name = named.name.partition("/") if named else ("", "", "")
    parts = (named.account, named.region, name) if named else ()
    if named is None or kind != "schedule-group" or shapes.NAME.broken_by(list(parts)):
        raise ValidationException(
            f"{excerpt(request.resource_arn)} is not the ARN of a schedule group."
            " Only groups have tags."
        )
    return named._replace(name=name)


def _describe_error(error: AwsError) -> tuple[str, dict[str, str]]:
    """Code that all services share refuses in SQS's words."""
    code = "ValidationException" if isinstance(error, InvalidParameterValue) else error.json_type
    return code, {"Message": error_text(error.message)}


def service(scheduler: Scheduler) -> Service:
    schedules, groups = ScheduleActions(scheduler), GroupActions(scheduler)
    routes = [
        Route("POST", "/schedules/{Name}", schedules.create),
        Route("PUT", "/schedules/{Name}", schedules.update),
        Route("GET", "/schedules/{Name}", schedules.get),
        Route("DELETE", "/schedules/{Name}", schedules.delete),
        Route("GET", "/schedules", schedules.list_all),
        Route("POST", "/schedule-groups/{Name}", groups.create),
        Route("GET", "/schedule-groups/{Name}", groups.get),
        Route("DELETE", "/schedule-groups/{Name}", groups.delete),
        Route("GET", "/schedule-groups", groups.list_all),
        Route("POST", "/tags/{ResourceArn}", groups.tag),
        Route("GET", "/tags/{ResourceArn}", groups.list_tags),
        Route("DELETE", "/tags/{ResourceArn}", groups.untag),
    ]
    return Service([RestJsonProtocol(routes, describe_error=_describe_error)])
