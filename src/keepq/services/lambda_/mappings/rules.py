"""What makes a mapping valid, for the API and for keepq.toml alike. Pure."""

import json
from typing import NamedTuple

from keepq.base.limits import Limits
from keepq.patterns import InvalidPattern, compile_pattern
from keepq.services.lambda_.mappings.documents import EventSourceMapping
from keepq.services.sqs.documents import QueueSettings

BATCH_SIZE = range(1, 10_001)
BATCH_WINDOW_S = range(301)
MAX_CONCURRENCY = range(2, 1_001)
MINIMUM_POLLERS = range(2, 201)
MAXIMUM_POLLERS = range(2, 10_001)
PATTERN_CHARACTERS = range(4_097)

_FILTERS_MAX = 10
_PLAIN_BATCH_SIZE_MAX = 10


class Fault(NamedTuple):
    refusal: str
    """The API's text, which is AWS's where that is known."""
    key: str
    """The key of `[[mappings]]` to blame."""
    advice: str
    """The cause and the fix, in the file's terms."""


def first_fault(
    mapping: EventSourceMapping, queue: QueueSettings, function_timeout_s: int, limits: Limits
) -> Fault | None:
    """For a mapping whose numbers are each in their range."""
    checks_timeout = limits.visibility_must_cover_timeout and mapping.enabled
    return (
        _batching_fault(mapping, fifo=queue.fifo)
        or _scaling_fault(mapping)
        or _filter_fault(mapping.filters)
        or (_timeout_fault(queue.visibility_s, function_timeout_s) if checks_timeout else None)
    )


def filters_differ(one: EventSourceMapping, other: EventSourceMapping) -> bool:
    """Spacing, and the order of keys and of filters, make no difference."""

    def canonical(mapping: EventSourceMapping) -> set[str]:
        return {json.dumps(json.loads(text), sort_keys=True) for text in mapping.filters}

    return canonical(one) != canonical(other)


def _batching_fault(mapping: EventSourceMapping, *, fifo: bool) -> Fault | None:
    large = mapping.batch_size > _PLAIN_BATCH_SIZE_MAX
    if fifo and mapping.pollers is None and mapping.batch_window_s:
        return Fault(
            "Batching window is not supported for FIFO queues",
            "batch_window",
            "a FIFO queue has a window only with provisioned_pollers. Remove this key.",
        )
    if fifo and mapping.pollers is None and large:
        return Fault(
            "Batch size cannot be greater than 10 for FIFO queues",
            "batch_size",
            "a FIFO batch holds at most 10 messages. Use 1 to 10.",
        )
    if large and not mapping.batch_window_s:
        return Fault(
            "Maximum batch window in seconds must be greater than 0"
            " if maximum batch size is greater than 10",
            "batch_size",
            "a size above 10 needs a window. Set batch_window to 1 or more.",
        )
    return None


def _scaling_fault(mapping: EventSourceMapping) -> Fault | None:
    if mapping.pollers is None:
        return None
    if mapping.max_concurrency is not None:
        return Fault(
            "ScalingConfig and ProvisionedPollerConfig cannot be used together",
            "provisioned_pollers",
            "max_concurrency sets the ceiling too. Keep only one.",
        )
    if mapping.pollers.minimum > mapping.pollers.maximum:
        return Fault(
            "MinimumPollers must be less than or equal to MaximumPollers",
            "provisioned_pollers",
            "the minimum is above the maximum. Lower it, or raise the maximum.",
        )
    return None


def _filter_fault(filters: tuple[str, ...]) -> Fault | None:
    if len(filters) > _FILTERS_MAX:
        return Fault(
            f"An event source mapping cannot have more than {_FILTERS_MAX} filters",
            "filters",
            f"there are more than {_FILTERS_MAX}. Join some with $or.",
        )
    for number, text in enumerate(filters, 1):
        try:
            compile_pattern(text)
        except InvalidPattern as error:
            return Fault(
                "Invalid filter pattern definition.",
                f"filters[{number}]",
                f"{str(error).rstrip('.')}. "
                'Use a pattern such as { body = { kind = ["photo"] } }.',
            )
    return None


def _timeout_fault(visibility_s: int, timeout_s: int) -> Fault | None:
    if timeout_s <= visibility_s:
        return None
    return Fault(
        f"Queue visibility timeout: {visibility_s} seconds"
        f" is less than Function timeout: {timeout_s} seconds",
        "queue",
        f"its visibility_timeout ({visibility_s}) is below the function's timeout ({timeout_s})."
        " Raise the first, or lower the second.",
    )
