"""The requests and replies of CloudWatch Logs, with the constraints of its service model."""

from typing import Annotated

from msgspec import field

from keepq.services.logs.groups import NAME, NAME_LENGTH_MAX
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape

PAGE_MAX = 50

_GROUP = Rule(least=1, most=NAME_LENGTH_MAX, pattern=NAME)
_STREAM = Rule(least=1, most=512, pattern="[^:*]*")

GroupName = Annotated[str, _GROUP]
StreamName = Annotated[str, _STREAM]
StreamPrefix = Annotated[str | None, _STREAM]
Token = Annotated[str | None, Rule(least=1)]
Timestamp = Annotated[int | None, Rule(least=0)]
PageSize = Annotated[int | None, Rule(least=1, most=PAGE_MAX)]
EventCount = Annotated[int | None, Rule(least=1, most=10_000)]


class _Shape(Shape, rename="camel"):
    pass


class _OnGroup(_Shape):
    log_group_name: GroupName


class OnNameOrArn(_Shape, kw_only=True):
    log_group_name: Annotated[str | None, _GROUP] = None
    log_group_identifier: Annotated[str | None, Rule(least=1, most=2048)] = None


class CreateLogGroup(_OnGroup):
    tags: dict[str, str] = field(default_factory=dict)
    kms_key_id: str | None = None
    log_group_class: Annotated[
        str | None, Rule(one_of=("STANDARD", "INFREQUENT_ACCESS", "DELIVERY"))
    ] = None
    deletion_protection_enabled: bool = False


class DeleteLogGroup(_OnGroup):
    pass


class PutRetentionPolicy(_OnGroup):
    retention_in_days: int


class DeleteRetentionPolicy(_OnGroup):
    pass


class DescribeLogGroups(_Shape):
    log_group_name_prefix: Annotated[str | None, _GROUP] = None
    log_group_name_pattern: Annotated[str | None, Rule(most=NAME_LENGTH_MAX)] = None
    log_group_identifiers: Annotated[list[str] | None, Rule(least=1, most=PAGE_MAX)] = None
    log_group_class: str | None = None
    next_token: Token = None
    limit: PageSize = None


class Group(_Shape):
    log_group_name: str
    creation_time: int
    metric_filter_count: int
    arn: str
    log_group_arn: str
    stored_bytes: int
    log_group_class: str
    retention_in_days: int | None = None


class Groups(_Shape):
    log_groups: list[Group]
    next_token: str | None = None


class ListTagsForResource(_Shape):
    resource_arn: str


class TagResource(_Shape):
    resource_arn: str
    tags: dict[str, str]


class UntagResource(_Shape):
    resource_arn: str
    tag_keys: list[str]


class ListTagsLogGroup(_OnGroup):
    pass


class TagLogGroup(_OnGroup):
    tags: dict[str, str]


class UntagLogGroup(_OnGroup):
    tags: list[str]


class TagList(_Shape):
    tags: dict[str, str]


class DescribeSubscriptionFilters(_OnGroup):
    pass


class SubscriptionFilters(_Shape):
    subscription_filters: list[_Shape]


class CreateLogStream(_OnGroup):
    log_stream_name: StreamName


class DescribeLogStreams(OnNameOrArn):
    log_stream_name_prefix: StreamPrefix = None
    order_by: Annotated[str | None, Rule(one_of=("LogStreamName", "LastEventTime"))] = None
    descending: bool = False
    next_token: Token = None
    limit: PageSize = None


class Stream(_Shape):
    log_stream_name: str
    creation_time: int
    arn: str
    stored_bytes: int
    first_event_timestamp: int | None = None
    last_event_timestamp: int | None = None
    last_ingestion_time: int | None = None


class Streams(_Shape):
    log_streams: list[Stream]
    next_token: str | None = None


class InputEvent(_Shape):
    timestamp: Annotated[int, Rule(least=0)]
    message: Annotated[str, Rule(least=1)]


class PutLogEvents(_OnGroup):
    log_stream_name: StreamName
    log_events: Annotated[list[InputEvent], Rule(least=1, most=10_000)]


class Rejected(_Shape):
    too_new_log_event_start_index: int | None = None
    too_old_log_event_end_index: int | None = None
    expired_log_event_end_index: int | None = None


class Accepted(_Shape):
    next_sequence_token: str
    rejected_log_events_info: Rejected | None = None


class GetLogEvents(OnNameOrArn):
    log_stream_name: StreamName
    start_time: Timestamp = None
    end_time: Timestamp = None
    start_from_head: bool = False
    next_token: Token = None
    limit: EventCount = None


class OutputEvent(_Shape):
    timestamp: int
    message: str
    ingestion_time: int


class StreamEvents(_Shape):
    events: list[OutputEvent]
    next_forward_token: str
    next_backward_token: str


class FilterLogEvents(OnNameOrArn):
    log_stream_names: Annotated[list[str] | None, Rule(least=1, most=100)] = None
    log_stream_name_prefix: StreamPrefix = None
    start_time: Timestamp = None
    end_time: Timestamp = None
    filter_pattern: Annotated[str | None, Rule(most=1024)] = None
    start_from_head: bool = True
    next_token: Token = None
    limit: EventCount = None


class FilteredEvent(_Shape):
    log_stream_name: str
    timestamp: int
    message: str
    ingestion_time: int
    event_id: str


class FilteredEvents(_Shape):
    events: list[FilteredEvent]
    searched_log_streams: list[dict[str, object]]
    next_token: str | None = None
