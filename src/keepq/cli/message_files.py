"""Reads saved messages: JSON Lines, or the output of `aws sqs receive-message`."""

import codecs
import io
import re
import uuid
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import msgspec

from keepq.base.messages import MessageAttribute, OutgoingMessage

# The largest message with every character as a \u escape, and room for its recorded failure.
_LINE_LENGTH_MAX = 8 * 1024 * 1024
_DOCUMENT_LENGTH_MAX = 64 * 1024 * 1024
_OPENS_DOCUMENT = re.compile(r'\{\s*($|"Messages")')
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


class BadLine(Exception):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"line {number}: {cause.rstrip('.')}.")


class _Attribute(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    data_type: str
    string_value: str | None = None
    binary_value: bytes | None = None
    # SQS reserves these, and some tools print them empty.
    string_list_values: tuple[()] = ()
    binary_list_values: tuple[()] = ()


class _Line(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    """An unknown member is refused, since it may be a misspelt one whose value would be lost."""

    body: str
    message_attributes: dict[str, _Attribute] | None = None
    message_group_id: str | None = None
    trace_header: str | None = None
    attributes: dict[str, str] | None = None

    # These describe the message that was exported, and do not pass to its copy.
    message_id: Any = None
    message_deduplication_id: Any = None
    sent_timestamp: Any = None
    receipt_handle: Any = None
    body_md5: Any = msgspec.field(default=None, name="MD5OfBody")
    attributes_md5: Any = msgspec.field(default=None, name="MD5OfMessageAttributes")
    unreadable: Any = None
    state: Any = None
    receive_count: Any = None
    last_error: Any = None
    dead_letter_queue_source_arn: Any = None
    reason: Any = None
    cause: Any = None
    target_arn: Any = None
    discarded_timestamp: Any = None
    kept_for_seconds: Any = None


class _Output(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    messages: list[_Line] | None = None
    response_metadata: Any = None


def read_messages(
    file: IO[bytes], *, fifo: bool, group: str | None
) -> Iterator[tuple[int, OutgoingMessage]]:
    """Each message with the line where its JSON starts. `group` is for those that have none."""
    for number, content in _documents(_lines(file)):
        for line in _parse(number, content):
            yield number, _message_of(number, line, fifo, group)


def _lines(file: IO[bytes]) -> Iterator[tuple[int, str]]:
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    # Windows PowerShell saves a command's output as UTF-16.
    is_utf16 = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bad bytes are let through as surrogates, so that the line that holds them can be named.
    text = io.TextIOWrapper(buffered, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape")
    number = 0
    try:
        for number, line in enumerate(iter(partial(text.readline, _LINE_LENGTH_MAX + 1), ""), 1):
            if len(line) > _LINE_LENGTH_MAX:
                raise BadLine(number, "it is over 8 MiB. Put one JSON message on each line")
            # Files that were joined have a byte order mark at the start of each part.
            if content := line.lstrip("\ufeff").strip():
                yield number, content
    except UnicodeError:
        raise BadLine(number + 1, "the UTF-16 text is damaged from here on") from None


def _documents(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """A line each, except that indented JSON runs to its closing brace."""
    for number, first in lines:
        if not _OPENS_DOCUMENT.match(first):
            yield number, first
            continue
        document, depth = io.StringIO(), _depth_change(first)
        document.write(first)
        while depth > 0 and (following := next(lines, None)):
            document.write("\n" + following[1])
            depth += _depth_change(following[1])
            if document.tell() > _DOCUMENT_LENGTH_MAX:
                raise BadLine(number, "the JSON that starts here is over 64 MiB")
        yield number, document.getvalue()


def _depth_change(line: str) -> int:
    syntax = _STRING.sub("", line)
    return syntax.count("{") - syntax.count("}")


def _parse(number: int, content: str) -> list[_Line]:
    try:
        data = content.encode()
        members = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        if bytes(members.get("Unreadable", b"null")) != b"null":
            raise BadLine(number, "it has no Body, since the message was locked or damaged")
        if "Messages" in members or members.keys() <= {"ResponseMetadata"}:
            return msgspec.json.decode(data, type=_Output).messages or []
        return [msgspec.json.decode(data, type=_Line)]
    except UnicodeError:
        raise BadLine(number, "it is not UTF-8 text. Save the file as UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error)[:200]
        raise BadLine(number, f'{cause}. Each line is a message like {{"Body": "text"}}') from None


def _message_of(number: int, line: _Line, fifo: bool, group: str | None) -> OutgoingMessage:
    facts = line.attributes or {}
    group = facts.get("MessageGroupId", group)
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
        trace_header=line.trace_header or facts.get("AWSTraceHeader"),
    )
