"""`keepq peek`: read messages without receiving them."""

import shutil
import sys
from enum import StrEnum
from typing import Annotated

import typer

from keepq.cli.client import Client, EndpointOption, QueueArgument
from keepq.cli.output import JsonOption, Row, counted, fail, note, print_rows, shortened, timestamp
from keepq.cli.progress import Progress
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
from keepq.telemetry.logs import printable

_TABLE_ROWS_DEFAULT = 50
_BODY_LENGTH_MIN = 40
_LINE_LENGTH_IN_A_PIPE = 260
_ROW = "{:36}  {:9}  {:8}  "
_DISCARDED_ROW = "{:36}  {:13}  {:8}  "


class State(StrEnum):
    READY = "ready"
    IN_FLIGHT = "in-flight"
    DELAYED = "delayed"


def peek(
    context: typer.Context,
    queue: QueueArgument,
    contains: ContainsOption = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help=f"[default: {_TABLE_ROWS_DEFAULT} in a table, else all]"
        ),
    ] = None,
    ids: IdsOption = None,
    group: GroupOption = None,
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    discarded: DiscardedOption = False,
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """Look at messages and why they failed, oldest first, without receiving them.

    With --id, a message is shown whole, with its stack trace.
    """
    as_table = not as_json and not ids
    request = criteria(context, ids, contains, group, discarded=discarded)
    request |= {"State": state, "Limit": limit or (_TABLE_ROWS_DEFAULT if as_table else None)}
    search = Search(Client(endpoint), queue, request)
    with Progress() as progress:
        for number, page in enumerate(search.pages(progress)):
            if as_json:
                print_rows(page, {}, as_json=True)
                continue
            if as_table and number == 0:
                row, state_name = (_DISCARDED_ROW, "REASON") if discarded else (_ROW, "STATE")
                print(row.format("MESSAGE ID", state_name, "RECEIVES") + "BODY")
            for message in page:
                print(_table_row(message) if as_table else _whole(message), flush=True)
    if missing := search.missing():
        fail(missing)
    summary = f"Found {counted(search.found, 'message')} among {search.scanned:,} read."
    summary = with_withheld(summary, search.withheld)
    more = "There may be more: raise --limit." if search.has_more else ""
    note(" ".join(filter(None, (summary, more, unreadable_warning(search.unreadable)))))


def _table_row(message: Row) -> str:
    """Its columns have fixed widths, so that it can be shown as soon as it is found."""
    length = shutil.get_terminal_size().columns if sys.stdout.isatty() else _LINE_LENGTH_IN_A_PIPE
    layout, state = (_DISCARDED_ROW, "Reason") if "Reason" in message else (_ROW, "State")
    row = layout.format(message["MessageId"], message[state], message["ReceiveCount"])
    row += shortened(_body(message), max(length - len(row), _BODY_LENGTH_MIN))
    if error := message["LastError"]:
        row += "\n" + shortened(f"  {error['Type']}: {error['Message']}", max(length, len(row)))
    return row


def _whole(message: Row) -> str:
    facts = {
        "Message": message["MessageId"],
        "State": None if "Reason" in message else message["State"],
        "Discarded": timestamp(message["DiscardedTimestamp"]) if "Reason" in message else None,
        "Reason": message.get("Reason"),
        "Cause": message.get("Cause"),
        "Meant for": message.get("TargetArn"),
        "Sent": timestamp(message["SentTimestamp"]),
        "Receives": message["ReceiveCount"],
        "Group": message.get("MessageGroupId"),
        "Dead letter of": message.get("DeadLetterQueueSourceArn"),
    }
    lines = [f"{name}: {value}" for name, value in facts.items() if value is not None]
    for name, each in message.get("MessageAttributes", {}).items():
        value = each.get("StringValue") or each["BinaryValue"]
        lines.append(f"Attribute {name} ({each['DataType']}): {value}")
    lines += ["Body:", *_indented(_body(message))]
    if error := message["LastError"]:
        trace = [frame.rstrip() for frame in error["StackTrace"]]
        text = "\n".join([f"{error['Type']}: {error['Message']}", *trace])
        lines += ["Last error:", *_indented(text)]
    return "\n".join(map(printable, lines)) + "\n"


def _indented(text: str) -> list[str]:
    """So that no line of a message can pass for one of ours."""
    return ["  " + line for line in text.split("\n")]


def _body(message: Row) -> str:
    return f"({message['Unreadable']})" if message["Body"] is None else str(message["Body"])
