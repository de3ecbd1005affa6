"""EventBridge's requests and replies, with the constraints of its service model."""

from typing import Annotated

from msgspec import field

from keepq.services.events.checks import (
    GROUP_ID_LENGTH_MAX,
    INPUT_LENGTH_MAX,
    PATH_LENGTH_MAX,
    PATTERN_LENGTH_MAX,
)
from keepq.services.events.documents import (
    BUS_NAME,
    BUS_NAME_LENGTH_MAX,
    DESCRIPTION_LENGTH_MAX,
    NAME,
    NAME_LENGTH_MAX,
)
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Int32, Shape

PAGE_MAX = 100

_BUS_ARN_PREFIX = r"(arn:aws[\w-]*:events:[a-z]+-[a-z]+-[\w-]+:[0-9]{12}:event-bus\/)?"
_NAME = Rule(least=1, most=NAME_LENGTH_MAX, pattern=NAME)
_BUS_NAME = Rule(least=1, most=BUS_NAME_LENGTH_MAX, pattern=BUS_NAME)
_ARN = Rule(least=1, most=1600)
_PATTERN = Rule(most=PATTERN_LENGTH_MAX)
_STATES = ("ENABLED", "DISABLED", "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS")

Name = Annotated[str, _NAME]
Arn = Annotated[str, _ARN]
OptionalArn = Annotated[str | None, _ARN]
BusName = Annotated[str | None, _BUS_NAME]
BusNameOrArn = Annotated[str | None, Rule(least=1, most=1600, pattern=_BUS_ARN_PREFIX + BUS_NAME)]
Description = Annotated[str | None, Rule(most=DESCRIPTION_LENGTH_MAX)]
StatementId = Annotated[str | None, Rule(least=1, most=64, pattern=r"[a-zA-Z0-9-_]+")]
Foreign = dict[str, object] | None
"""The parameters of a target that is not a queue."""


class Paged(Shape, kw_only=True):
    next_token: Annotated[str | None, Rule(least=1, most=2048)] = None
    limit: Annotated[Int32 | None, Rule(least=1, most=PAGE_MAX)] = None


class Tag(Shape):
    key: Annotated[str, Rule(least=1, most=128)]
    value: Annotated[str, Rule(most=256)]


class OnResource(Shape):
    resource_arn: Arn = field(name="ResourceARN")


class TagResource(OnResource):
    tags: list[Tag]


class UntagResource(OnResource):
    tag_keys: list[str]


class ListTagsForResource(OnResource):
    pass


class TagList(Shape):
    tags: list[Tag]


class DeadLetterConfig(Shape):
    arn: OptionalArn = None


class LogConfig(Shape):
    include_detail: Annotated[str | None, Rule(one_of=("NONE", "FULL"))] = None
    level: Annotated[str | None, Rule(one_of=("OFF", "ERROR", "INFO", "TRACE"))] = None


class BusSettings(Shape, kw_only=True):
    description: Description = None
    kms_key_identifier: Annotated[str | None, Rule(most=2048, pattern=r"[a-zA-Z0-9_\-/:]*")] = None
    dead_letter_config: DeadLetterConfig | None = None
    log_config: LogConfig | None = None


class CreateEventBus(BusSettings):
    name: Annotated[str, _BUS_NAME]
    event_source_name: str | None = None
    tags: list[Tag] = field(default_factory=list)


class CreatedBus(BusSettings):
    event_bus_arn: str


class UpdateEventBus(BusSettings):
    name: BusName = None


class DescribeEventBus(Shape):
    name: BusNameOrArn = None


class EventBus(BusSettings):
    name: str
    arn: str
    policy: str | None = None
    creation_time: float | None = None
    last_modified_time: float | None = None


class DeleteEventBus(Shape):
    name: Annotated[str, _BUS_NAME]


class ListEventBuses(Paged):
    name_prefix: BusName = None


class BusList(Shape):
    event_buses: list[EventBus]
    next_token: str | None = None


class Condition(Shape):
    type: str
    key: str
    value: str


class PutPermission(Shape):
    event_bus_name: BusName = None
    action: Annotated[str | None, Rule(least=1, most=64, pattern="events:[a-zA-Z]+")] = None
    principal: Annotated[str | None, Rule(least=1, most=12, pattern=r"(\d{12}|\*)")] = None
    statement_id: StatementId = None
    condition: Condition | None = None
    policy: str | None = None


