"""`keepq export`."""

import json
import sys
from typing import Annotated

import typer

from keepq.cli.client import Client, EndpointOption, QueueArgument
from keepq.cli.output import counted, fail, note
from keepq.cli.progress import Progress, telling_how_far
from keepq.cli.search import (
    ContainsOption,
    DiscardedOption,
    GroupOption,
    IdsOption,
    Search,
    criteria,
    unreadable_warning,
    with_withheld,
)

_EXPORTED = (
    "MessageId",
    "Body",
    "MessageAttributes",
    "MessageGroupId",
    "MessageDeduplicationId",
    "TraceHeader",
    "SentTimestamp",
    "DeadLetterQueueSourceArn",
    "LastError",
    "Reason",
    "Cause",
    "TargetArn",
    "DiscardedTimestamp",
)


def export(
    context: typer.Context,
    queue: QueueArgument,
    contains: ContainsOption = None,
    ids: IdsOption = None,
    group: GroupOption = None,
    discarded: DiscardedOption = False,
    endpoint: EndpointOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="It always prints JSON Lines.")] = False,
) -> None:
    """Write messages to standard output, one JSON message a line, and leave them in the queue."""
    search = Search(
        Client(endpoint), queue, criteria(context, ids, contains, group, discarded=discarded)
    )
    written = 0

    def how_far() -> str:
        return f"The export is incomplete, with {counted(written, 'message')}." if written else ""

    with telling_how_far(how_far), Progress() as progress:
        for page in search.pages(progress):
            for message in page:
                if message["Body"] is not None:
                    line = {name: message[name] for name in _EXPORTED if message.get(name)}
                    line.setdefault("Body", "")  # An event's may be empty.
                    sys.stdout.write(json.dumps(line) + "\n")
                    written += 1
            sys.stdout.flush()
    summary = with_withheld(f"Exported {counted(written, 'message')}.", search.withheld)
    unreadable = unreadable_warning(search.found - written + search.unreadable)
    if faults := [each for each in (search.missing(), unreadable) if each]:
        fail(" ".join([*faults, summary]))
    note(summary)
