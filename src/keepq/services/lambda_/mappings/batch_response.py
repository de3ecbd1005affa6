"""Reads what came of an invocation, and decides each message's fate. Pure."""

import json
import math
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from keepq.base.messages import Delivery
from keepq.services.lambda_.documents import Failure, Result
from keepq.services.lambda_.mappings.documents import Backoff

_TEXT_CHARACTERS_MAX = 2_000
_STACK_LINES_MAX = 30
_STACK_LINE_CHARACTERS_MAX = 400


class Verdict(Struct, kw_only=True):
    """By MessageId. Messages that it does not name are deleted."""

    failed: dict[str, Failure] = {}
    """These come back after a while, and their receive counts."""
    held_back: set[str] = set()
    """These come back too, but through no fault of their own, so the receive does not count."""


class _ItemFailure(Struct, rename="camel"):
    item_identifier: str


class _Report(Struct, rename="camel"):
    batch_item_failures: list[_ItemFailure] | None = None


def judge(
    deliveries: Sequence[Delivery], result: Result, *, reports_items: bool, keeps_order: bool
) -> Verdict:
    """With `keeps_order`, a failure also holds back the later messages of its group."""
    message_ids = [delivery.message_id for delivery in deliveries]
    if result.status == "throttled":
        return Verdict(held_back=set(message_ids))
    if result.status == "failed":
        return Verdict(failed=dict.fromkeys(message_ids, failure_in(result.payload)))
    if not reports_items:
        return Verdict()
    try:
        reported = _reported_ids(result.payload, set(message_ids))
    except (ValueError, RecursionError) as error:
        text = f"The reply is not a valid report of failed items: {error}"
        malformed = Failure(error_type="MalformedReply", message=text[:_TEXT_CHARACTERS_MAX])
        return Verdict(failed=dict.fromkeys(message_ids, malformed))

    listed = Failure(
        error_type="BatchItemFailure", message="The function listed it in batchItemFailures."
    )
    verdict = Verdict(failed=dict.fromkeys(reported, listed))
    stopped_groups = set()
    for delivery in deliveries if keeps_order else ():
        if delivery.message_id in reported:
            stopped_groups.add(delivery.group_id)
        elif delivery.group_id in stopped_groups:
            verdict.held_back.add(delivery.message_id)
    return verdict


def lists_failures(reply: bytes) -> bool:
    """Whether it is an object with a non-empty list batchItemFailures, valid or not."""
    if b"batchItemFailures" not in reply:
        return False
    try:
        document = json.loads(reply)  # Unlike msgspec, it reads the NaN that Python writes.
    except (ValueError, RecursionError):
        return False
    listed = document.get("batchItemFailures") if isinstance(document, dict) else None
    return isinstance(listed, list) and bool(listed)


def failure_in(payload: bytes) -> Failure:
    """Lambda's error document, from a runtime that may have sent anything at all."""
    try:
        document = msgspec.json.decode(payload, type=dict)
    except (ValueError, RecursionError):
        document = {"errorMessage": payload[:_TEXT_CHARACTERS_MAX].decode(errors="replace")}
    trace = document.get("stackTrace") or document.get("trace")  # Node's runtime uses the second.
    lines = trace[-_STACK_LINES_MAX:] if isinstance(trace, list) else []
    return Failure(
        error_type=str(document.get("errorType") or "Unhandled")[:_TEXT_CHARACTERS_MAX],
        message=str(document.get("errorMessage") or "")[:_TEXT_CHARACTERS_MAX],
        stack_trace=tuple(str(line)[:_STACK_LINE_CHARACTERS_MAX] for line in lines),
    )


def backoff_ms(backoff: Backoff, receive_count: int) -> int:
    try:
        wait_s = backoff.initial_s * math.pow(backoff.multiplier, receive_count - 1)
    except OverflowError:
        wait_s = backoff.max_s
    return round(min(wait_s, backoff.max_s) * 1000)


def _reported_ids(reply: bytes, message_ids: set[str]) -> set[str]:
    report = msgspec.json.decode(reply.strip() or b"null", type=_Report | None)
    reported = {item.item_identifier for item in (report and report.batch_item_failures) or ()}
    if not reported <= message_ids:
        raise ValueError("an itemIdentifier is not the messageId of a record in this batch")
    return reported
