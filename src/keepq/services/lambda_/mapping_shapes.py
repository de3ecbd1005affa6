"""The requests and replies of Lambda's calls for event source mappings."""

from typing import Annotated, Any

from msgspec import field

from keepq.services.lambda_.mappings import rules
from keepq.services.lambda_.shapes import (
    within,
)
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape

_KMS_KEY_ARN = Rule(most=10_000, pattern=r"(arn:(aws[a-zA-Z-]*)?:[a-z0-9-.]+:.*)|()")
_SOURCE_ARN = Rule(most=10_000)


class Filter(Shape):
    pattern: Annotated[str | None, within(rules.PATTERN_CHARACTERS)] = None


class FilterCriteria(Shape):
    filters: list[Filter] = field(default_factory=list)


class ScalingConfig(Shape):
    maximum_concurrency: Annotated[int | None, within(rules.MAX_CONCURRENCY)] = None


class ProvisionedPollerConfig(Shape):
    minimum_pollers: Annotated[int | None, within(rules.MINIMUM_POLLERS)] = None
    maximum_pollers: Annotated[int | None, within(rules.MAXIMUM_POLLERS)] = None


class MetricsConfig(Shape):
    metrics: Annotated[list[str] | None, Rule(most=3, one_of=("EventCount",))] = None


class Options(Shape, kw_only=True):
    """What a mapping is created with, updated with and described by."""

    batch_size: Annotated[int | None, within(rules.BATCH_SIZE)] = None
    maximum_batching_window_in_seconds: Annotated[int | None, within(rules.BATCH_WINDOW_S)] = None
    function_response_types: Annotated[
        list[str] | None, Rule(most=1, one_of=("ReportBatchItemFailures",))
    ] = None
    filter_criteria: FilterCriteria | None = None
    scaling_config: ScalingConfig | None = None
    provisioned_poller_config: ProvisionedPollerConfig | None = None
    metrics_config: MetricsConfig | None = None
    kms_key_arn: Annotated[str | None, _KMS_KEY_ARN] = field(default=None, name="KMSKeyArn")


class ForOtherSources(Options, kw_only=True):
    """Members for streams and brokers. They are read so that they can be refused."""

    destination_config: dict[str, Any] | None = None
    starting_position: str | None = None
    starting_position_timestamp: float | None = None
    parallelization_factor: int | None = None
    maximum_record_age_in_seconds: int | None = None
    maximum_retry_attempts: int | None = None
    bisect_batch_on_function_error: bool | None = None
    tumbling_window_in_seconds: int | None = None
    topics: list[str] | None = None
    queues: list[str] | None = None
    source_access_configurations: list[dict[str, Any]] | None = None
    self_managed_event_source: dict[str, Any] | None = None
    amazon_managed_kafka_event_source_config: dict[str, Any] | None = None
    self_managed_kafka_event_source_config: dict[str, Any] | None = None
    logging_config: dict[str, Any] | None = None
    document_db: dict[str, Any] | None = field(default=None, name="DocumentDBEventSourceConfig")


class CreateEventSourceMapping(ForOtherSources, kw_only=True):
    function_name: str
    event_source_arn: Annotated[str | None, _SOURCE_ARN] = None
    enabled: bool | None = None
    tags: dict[str, str] | None = None


class UpdateEventSourceMapping(ForOtherSources, kw_only=True):
    uuid: str = field(name="UUID")
    function_name: str | None = None
    enabled: bool | None = None


class OneMapping(Shape):
    uuid: str = field(name="UUID")


class ListEventSourceMappings(Shape):
    event_source_arn: Annotated[str | None, _SOURCE_ARN] = None
    function_name: str | None = None
    marker: str | None = None
    max_items: Annotated[int | None, Rule(least=1, most=10_000)] = None


class MappingConfiguration(Options, kw_only=True):
    uuid: str = field(name="UUID")
    event_source_mapping_arn: str
    event_source_arn: str
    function_arn: str
    last_modified: float
    state: str
    state_transition_reason: str


class MappingList(Shape):
    event_source_mappings: list[MappingConfiguration]
    next_marker: str | None = None
