"""The calls on event source mappings.

A change is complete before its reply. The reply still shows AWS's transient state, and the next
read shows the settled one.
"""

from typing import Any

from msgspec import structs

from keepq.base.address import Address
from keepq.base.errors import InvalidParameterValue
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_ import mapping_shapes
from keepq.services.lambda_.documents import EventSourceMapping, Pollers
from keepq.services.lambda_.errors import invalid_marker
from keepq.services.lambda_.mappings.registry import GET_MAPPING, Mappings, mapping_arn
from keepq.wire.paging import page

_BASE = "/2015-03-31/event-source-mappings"
_PAGE_SIZE_MAX = 100
_FOR_OTHER_SOURCES = [
    member
    for member in structs.fields(mapping_shapes.ForOtherSources)
    if member.name not in mapping_shapes.Options.__struct_fields__
]


class MappingHandlers:
    def __init__(self, mappings: Mappings) -> None:
        self._mappings = mappings

    def routes(self) -> list[Route]:
        return [
            Route("POST", _BASE, self.create, status=202),
            Route("GET", _BASE, self.list_mappings),
            Route("GET", _BASE + "/{UUID}", self.get),
            Route("PUT", _BASE + "/{UUID}", self.update, status=202),
            Route("DELETE", _BASE + "/{UUID}", self.delete, status=202),
        ]

    async def create(
        self, call: Call, request: mapping_shapes.CreateEventSourceMapping
    ) -> mapping_shapes.MappingConfiguration:
        if not request.event_source_arn:
            raise InvalidParameterValue("Unrecognized event source.")
        fields = requested_fields(request) | {"tags": request.tags or {}}
        address, mapping = await self._mappings.create(
            call.caller, request.event_source_arn, request.function_name, fields
        )
        return _describe(address, mapping, "Creating" if mapping.enabled else None)

    async def get(
        self, call: Call, request: mapping_shapes.OneMapping
    ) -> mapping_shapes.MappingConfiguration:
        entry = await self._mappings.find(
            call.caller, call.caller.address(request.uuid), GET_MAPPING
        )
        return _describe(entry.address, entry.value)

    async def list_mappings(
        self, call: Call, request: mapping_shapes.ListEventSourceMappings
    ) -> mapping_shapes.MappingList:
        entries = await self._mappings.find_matching(
            call.caller, queue_arn=request.event_source_arn, function_name=request.function_name
        )
        size = min(request.max_items or _PAGE_SIZE_MAX, _PAGE_SIZE_MAX)
        shown, next_marker = page(
            entries, lambda each: each.address.name, request.marker, size, invalid_marker()
        )
        return mapping_shapes.MappingList(
            [_describe(each.address, each.value) for each in shown], next_marker
        )

    async def update(
        self, call: Call, request: mapping_shapes.UpdateEventSourceMapping
    ) -> mapping_shapes.MappingConfiguration:
        before, mapping = await self._mappings.update(
            call.caller, request.uuid, request.function_name, requested_fields(request)
        )
        state = "Updating"
        if mapping.enabled != before.value.enabled:
            state = "Enabling" if mapping.enabled else "Disabling"
        return _describe(before.address, mapping, state)

    async def delete(
        self, call: Call, request: mapping_shapes.OneMapping
    ) -> mapping_shapes.MappingConfiguration:
        entry = await self._mappings.delete(call.caller, request.uuid)
        return _describe(entry.address, entry.value, "Deleting")


def requested_fields(
    request: mapping_shapes.CreateEventSourceMapping | mapping_shapes.UpdateEventSourceMapping,
) -> dict[str, Any]:
    """The fields of the mapping that the request sets. An empty value clears its option."""
    for member in _FOR_OTHER_SOURCES:
        if getattr(request, member.name) not in (None, [], {}):
            raise InvalidParameterValue(
                f"Unsupported {member.encode_name} parameter for given event source mapping type."
            )
    fields: dict[str, Any] = {}
    if request.enabled is not None:
        fields["enabled"] = request.enabled
    if request.batch_size is not None:
        fields["batch_size"] = request.batch_size
    if request.maximum_batching_window_in_seconds is not None:
        fields["batch_window_s"] = request.maximum_batching_window_in_seconds
    if request.function_response_types is not None:
        fields["report_batch_item_failures"] = bool(request.function_response_types)
    if request.filter_criteria is not None:
        fields["filters"] = tuple(each.pattern or "" for each in request.filter_criteria.filters)
    if request.scaling_config is not None:
        fields["max_concurrency"] = request.scaling_config.maximum_concurrency
    if request.provisioned_poller_config is not None:
        fields["pollers"] = _pollers(request.provisioned_poller_config)
    if request.metrics_config is not None:
        fields["metrics"] = tuple(request.metrics_config.metrics or ()) or None
    if request.kms_key_arn is not None:
        fields["kms_key_arn"] = request.kms_key_arn or None
    return fields


def _pollers(config: mapping_shapes.ProvisionedPollerConfig) -> Pollers | None:
    if config.minimum_pollers is None and config.maximum_pollers is None:
        return None
    default = Pollers()
    return Pollers(
        config.minimum_pollers or default.minimum, config.maximum_pollers or default.maximum
    )


def _describe(
    address: Address, mapping: EventSourceMapping, transient_state: str | None = None
) -> mapping_shapes.MappingConfiguration:
    """Options that are not set are left out, or Terraform's plans would never settle."""
    described = mapping_shapes.MappingConfiguration(
        uuid=address.name,
        event_source_mapping_arn=mapping_arn(address),
        event_source_arn=mapping.queue_arn,
        function_arn=mapping.function_arn,
        batch_size=mapping.batch_size,
        maximum_batching_window_in_seconds=mapping.batch_window_s,
        function_response_types=(
            ["ReportBatchItemFailures"] if mapping.report_batch_item_failures else []
        ),
        kms_key_arn=mapping.kms_key_arn,
        last_modified=mapping.modified_at_ms / 1000,
        state=transient_state or ("Enabled" if mapping.enabled else "Disabled"),
        state_transition_reason="USER_INITIATED",
    )
    if mapping.filters:
        described.filter_criteria = mapping_shapes.FilterCriteria(
            [*map(mapping_shapes.Filter, mapping.filters)]
        )
    if mapping.max_concurrency is not None:
        described.scaling_config = mapping_shapes.ScalingConfig(mapping.max_concurrency)
    if mapping.pollers is not None:
        described.provisioned_poller_config = mapping_shapes.ProvisionedPollerConfig(
            mapping.pollers.minimum, mapping.pollers.maximum
        )
    if mapping.metrics is not None:
        described.metrics_config = mapping_shapes.MetricsConfig([*mapping.metrics])
    return described