class RemovePermission(Shape):
    event_bus_name: BusName = None
    statement_id: StatementId = None
    remove_all_permissions: bool = False


class OnBus(Shape, kw_only=True):
    event_bus_name: BusNameOrArn = None


class PagedOnBus(Paged, kw_only=True):
    event_bus_name: BusNameOrArn = None


class PutRule(OnBus):
    name: Name
    event_pattern: Annotated[str | None, _PATTERN] = None
    schedule_expression: str | None = None
    state: Annotated[str, Rule(one_of=_STATES)] = "ENABLED"
    description: Description = None
    role_arn: OptionalArn = None
    tags: list[Tag] = field(default_factory=list)


class RuleArn(Shape):
    rule_arn: str


class DescribeRule(OnBus):
    name: Name


class EnableRule(DescribeRule):
    pass


class DisableRule(DescribeRule):
    pass


class DeleteRule(DescribeRule):
    pass


class RuleDescription(Shape):
    name: str
    arn: str
    state: str
    event_bus_name: str
    event_pattern: str | None = None
    schedule_expression: str | None = None
    description: str | None = None
    role_arn: str | None = None
    created_by: str | None = None


class ListRules(PagedOnBus):
    name_prefix: Annotated[str | None, _NAME] = None


class RuleList(Shape):
    rules: list[RuleDescription]
    next_token: str | None = None


class ListRuleNamesByTarget(PagedOnBus):
    target_arn: Arn


class RuleNames(Shape):
    rule_names: list[str]
    next_token: str | None = None


class InputTransformer(Shape):
    input_template: Annotated[str, Rule(least=1, most=INPUT_LENGTH_MAX)]
    input_paths_map: dict[str, str] = field(default_factory=dict)


class SqsParameters(Shape):
    message_group_id: Annotated[str | None, Rule(most=GROUP_ID_LENGTH_MAX)] = None


class RetryPolicy(Shape):
    maximum_retry_attempts: Annotated[Int32 | None, Rule(least=0, most=185)] = None
    maximum_event_age_in_seconds: Annotated[Int32 | None, Rule(least=60, most=86_400)] = None


class Target(Shape):
    id: Name
    arn: Arn
    role_arn: OptionalArn = None
    input: Annotated[str | None, Rule(most=INPUT_LENGTH_MAX)] = None
    input_path: Annotated[str | None, Rule(most=PATH_LENGTH_MAX)] = None
    input_transformer: InputTransformer | None = None
    sqs_parameters: SqsParameters | None = None
    dead_letter_config: DeadLetterConfig | None = None
    retry_policy: RetryPolicy | None = None
    app_sync_parameters: Foreign = None
    batch_parameters: Foreign = None
    ecs_parameters: Foreign = None
    http_parameters: Foreign = None
    kinesis_parameters: Foreign = None
    redshift_data_parameters: Foreign = None
    run_command_parameters: Foreign = None
    sage_maker_pipeline_parameters: Foreign = None


class PutTargets(OnBus):
    rule: Name
    targets: Annotated[list[Target], Rule(least=1, most=100)]


class RemoveTargets(OnBus):
    rule: Name
    ids: Annotated[list[str], Rule(least=1, most=100, pattern=NAME)]


class TargetsChanged(Shape):
    """A call changes all of its targets or none."""

    failed_entry_count: int
    failed_entries: list[dict[str, object]]


class ListTargetsByRule(PagedOnBus):
    rule: Name


class TargetList(Shape):
    targets: list[Target]
    next_token: str | None = None


class EventEntry(OnBus):
    source: str | None = None
    detail_type: str | None = None
    detail: str | None = None
    resources: list[str] = field(default_factory=list)
    time: float | None = None
    trace_header: Annotated[str | None, Rule(least=1, most=500)] = None


class PutEvents(Shape):
    entries: Annotated[list[EventEntry], Rule(least=1, most=10)]
    endpoint_id: str | None = None


class EventResult(Shape):
    event_id: str | None = None
    error_code: str | None = None
    error_message: str | None = None


class EventResults(Shape):
    failed_entry_count: int
    entries: list[EventResult]


class TestEventPattern(Shape):
    event_pattern: Annotated[str, _PATTERN]
    event: str


class PatternResult(Shape):
    result: bool
