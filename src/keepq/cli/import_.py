"""`keepq import`: check a whole file, then send it."""

import json
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Annotated

import typer

from keepq.base.errors import AwsError
from keepq.base.messages import OutgoingMessage
from keepq.cli.client import Client, EndpointOption, QueueArgument
from keepq.cli.destination import Destination
from keepq.cli.message_lines import BadLine, read_drafts
from keepq.cli.output import JsonOption, counted, fail, note
from keepq.cli.progress import Progress, telling_how_far
from keepq.services.sqs.message_rules import message_size_bytes

# Together they keep a request within the server's limits on values and bytes.
_BATCH_MESSAGES_MAX = 100
_BATCH_BYTES_MAX = 1024 * 1024


@dataclass
class _Batch:
    first_line: int
    last_line: int = 0
    size_bytes: int = 0
    drafts: list[OutgoingMessage] = field(default_factory=list)


def import_messages(
    queue: QueueArgument,
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="[default: standard input]", show_default=False)
    ] = "-",
    group: Annotated[
        str | None, typer.Option(metavar="ID", help="The group of messages that have none.")
    ] = None,
    from_line: Annotated[
        int, typer.Option(metavar="N", min=1, help="Go on with an import that was cut off.")
    ] = 1,
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send the messages that `export` wrote, in order.

    Every line is checked against the queue before the first is sent.
    """
    destination = Destination(Client(endpoint), queue)
    # What is sent is what was checked, though the source is a pipe or changes meanwhile.
    with tempfile.TemporaryFile() as spool:
        total, progress = 0, Progress()
        with telling_how_far(lambda: "Nothing was sent."), progress, _open(file) as source:
            try:
                for batch in _checked_batches(source, destination, group, from_line):
                    pickle.dump(batch, spool)
                    total += len(batch.drafts)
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
    for number, draft in read_drafts(source, fifo=destination.settings.fifo, group=group):
        if number < from_line:
            continue
        try:
            destination.check(draft)
        except AwsError as error:
            raise BadLine(number, error.message) from None
        size_bytes = message_size_bytes(draft) + len(draft.trace_header or "")
        if batch and (
            len(batch.drafts) == _BATCH_MESSAGES_MAX
            or batch.size_bytes + size_bytes > _BATCH_BYTES_MAX
        ):
            yield batch
            batch = None
        batch = batch or _Batch(number)
        batch.drafts.append(draft)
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
            sent += len(destination.send(batch.drafts))
            progress.show(f"Sent {sent:,} of {total:,}", sent, total)
