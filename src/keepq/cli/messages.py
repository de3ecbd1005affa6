"""`keepq peek`, `export`, `redrive`, `delete` and `release`, which choose messages alike."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import click

from keepq.cli.client import QUEUE_HELP, Client, endpoint_option, queue_argument
from keepq.cli.output import (
    Progress,
    Row,
    counted,
    fail,
    json_option,
    note,
    print_rows,
    shortened,
    telling_how_far,
    timestamp,
)
from keepq.cli.repair_run import RepairRun
from keepq.telemetry.logs import printable

_IDS_NAMED_MAX = 5
_TABLE_ROWS_DEFAULT = 50
_BODY_LENGTH_MIN = 40
_LINE_LENGTH_IN_A_PIPE = 260
_ROW = "{:36}  {:9}  {:8}  "
_DISCARDED_ROW = "{:36}  {:13}  {:8}  "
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


def _choosing_command(run: Callable[..., None]) -> click.Command:
    """A command with the options that choose messages, which `run` hands to `_criteria`."""
    discarded = "Those that keepq dropped. QUEUE may then also be a topic, a bus or a function."
    for parameter in (
        queue_argument,
        click.option("--discarded", is_flag=True, help=discarded),
        click.option("--group", metavar="ID", help="Only those of this group."),
        click.option("--id", "ids", multiple=True, metavar="ID ...", help="Only these messages."),
        click.option(
            "--contains", metavar="TEXT", help="Only those with this in the body or last error."
        ),
    ):
        run = parameter(run)
    return click.command(epilog=QUEUE_HELP, context_settings={"allow_extra_args": True})(run)


def _criteria(
    ids: Sequence[str], contains: str | None, group: str | None, discarded: bool
) -> dict[str, object]:
    """Arguments that are left over are more ids, as in `--id A B`."""
    more_ids = click.get_current_context().args
    if more_ids and not ids:
        fail(f"unexpected argument {more_ids[0]}. To choose messages, use --id or --contains.")
    if contains == "":
        # An unset shell variable must not select everything.
        fail("--contains is empty. Leave it out to take all messages.")
    return {
        "MessageIds": list(dict.fromkeys([*ids, *more_ids])) or None,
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


@_choosing_command
@click.option(
    "--state",
    type=click.Choice(["ready", "in-flight", "delayed"]),
    help="Only those in this state.",
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help=f"[default: {_TABLE_ROWS_DEFAULT} in a table, else all]",
)
@endpoint_option
@json_option
def peek(
    queue: str,
    state: str | None,
    limit: int | None,
    endpoint: str | None,
    as_json: bool,
    **choice: Any,
) -> None:
    """Look at messages and why they failed, oldest first, without receiving them.

    With --id, a message is shown whole, with its stack trace.
    """
    as_table = not as_json and not choice["ids"]
    request = _criteria(**choice)
    request |= {"State": state, "Limit": limit or (_TABLE_ROWS_DEFAULT if as_table else None)}
    search, discarded = Search(Client(endpoint), queue, request), choice["discarded"]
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
        if command := _output_command(error):
            row += "\n" + printable(f"  Output: {command}")
    return row


def _whole(message: Row) -> str:
    fields = {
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
    lines = [f"{name}: {value}" for name, value in fields.items() if value is not None]
    for name, each in message.get("MessageAttributes", {}).items():
        value = each.get("StringValue") or each["BinaryValue"]
        lines.append(f"Attribute {name} ({each['DataType']}): {value}")
    lines += ["Body:", *_indented(_body(message))]
    if error := message["LastError"]:
        trace = [frame.rstrip() for frame in error["StackTrace"]]
        text = "\n".join([f"{error['Type']}: {error['Message']}", *trace])
        lines += ["Last error:", *_indented(text)]
        if command := _output_command(error):
            lines.append(f"Output: {command}")
    return "\n".join(map(printable, lines)) + "\n"


def _output_command(error: Row) -> str | None:
    """It shows what the invocation that failed the message printed."""
    if not (error.get("FunctionArn") and error.get("RequestId")):
        return None
    function = ":".join(error["FunctionArn"].split(":")[:7])
    return f"keepq logs {function} --request-id {error['RequestId']}"


def _indented(text: str) -> list[str]:
    """So that no line of a message can pass for one of ours."""
    return ["  " + line for line in text.split("\n")]


def _body(message: Row) -> str:
    return f"({message['Unreadable']})" if message["Body"] is None else str(message["Body"])


@_choosing_command
@endpoint_option
@click.option("--json", is_flag=True, expose_value=False, help="It always prints JSON Lines.")
def export(queue: str, endpoint: str | None, **choice: Any) -> None:
    """Write messages to standard output, one JSON message a line, and leave them in the queue."""
    search = Search(Client(endpoint), queue, _criteria(**choice))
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


_in_flight_option = click.option(
    "--even-in-flight",
    is_flag=True,
    help="Also those that a consumer holds. It is not told, and may still finish its work.",
)


@_choosing_command
@click.option("--to", metavar="QUEUE", help="[default: the queue that each message came from]")
@_in_flight_option
@endpoint_option
@json_option
def redrive(
    queue: str,
    to: str | None,
    even_in_flight: bool,
    endpoint: str | None,
    as_json: bool,
    **choice: Any,
) -> None:
    """Move messages out of a queue, such as a dead-letter queue: all of them, or those chosen.

    With --discarded, it tries their queue or function again.
    `keepq peek` with the same options shows which would move.
    """
    request = _criteria(**choice) | {"To": to, "EvenInFlight": even_in_flight}
    call = partial(Client(endpoint).events, "POST", "queues", queue, "redrive")
    _follow_repair(RepairRun(call, request), "Moved", "Redrove", as_json=as_json)


@_choosing_command
@_in_flight_option
@endpoint_option
@json_option
def delete(
    queue: str, even_in_flight: bool, endpoint: str | None, as_json: bool, **choice: Any
) -> None:
    """Delete chosen messages, for good.

    `keepq peek` with the same options shows which would go.
    """
    request = _criteria(**choice) | {"EvenInFlight": even_in_flight}
    if not (choice["ids"] or choice["contains"] or choice["group"]):
        fail("choose the messages to delete, with --id, --group or --contains.")
    call = partial(Client(endpoint).events, "POST", "queues", queue, "delete-messages")
    _follow_repair(RepairRun(call, request), "Deleted", "Deleted", as_json=as_json)


@_choosing_command
@endpoint_option
@json_option
def release(queue: str, endpoint: str | None, as_json: bool, **choice: Any) -> None:
    """Make chosen messages that are in flight visible now.

    Their consumer is not told, so they may be processed twice.
    """
    request = _criteria(**choice) | {"State": None if choice["ids"] else "in-flight"}
    if not (choice["ids"] or choice["contains"] or choice["group"]):
        fail("choose the messages to release, with --id, --group or --contains.")
    call = partial(Client(endpoint).events, "POST", "queues", queue, "release")
    _follow_repair(RepairRun(call, request), "Released", "Released", as_json=as_json)


def _follow_repair(run: RepairRun, member: str, verb: str, *, as_json: bool) -> None:
    """`member` is the one that counts the messages that were dealt with."""
    report: dict[str, Any] = {}

    def how_far() -> str:
        if not report:
            return ""
        count = f"{report[member]:,}" if run.is_exact else f"at least {report[member]:,}"
        return f"{verb} {count}. Run it again for the rest."

    with telling_how_far(how_far), Progress() as progress:
        for event in run.reports():
            report |= event
            scanned, total = report["Scanned"], report["Total"]
            text = f"Read {scanned:,} of {total:,}, {member.lower()} {report[member]:,}"
            progress.show(text, scanned, total)
    if as_json:
        print(json.dumps(report), flush=True)

    faults = [unmatched_warning(report["UnmatchedIds"]), unreadable_warning(report["Unreadable"])]
    for each in report["Skipped"]:
        faults.append(f"Left {each['Count']:,}: {each['Explanation']}.")
        if each["Reason"] == "in-flight":
            faults.append("To take those too, add --even-in-flight.")
    summary = f"{verb} {counted(report[member], 'message')}."
    summary = with_withheld(summary, report.get("Withheld", 0))
    if any(faults):
        fail(" ".join(filter(None, [*faults, summary])))
    note(summary)
