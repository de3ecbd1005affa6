"""`keepq logs`: what functions have printed."""

import re
import time
from datetime import datetime

import click

from keepq.cli.client import Client, endpoint_option
from keepq.cli.output import Row, json_option, note, print_rows, timestamp
from keepq.telemetry.logs import printable

_POLL_EVERY_S = 0.25
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = r"([0-9]{1,9}) *([smhdw]) *"


def _since(context: click.Context, parameter: click.Parameter, text: str | None) -> dict[str, int]:
    """The server counts a span back, since its clock stamped the lines."""
    if text is None:
        return {}
    span = text.strip().lower()
    if re.fullmatch(f"(?:{_AMOUNT})+", span):
        amounts = re.findall(_AMOUNT, span)
        return {"LastSeconds": sum(int(count) * _UNITS_S[unit] for count, unit in amounts)}
    try:
        return {"StartTime": int(datetime.fromisoformat(text.strip().upper()).timestamp() * 1000)}
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give a span such as 90s, 15m, 2h or 3d, or a time such as 2026-05-01T09:30:00Z."
        ) from None


@click.command
@click.argument("function", required=False)
@click.option("--since", metavar="WHEN", callback=_since, help="A span such as 15m, or a time.")
@click.option("--contains", metavar="TEXT", default="", help="Only lines with this, in any case.")
@click.option("--request-id", metavar="ID", default="", help="One invocation. Its start will do.")
@click.option("--follow", "-f", is_flag=True, help="Go on as more is printed, until Ctrl-C.")
@endpoint_option
@json_option
def logs(
    function: str | None,
    since: dict[str, int],
    contains: str,
    request_id: str,
    follow: bool,
    endpoint: str | None,
    as_json: bool,
) -> None:
    """Show what a function has printed. FUNCTION is a name or ARN; without it, all are shown."""
    if function == "":
        raise click.BadParameter("it is empty.", param_hint="FUNCTION")
    client = Client(endpoint)
    path = ("output",) if function is None else ("functions", function, "output")
    filters = {"Contains": contains, "RequestId": request_id.strip().lower()}
    request: Row = filters | since
    shown: set[str] = set()
    has_shown_any = False
    while True:
        reply = client.call("POST", *path, body=request)
        lines = [line for line in reply["Lines"] if line["EventId"] not in shown]
        if reply["HasEarlier"]:
            note(f"These are the last {len(lines):,} lines. --since shows more.")
        _show(lines, as_json=as_json, with_function=function is None)
        has_shown_any |= bool(lines)
        shown.update(line["EventId"] for line in lines)
        request = filters | {"Cursor": reply["Cursor"]}
        if not (reply["More"] and follow):
            shown = {each for each in shown if each >= reply["Cursor"]}
        if not reply["More"]:
            if not follow:
                break
            time.sleep(_POLL_EVERY_S)
    if not has_shown_any:
        subject = (
            f"{function} has printed nothing" if function else "No function has printed anything"
        )
        note(f"{subject} {'that matches' if since or contains or request_id else 'lately'}.")


def _show(lines: list[Row], *, as_json: bool, with_function: bool) -> None:
    if as_json:
        print_rows(lines, {}, as_json=True)
        return
    for line in lines:
        name = f"{line['Function']}  " if with_function else ""
        heading = f"{timestamp(line['Timestamp'])}  {name}{line['RequestId'][:8]:8}  "
        # Lambda indents a Python traceback with no-break spaces.
        for text in line["Text"].replace("\xa0", " ").split("\n"):
            print(printable((heading + text).expandtabs(4)), flush=True)
