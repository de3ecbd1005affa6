"""`keepq redrive`."""

import json
from typing import Annotated, Any

import typer

from keepq.cli.client import Client, EndpointOption, QueueArgument
from keepq.cli.output import JsonOption, counted, fail, note
from keepq.cli.progress import Progress, telling_how_far
from keepq.cli.search import (
    ContainsOption,
    DiscardedOption,
    GroupOption,
    IdsOption,
    criteria,
    unmatched_warning,
    unreadable_warning,
    with_withheld,
)


def redrive(
    context: typer.Context,
    queue: QueueArgument,
    ids: IdsOption = None,
    contains: ContainsOption = None,
    group: GroupOption = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="QUEUE", help="[default: the queue that each message came from]"),
    ] = None,
    discarded: DiscardedOption = False,
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """Move messages out of a dead-letter queue: all of them, or those chosen.

    With --discarded, it tries their queue or function again.
    `keepq peek` with the same options shows which would move.
    """
    client, request = Client(endpoint), criteria(context, ids, contains, group, discarded=discarded)
    report: dict[str, Any] = {}

    def how_far() -> str:
        if not report:
            return ""
        return f"Redrove at least {report['Moved']:,}. Run it again to move the rest."

    with telling_how_far(how_far), Progress() as progress:
        for event in client.events("POST", "queues", queue, "redrive", body=request | {"To": to}):
            report |= event
            scanned, total = report["Scanned"], report["Total"]
            text = f"Read {scanned:,} of {total:,}, moved {report['Moved']:,}"
            progress.show(text, scanned, total)
    if as_json:
        print(json.dumps(report), flush=True)

    faults = [unmatched_warning(report["UnmatchedIds"]), unreadable_warning(report["Unreadable"])]
    faults += [f"Left {each['Count']:,}: {each['Explanation']}." for each in report["Skipped"]]
    summary = f"Redrove {counted(report['Moved'], 'message')}."
    summary = with_withheld(summary, report.get("Withheld", 0))
    if any(faults):
        fail(" ".join(filter(None, [*faults, summary])))
    note(summary)
