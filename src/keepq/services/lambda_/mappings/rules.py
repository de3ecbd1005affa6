"""What makes a mapping valid, for the API and for declarations alike. Pure."""

import json
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from keepq.base.limits import Limits
from keepq.base.text import excerpt
from keepq.patterns import InvalidPattern, compile_pattern
from keepq.patterns.matching import Condition, Field, Path
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.sqs.documents import QueueSettings

BATCH_SIZE = range(1, 10_001)
BATCH_WINDOW_S = range(301)
MAX_CONCURRENCY = range(2, 1_001)
MINIMUM_POLLERS = range(2, 201)
MAXIMUM_POLLERS = range(2, 10_001)
PATTERN_CHARACTERS = range(4_097)

_FILTERS_MAX = 10
_PLAIN_BATCH_SIZE_MAX = 10


class Violation(NamedTuple):
    refusal: str
    """The API's text, which is AWS's where that is known."""
    key: str
    """The key of `[[mappings]]` to blame."""
    advice: str
    """The cause and the fix, in the file's terms."""


class Rival(NamedTuple):
    name: str
    is_duplicate: bool
    """It has the same function. Otherwise it has other filters."""


class QueueReaders:
    """One account's mappings on one queue, which must not get in each other's way."""

    def __init__(self, limits: Limits) -> None:
        self._filters_may_differ = limits.differing_filters_on_a_queue
        self._by_function: dict[str, str] = {}
        self._by_filters: dict[frozenset[str], str] = {}

    def add(self, name: str, function_arn: str, mapping: EventSourceMapping) -> None:
        self._by_function.setdefault(function_arn, name)
        self._by_filters.setdefault(canonical_filters(mapping), name)

    def rival_of(self, function_arn: str, mapping: EventSourceMapping) -> Rival | None:
        if function_arn in self._by_function:
            return Rival(self._by_function[function_arn], is_duplicate=True)
        own = canonical_filters(mapping)
        for filters, name in self._by_filters.items():
            if filters != own and not self._filters_may_differ:
                return Rival(name, is_duplicate=False)
        return None


def first_violation(
    mapping: EventSourceMapping,
    queue: QueueSettings,
    function_timeout_s: int,
    limits: Limits,
    *,
    is_new: bool = True,
) -> Violation | None:
    """For a mapping whose numbers are each in their range."""
    checks_timeout = limits.visibility_must_cover_timeout and mapping.enabled and is_new
    return (
        _batching_violation(mapping, fifo=queue.fifo)
        or _scaling_violation(mapping)
        or _filter_violation(mapping.filters)
        or (_timeout_violation(queue.visibility_s, function_timeout_s) if checks_timeout else None)
    )


def canonical_filters(mapping: EventSourceMapping) -> frozenset[str]:
    """Spacing, and the order of keys and of filters, make no difference."""
    return frozenset(json.dumps(json.loads(text), sort_keys=True) for text in mapping.filters)


def _batching_violation(mapping: EventSourceMapping, *, fifo: bool) -> Violation | None:
    large = mapping.batch_size > _PLAIN_BATCH_SIZE_MAX
    if fifo and mapping.pollers is None and mapping.batch_window_s:
        return Violation(
            "Batching window is not supported for FIFO queues",
            "batch_window",
            "a FIFO queue has a window only with provisioned_pollers. Remove this key.",
        )
    if fifo and mapping.pollers is None and large:
        return Violation(
            "Batch size cannot be greater than 10 for FIFO queues",
            "batch_size",
            "a FIFO batch holds at most 10 messages. Use 1 to 10.",
        )
    if large and not mapping.batch_window_s:
        return Violation(
            "Maximum batch window in seconds must be greater than 0"
            " if maximum batch size is greater than 10",
            "batch_size",
            "a size above 10 needs a window. Set batch_window to 1 or more.",
        )
    return None


def _scaling_violation(mapping: EventSourceMapping) -> Violation | None:
    if mapping.pollers is None:
        return None
    if mapping.max_concurrency is not None:
        return Violation(
            "ScalingConfig and ProvisionedPollerConfig cannot be used together",
            "provisioned_pollers",
            "max_concurrency sets the ceiling too. Keep only one.",
        )
    if mapping.pollers.minimum > mapping.pollers.maximum:
        return Violation(
            "MinimumPollers must be less than or equal to MaximumPollers",
            "provisioned_pollers",
            "the minimum is above the maximum. Lower it, or raise the maximum.",
        )
    return None


