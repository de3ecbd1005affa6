"""`keepq send`, and `keepq import`, which checks a whole file before it sends."""

import base64
import json
import pickle
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import click
import msgspec

from keepq.base.errors import AwsError
from keepq.base.limits import Limits
from keepq.base.messages import MessageAttribute, OutgoingMessage
from keepq.cli.client import QUEUE_HELP, Client, endpoint_option, queue_argument
from keepq.cli.message_files import BadLine, read_messages
from keepq.cli.output import Progress, counted, fail, json_option, note, print_rows, telling_how_far
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.message_rules import check_outgoing, message_size_bytes

_BOM_BYTES = 3
# Together they keep a request within the server's limits on values and bytes.
_BATCH_MESSAGES_MAX = 100
_BATCH_BYTES_MAX = 1024 * 1024


class Destination:
    """A queue that a command sends to, with the rules that its messages must meet."""

    def __init__(self, client: Client, queue: str) -> None:
        rules = client.call("GET", "queues", queue, "send-rules")
        self._client = client
        self._arn = rules["QueueArn"]
        self._limits = Limits(max_delay_seconds=rules["MaxDelaySeconds"])
        self.name: str = rules["Name"]
        self.settings = QueueSettings(
            fifo=rules["Fifo"],
            content_based_deduplication=rules["ContentBasedDeduplication"],
            max_message_bytes=rules["MaximumMessageSize"],
        )

    def check(self, message: OutgoingMessage) -> None:
        """Raises the `AwsError` that the server would."""
        check_outgoing(message, self.settings, self._limits)

    def send(self, messages: Sequence[OutgoingMessage]) -> list[Any]:
        """In order, and in one transaction."""
        request = {"Messages": msgspec.to_builtins([_on_the_wire(each) for each in messages])}
        return list(
            self._client.call("POST", "queues", self._arn, "messages", body=request)["Sent"]
        )


def _on_the_wire(message: OutgoingMessage) -> dict[str, object]:
    attributes = {
        name: {
            "DataType": each.data_type,
            "StringValue": each.string_value,
            "BinaryValue": each.binary_value,
        }
        for name, each in message.attributes.items()
    }
    return {
        "Body": message.body,
        "MessageAttributes": attributes,
        "MessageGroupId": message.group_id,
        "MessageDeduplicationId": message.deduplication_id,
        "DelaySeconds": message.delay_s,
        "TraceHeader": message.trace_header,
    }


@click.command(epilog=QUEUE_HELP)
@queue_argument
@click.argument("body", required=False)
@click.option("--group", metavar="ID", help="Its group. A FIFO queue needs one.")
@click.option(
    "--deduplication-id", metavar="ID", help="FIFO only. [default: the queue's rule, or a new one]"
)
@click.option("--delay", type=int, metavar="SECONDS", help="Hide it for this long.")
@click.option(
    "--attribute",
    multiple=True,
    metavar="NAME[:TYPE]=VALUE",
    help="May be repeated. The type is String, Number or Binary (as base64).",
)
@endpoint_option
@json_option
def send(
    queue: str,
    body: str | None,
    group: str | None,
    deduplication_id: str | None,
    delay: int | None,
    attribute: Sequence[str],
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Send one message: BODY, or else standard input."""
    attributes = _attributes(attribute)
    destination = Destination(Client(endpoint), queue)
    settings = destination.settings
    if settings.fifo and group is None:
        fail(f"{destination.name} is a FIFO queue, so the message needs a group. Add --group ID.")
    if settings.fifo and deduplication_id is None and not settings.content_based_deduplication:
        deduplication_id = str(uuid.uuid4())
    message = OutgoingMessage(
        body=_read_body() if body is None else body,
        attributes=attributes,
        delay_s=delay,
        group_id=group,
        deduplication_id=deduplication_id,
    )
    if not message.body:
        fail("the body is empty. Give it as an argument, or on standard input.")
    try:
        destination.check(message)
    except AwsError as error:
        fail(error.message)
    print_rows(destination.send([message]), {"MESSAGE ID": "MessageId"}, as_json=as_json)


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


def _attributes(options: Sequence[str]) -> dict[str, MessageAttribute]:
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


@dataclass
class _Batch:
    first_line: int
    last_line: int = 0
    size_bytes: int = 0
    messages: list[OutgoingMessage] = field(default_factory=list)


@click.command("import", epilog=QUEUE_HELP)
@queue_argument
@click.argument("file", default="-")
@click.option("--group", metavar="ID", help="The group of messages that have none.")
@click.option(
    "--from-line",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Go on with an import that was cut off.",
)
@endpoint_option
@json_option
def import_messages(
    queue: str, file: str, group: str | None, from_line: int, endpoint: str | None, as_json: bool
) -> None:
    """Send the messages that `export`, `peek --json` or `aws sqs receive-message` wrote.

    It reads FILE, or else standard input, and checks every line before it sends the first.
    """
    destination = Destination(Client(endpoint), queue)
    # What is sent is what was checked, though the source is a pipe or changes meanwhile.
    with tempfile.TemporaryFile() as spool:
        total, progress = 0, Progress()
        with telling_how_far(lambda: "Nothing was sent."), progress, _open(file) as source:
            try:
                for batch in _checked_batches(source, destination, group, from_line):
                    pickle.dump(batch, spool)
                    total += len(batch.messages)
                    progress.show(f"Checked {total:,}")
            except BadLine as error:
                fail(f"{'standard input' if file == '-' else file}, {error}")
        spool.seek(0)
        _send(spool, total, destination, progress)
    if as_json:
        print(json.dumps({"Imported": total}))
    note(f"Imported {counted(total, 'message')} into {destination.name}.")


def _open(file: str) -> IO[bytes]:
    if file == "-":
        if sys.stdin.isatty():
            fail("name a file, or give the messages on standard input.")
        return sys.stdin.buffer
    try:
        return Path(file).open("rb")
    except OSError as error:
        fail(f"cannot read {file}: {error.strerror}.")


def _checked_batches(
    source: IO[bytes], destination: Destination, group: str | None, from_line: int
) -> Iterator[_Batch]:
    batch = None
    for number, message in read_messages(source, fifo=destination.settings.fifo, group=group):
        if number < from_line:
            continue
        try:
            destination.check(message)
        except AwsError as error:
            raise BadLine(number, error.message) from None
        size_bytes = message_size_bytes(message) + len(message.trace_header or "")
        if batch and (
            len(batch.messages) == _BATCH_MESSAGES_MAX
            or batch.size_bytes + size_bytes > _BATCH_BYTES_MAX
        ):
            yield batch
            batch = None
        batch = batch or _Batch(number)
        batch.messages.append(message)
        batch.last_line = number
        batch.size_bytes += size_bytes
    if batch:
        yield batch


def _send(spool: IO[bytes], total: int, destination: Destination, progress: Progress) -> None:
    sent = 0
    batch: _Batch | None = None

    def how_far() -> str:
        if batch is None:
            return "Nothing was sent."
        return (
            f"Imported {sent:,} of {total:,}. Lines {batch.first_line} to {batch.last_line} may"
            f" have arrived too. To go on, add --from-line {batch.first_line}."
        )

    with telling_how_far(how_far), progress:
        while sent < total:
            batch = pickle.load(spool)
            assert batch is not None
            sent += len(destination.send(batch.messages))
            progress.show(f"Sent {sent:,} of {total:,}", sent, total)
