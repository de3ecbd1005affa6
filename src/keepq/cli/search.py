"""How `peek`, `export` and `redrive` choose messages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import typer

from keepq.cli.client import Client
from keepq.cli.output import Row, counted, fail
from keepq.cli.progress import Progress

_IDS_NAMED_MAX = 5

ContainsOption = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="Only those with this in the body or the last error."),
]
GroupOption = Annotated[str | None, typer.Option(metavar="ID", help="Only those of this group.")]
DiscardedOption = Annotated[
    bool,
    typer.Option(
        "--discarded",
        help="Those that keepq dropped. QUEUE may then also be a topic, a bus or a function.",
    ),
]
IdsOption = Annotated[
    list[str] | None, typer.Option("--id", metavar="ID ...", help="Only these messages.")
]


def criteria(
    context: typer.Context,
    ids: Sequence[str] | None,
    contains: str | None,
    group: str | None,
    *,
    discarded: bool,
) -> dict[str, object]:
    """Arguments that are left over are more ids, as in `--id A B`."""
    if context.args and not ids:
        fail(f"unexpected argument {context.args[0]}. To choose messages, use --id or --contains.")
    if contains == "":
        # An unset shell variable must not select everything.
        fail("--contains is empty. Leave it out to take all messages.")
    unique_ids = list(dict.fromkeys([*ids, *context.args])) if ids else None
    return {
        "MessageIds": unique_ids,
        "Contains": contains,
        "MessageGroupId": group,
        "Discarded": discarded,
    }


class Search:
    """Its figures follow the work as it is iterated."""

    def __init__(self, client: Client, queue: str, request: Mapping[str, object]) -> None:
        self._events = client.events("POST", "queues", queue, "search", body=request)
        ids = request.get("MessageIds")
        self._ids_not_found = dict.fromkeys(ids if isinstance(ids, list) else ())
        self.found = self.scanned = self.unreadable = self.withheld = 0
        self.has_more = False

    def pages(self, progress: Progress) -> Iterator[list[Row]]:
        for event in self._events:
            messages = event["Messages"]
            self.found += len(messages)
            self.scanned, self.unreadable = event["Scanned"], event["Unreadable"]
            self.has_more, self.withheld = event["More"], event.get("Withheld", 0)
            for message in messages:
                self._ids_not_found.pop(message["MessageId"], None)
            if messages:
                progress.make_way()
                yield messages
            total = event["Total"]
            text = f"Read {self.scanned:,} of {total:,}, found {self.found:,}"
            progress.show(text, self.scanned, total)

    def missing(self) -> str:
        return "" if self.has_more else unmatched_warning(list(self._ids_not_found))


def unmatched_warning(ids: Sequence[str]) -> str:
    if not ids:
        return ""
    rest = f" and {len(ids) - _IDS_NAMED_MAX:,} more" if len(ids) > _IDS_NAMED_MAX else ""
    return f"No message matches --id {', '.join(ids[:_IDS_NAMED_MAX])}{rest}."


def with_withheld(summary: str, count: int) -> str:
    return f"{summary} This key has no right to {count:,} more." if count else summary


def unreadable_warning(count: int) -> str:
    if not count:
        return ""
    return f"{counted(count, 'message')} could not be read: damaged, or under a disabled key."
