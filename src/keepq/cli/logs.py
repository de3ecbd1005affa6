"""`keepq logs`."""

import time
from typing import Annotated

import typer

from keepq.cli.client import Client, EndpointOption
from keepq.cli.output import JsonOption, fail, note, print_rows, timestamp
from keepq.telemetry.logs import printable

_POLL_EVERY_S = 0.25


def logs(
    function: Annotated[str, typer.Argument(metavar="FUNCTION", help="A name or ARN.")],
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on as it prints more, until Ctrl-C.")
    ] = False,
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a function has printed lately."""
    if not function:
        fail("the function's name is empty.")
    client, cursor = Client(endpoint), ""
    while True:
        reply = client.call("POST", "functions", function, "output", body={"Cursor": cursor})
        lines, cursor = reply["Lines"], reply["Cursor"]
        if as_json:
            print_rows(lines, {}, as_json=True)
        else:
            for line in lines:
                text = f"{timestamp(line['Timestamp'])}  {line['RequestId'][:8]:8}  {line['Text']}"
                print(printable(text.expandtabs(4)), flush=True)
        if not follow:
            break
        time.sleep(_POLL_EVERY_S)
    if not lines:
        note(f"{function} has printed nothing lately.")
