"""The file that `export` writes and `import` reads: one JSON message a line."""

import io
import uuid
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import msgspec

from keepq.base.messages import MessageAttribute, OutgoingMessage

# The largest message with every character as a \u escape, and room for its recorded failure.
_LINE_LENGTH_MAX = 8 * 1024 * 1024


class BadLine(Exception):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"line {number}: {cause.rstrip('.')}.")


class _Attribute(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    data_type: str
    string_value: str | None = None
    binary_value: bytes | None = None


class _Line(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    """An unknown member is refused, since it may be a misspelt one whose value would be lost."""

    body: str
    message_attributes: dict[str, _Attribute] | None = None
    message_group_id: str | None = None
    trace_header: str | None = None

    # These describe the message that was exported, and do not pass to its copy.
    message_id: Any = None
    message_deduplication_id: Any = None
    sent_timestamp: Any = None
    state: Any = None
    receive_count: Any = None
    last_error: Any = None
    dead_letter_queue_source_arn: Any = None
    reason: Any = None
    cause: Any = None
    target_arn: Any = None
    discarded_timestamp: Any = None
    kept_for_seconds: Any = None


_decode = msgspec.json.Decoder(_Line).decode


def read_drafts(
    file: IO[bytes], *, fifo: bool, group: str | None
) -> Iterator[tuple[int, OutgoingMessage]]:
    """Each message with the number of its line. `group` is for those that have none."""
    # Bad bytes are let through as surrogates, so that the line that holds them can be named.
    text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")
    for number, line in enumerate(iter(partial(text.readline, _LINE_LENGTH_MAX + 1), ""), 1):
        if len(line) > _LINE_LENGTH_MAX:
            raise BadLine(number, "it is over 8 MiB. Put one JSON message on each line")
        # Files that were joined have a byte order mark at the start of each part.
        if content := line.removeprefix("\ufeff").strip():
            yield number, _draft(number, _parse(number, content), fifo, group)


def _parse(number: int, content: str) -> _Line:
    try:
        return _decode(content.encode())
    except UnicodeError:
        raise BadLine(number, "it is not UTF-8 text. Save the file as UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error)[:200]
        raise BadLine(number, f'{cause}. Each line is a message like {{"Body": "text"}}') from None


def _draft(number: int, line: _Line, fifo: bool, group: str | None) -> OutgoingMessage:
    group = group if line.message_group_id is None else line.message_group_id
    if not line.body:
        raise BadLine(number, "its Body is empty")
    if fifo and group is None:
        raise BadLine(number, "a FIFO queue needs a MessageGroupId. Add one, or use --group ID")
    return OutgoingMessage(
        body=line.body,
        attributes={
            name: MessageAttribute(each.data_type, each.string_value, each.binary_value)
            for name, each in (line.message_attributes or {}).items()
        },
        group_id=group,
        # With its old id, or one made from its body, the queue might drop it as a duplicate.
        deduplication_id=str(uuid.uuid4()) if fifo else None,
        trace_header=line.trace_header,
    )
