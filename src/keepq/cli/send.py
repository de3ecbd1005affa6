"""`keepq send`."""

import base64
import sys
import uuid
from typing import Annotated

import typer

from keepq.base.errors import AwsError
from keepq.base.limits import Limits
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.cli.client import Client, EndpointOption, QueueArgument
from keepq.cli.destination import Destination
from keepq.cli.output import JsonOption, fail, note, print_rows

_BOM_BYTES = 3


def send(
    queue: QueueArgument,
    body: Annotated[
        str | None, typer.Argument(metavar="[BODY]", help="[default: standard input]")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="ID", help="Its group. A FIFO queue needs one.")
    ] = None,
    deduplication_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="FIFO only. [default: the queue's rule, else a new one]"),
    ] = None,
    delay: Annotated[
        int | None, typer.Option(metavar="SECONDS", help="Hide it for up to 900 seconds.")
    ] = None,
    attribute: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:TYPE]=VALUE",
            help="May be repeated. The type is String, Number or Binary (as base64).",
        ),
    ] = None,
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send one message."""
    attributes = _attributes(attribute or [])
    destination = Destination(Client(endpoint), queue)
    settings = destination.settings
    if settings.fifo and group is None:
        fail(f"{destination.name} is a FIFO queue, so the message needs a group. Add --group ID.")
    if settings.fifo and deduplication_id is None and not settings.content_based_deduplication:
        deduplication_id = str(uuid.uuid4())
    draft = OutgoingMessage(
        body=_read_body() if body is None else body,
        attributes=attributes,
        delay_s=delay,
        group_id=group,
        deduplication_id=deduplication_id,
    )
    if not draft.body:
        fail("the body is empty. Give it as an argument, or on standard input.")
    try:
        destination.check(draft)
    except AwsError as error:
        fail(error.message)
    print_rows(destination.send([draft]), {"MESSAGE ID": "MessageId"}, as_json=as_json)


def _read_body() -> str:
    if sys.stdin.isatty():
        note("Type the body, then Ctrl-D.")
    bytes_max = Limits().max_message_bytes + _BOM_BYTES
    content = sys.stdin.buffer.read(bytes_max + 1)
    if len(content) > bytes_max:
        fail("standard input is over 1 MiB, the most that a message can hold.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        fail("standard input is not UTF-8 text. Save it as UTF-8, or encode it as base64.")


def _attributes(options: list[str]) -> dict[str, MessageAttribute]:
    attributes = {}
    for option in options:
        key, equals, value = option.partition("=")
        name, _, data_type = key.partition(":")
        if not equals:
            fail(f"--attribute {option} has no value. Write NAME=VALUE or NAME:TYPE=VALUE.")
        if name in attributes:
            fail(f"--attribute {name} is given twice.")
        if data_type.partition(".")[0] != "Binary":
            attributes[name] = MessageAttribute(data_type or "String", value)
            continue
        try:
            data = base64.b64decode(value, validate=True)
        except ValueError:
            fail(f"the value of --attribute {name} is not base64.")
        attributes[name] = MessageAttribute(data_type, binary_value=data)
    return attributes
