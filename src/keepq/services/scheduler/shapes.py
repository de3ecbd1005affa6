"""Scheduler's requests and replies. `Settings` is also stored, under these names of AWS's."""

from typing import Annotated, Any

from msgspec import field

from keepq.services.timetable.series import EXPRESSION_LENGTH_MAX
from keepq.wire.constraints import Rule
from keepq.wire.shapes import QueryName, Shape

DEFAULT_GROUP = "default"
NAME = Rule(least=1, most=64, pattern=r"[0-9a-zA-Z-_.]+")
_STATE = Rule(one_of=("ENABLED", "DISABLED"))

Name = Annotated[str, NAME]
ClientToken = Annotated[str | None, Rule(least=1, most=64)]
_ROLE_ARN = r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+"


class DeadLetterConfig(Shape):
    arn: Annotated[str | None, Rule(least=1, most=1600)] = None


class RetryPolicy(Shape):
    maximum_event_age_in_seconds: Annotated[int | None, Rule(least=60, most=86_400)] = None
    maximum_retry_attempts: Annotated[int | None, Rule(least=0, most=185)] = None


class SqsParameters(Shape):
    message_group_id: Annotated[str | None, Rule(least=1, most=128, pattern="[!-~]+")] = None


class EventBridgeParameters(Shape):
    detail_type: Annotated[str, Rule(least=1, most=128)]
    source: Annotated[str, Rule(least=1, most=256, pattern=r"(?!aws\.).+")]


class Target(Shape):
    arn: Annotated[str, Rule(least=1, most=1600)]
    role_arn: Annotated[str, Rule(most=1600, pattern=_ROLE_ARN)]
    input: Annotated[str | None, Rule(least=1)] = None
    dead_letter_config: DeadLetterConfig | None = None
    retry_policy: RetryPolicy | None = None
    sqs_parameters: SqsParameters | None = None
    event_bridge_parameters: EventBridgeParameters | None = None
    # These are read only to be refused.
    ecs_parameters: dict[str, Any] | None = None
    kinesis_parameters: dict[str, Any] | None = None
    sage_maker_pipeline_parameters: dict[str, Any] | None = None


class FlexibleTimeWindow(Shape):
    mode: Annotated[str, Rule(one_of=("OFF", "FLEXIBLE"))]
    maximum_window_in_minutes: Annotated[int | None, Rule(least=1, most=1440)] = None


class Settings(Shape, kw_only=True):
    schedule_expression: Annotated[str, Rule(least=1, most=EXPRESSION_LENGTH_MAX)]
    target: Target
    flexible_time_window: FlexibleTimeWindow
    schedule_expression_timezone: Annotated[str | None, Rule(least=1, most=50)] = None
    start_date: float | None = None
    end_date: float | None = None
    description: Annotated[str | None, Rule(most=512)] = None
    state: Annotated[str | None, _STATE] = None
    kms_key_arn: Annotated[str | None, Rule(least=1, most=2048)] = None
    action_after_completion: Annotated[str | None, Rule(one_of=("NONE", "DELETE"))] = None


class CreateSchedule(Settings, kw_only=True):
    name: Name
    group_name: Name = DEFAULT_GROUP
    client_token: ClientToken = None


class UpdateSchedule(CreateSchedule, kw_only=True):
    pass


class ScheduleArn(Shape):
    schedule_arn: str


class GetSchedule(Shape):
    name: Name
    group_name: Annotated[str, NAME, QueryName("groupName")] = DEFAULT_GROUP


class DeleteSchedule(GetSchedule):
    pass


class ScheduleDescription(Settings, kw_only=True):
    arn: str
    name: str
    group_name: str
    creation_date: float
    last_modification_date: float


class Paged(Shape):
    name_prefix: Annotated[str | None, NAME] = None
    next_token: Annotated[str | None, Rule(least=1, most=2048)] = None
    max_results: Annotated[int, Rule(least=1, most=100)] = 100


class ListSchedules(Paged):
    group_name: Annotated[str | None, NAME, QueryName("ScheduleGroup")] = None
    state: Annotated[str | None, _STATE] = None


class TargetSummary(Shape):
    arn: str


class ScheduleSummary(Shape):
    arn: str
    name: str
    group_name: str
    state: str | None
    creation_date: float
    last_modification_date: float
    target: TargetSummary


class ScheduleList(Shape):
    schedules: list[ScheduleSummary]
    next_token: str | None = None


class Tag(Shape):
    key: str
    value: str


class CreateScheduleGroup(Shape):
    name: Name
    tags: list[Tag] = field(default_factory=list)
    client_token: ClientToken = None


class ScheduleGroupArn(Shape):
    schedule_group_arn: str


class GetScheduleGroup(Shape):
    name: Name


class DeleteScheduleGroup(GetScheduleGroup):
    pass


class GroupDescription(Shape):
    arn: str
    name: str
    state: str
    creation_date: float
    last_modification_date: float


class ListScheduleGroups(Paged):
    pass


class GroupList(Shape):
    schedule_groups: list[GroupDescription]
    next_token: str | None = None


class ListTagsForResource(Shape):
    resource_arn: str


class TagResource(ListTagsForResource):
    tags: list[Tag]


class UntagResource(ListTagsForResource):
    tag_keys: list[str]


class TagList(Shape):
    tags: list[Tag]