def _filter_violation(filters: tuple[str, ...]) -> Violation | None:
    if len(filters) > _FILTERS_MAX:
        return Violation(
            f"An event source mapping cannot have more than {_FILTERS_MAX} filters",
            "filters",
            f"there are more than {_FILTERS_MAX}. Join some with $or.",
        )
    for number, text in enumerate(filters, 1):
        try:
            compile_pattern(text)
        except InvalidPattern as error:
            return Violation(
                "Invalid filter pattern definition.",
                f"filters[{number}]",
                f"{str(error).rstrip('.')}. "
                'Use a pattern such as { body = { kind = ["photo"] } }.',
            )
    return None


def _timeout_violation(visibility_s: int, timeout_s: int) -> Violation | None:
    if timeout_s <= visibility_s:
        return None
    return Violation(
        f"Queue visibility timeout: {visibility_s} seconds"
        f" is less than Function timeout: {timeout_s} seconds",
        "queue",
        f"its visibility_timeout ({visibility_s}) is below the function's timeout ({timeout_s})."
        " Raise the first, or lower the second.",
    )


_PLAIN_KEYS = (
    "messageId",
    "receiptHandle",
    "md5OfMessageAttributes",
    "md5OfBody",
    "eventSource",
    "eventSourceARN",
    "awsRegion",
)
_RECORD_KEYS = ("body", "attributes", "messageAttributes", *_PLAIN_KEYS)
_SYSTEM_ATTRIBUTES = (
    "SenderId",
    "SentTimestamp",
    "ApproximateReceiveCount",
    "ApproximateFirstReceiveTimestamp",
    "MessageGroupId",
    "MessageDeduplicationId",
    "SequenceNumber",
    "AWSTraceHeader",
    "DeadLetterQueueSourceArn",
)
_ATTRIBUTE_KEYS = ("stringValue", "binaryValue", "dataType")
_TYPO_LIKENESS = 0.85


class UnknownKey(NamedTuple):
    number: int
    """The filter's, from 1."""
    cause: str
    fix: str


def first_unknown_key(filters: Sequence[str], limits: Limits) -> UnknownKey | None:
    """For patterns that compile. Asking that such a key be absent is allowed, since that holds."""
    if limits.filters_on_unknown_keys:
        return None
    for number, text in enumerate(filters, 1):
        for path in _required_paths(compile_pattern(text).root, ()):
            if not _can_hold_a_value(path):
                cause = f"no record has a value at {_quoted(path)}, so that can never match"
                return UnknownKey(number, cause, _likely_fix(path))
    return None


def _required_paths(field: Field[Condition], path: Path) -> Iterator[Path]:
    if any(not condition.matchers.accepts_absence for condition in field.conditions):
        yield path
    for name, child in field.children.items():
        yield from _required_paths(child, (*path, name))


def _can_hold_a_value(path: Path) -> bool:
    match path:
        case ("body", *_):
            return True
        case ("attributes", name):
            return name in _SYSTEM_ATTRIBUTES
        case ("messageAttributes", _, *_, key):  # An attribute's name may have dots.
            return key in _ATTRIBUTE_KEYS
        case (key,):
            return key in _PLAIN_KEYS
    return False


def _likely_fix(path: Path) -> str:
    first, *rest = path
    if first == "messageAttributes":
        names = rest or ["NAME"]
        key = _closest(names[-1], _ATTRIBUTE_KEYS) if len(names) > 1 else None
        return _suggest((first, *names[:-1], key) if key else (first, *names, "stringValue"))
    if first == "attributes":
        if rest and (name := _closest(rest[0], _SYSTEM_ATTRIBUTES)):
            return _suggest((first, name))
        return _suggest(("messageAttributes", *(rest[:1] or ["NAME"]), "stringValue"))
    if (key := _closest(first, _RECORD_KEYS)) and key != first:
        return f"Write {_quoted((key, *rest))}, or {_nested(('body', *path))} for the body's key."
    return (
        f'If it is a key of the message\'s JSON, put it under "body": {_nested(("body", *path))}.'
    )


def _closest(name: str, known: Sequence[str]) -> str | None:
    by_lower_case = {each.lower(): each for each in known}
    close = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=_TYPO_LIKENESS)
    return by_lower_case[close[0]] if close else None


def _suggest(path: Path) -> str:
    return f"You may mean {_nested(path)}."


def _quoted(path: Path) -> str:
    return '"' + " ".join(excerpt(".".join(path)).split()) + '"'


def _nested(path: Path) -> str:
    return "".join(f"{{{_quoted((name,))}: " for name in path) + "[...]" + "}" * len(path)
