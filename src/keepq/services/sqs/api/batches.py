"""What the three batch actions share: the rules for the whole, and how one entry fails."""

import re
from collections.abc import Sequence

from keepq.base.errors import AwsError
from keepq.services.sqs.errors import (
    BatchEntryIdsNotDistinct,
    EmptyBatchRequest,
    InvalidBatchEntryId,
    ReceiptHandleExpired,
    ReceiptHandleIsInvalid,
    TooManyEntriesInBatchRequest,
)
from keepq.services.sqs.shapes import Failure, Success
from keepq.wire.errors import error_text

_ENTRIES_MAX = 10
_ENTRY_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")


def check_ids(action: str, ids: Sequence[str]) -> None:
    if not ids:
        raise EmptyBatchRequest(
            f"There should be at least one {action}RequestEntry in the request."
        )
    if len(ids) > _ENTRIES_MAX:
        raise TooManyEntriesInBatchRequest(
            f"Maximum number of entries per request are {_ENTRIES_MAX}. You have sent {len(ids)}."
        )
    if len(set(ids)) == len(ids) and all(ids) and _ENTRY_ID.fullmatch("".join(ids)):
        return  # Ids that are short enough to pass as one need no look each.
    for entry_id in ids:
        if not _ENTRY_ID.fullmatch(entry_id):
            raise InvalidBatchEntryId(
                "A batch entry id can only contain alphanumeric characters, hyphens and "
                "underscores. It can be at most 80 letters long."
            )
        if ids.count(entry_id) > 1:
            raise BatchEntryIdsNotDistinct(f"Id {entry_id} repeated.")


def failure(entry_id: str, error: AwsError) -> Failure:
    if isinstance(error, ReceiptHandleExpired):
        error = ReceiptHandleIsInvalid("The receipt handle has expired")
    text = error.message.replace(
        "One or more parameters are invalid.", "One or more parameters cannot be validated.", 1
    )
    return Failure(entry_id, error.status < 500, error.query_code, error_text(text))


def outcomes(
    ids: Sequence[str], errors: Sequence[AwsError | None]
) -> tuple[list[Success], list[Failure]]:
    if not any(errors):
        return [*map(Success, ids)], []
    pairs = list(zip(ids, errors, strict=True))
    return (
        [Success(entry_id) for entry_id, error in pairs if error is None],
        [failure(entry_id, error) for entry_id, error in pairs if error is not None],
    )
