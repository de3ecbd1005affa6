"""`keepq stacks`: what has been deployed, and what each deploy left out."""

import click

from keepq.cli.client import Client, endpoint_option
from keepq.cli.output import Row, fail, json_option, note, print_rows
from keepq.telemetry.logs import printable


@click.command
@click.argument("name", required=False)
@endpoint_option
@json_option
def stacks(name: str | None, endpoint: str | None, as_json: bool) -> None:
    """List stacks, with their resources, outputs and placeholders."""
    rows = Client(endpoint).call("GET", "stacks")["Stacks"]
    rows = [row for row in rows if name in (None, row["Name"])]
    if name is not None and not rows:
        fail(f"there is no stack {printable(name)}.")
    if as_json:
        print_rows(rows, {}, as_json=True)
    elif not rows:
        note("There are no stacks. Deploy one through `keepq exec`, or start with --template.")
    else:
        for row in rows:
            _show(row)


def _show(stack: Row) -> None:
    title = "{Name} in {Region} of {Account}: {Status}".format_map(stack)
    print(*map(printable, filter(None, [title, stack["StatusReason"]])), sep="\n", end="\n\n")
    resources = [
        each | {"PhysicalId": "(placeholder)"} if each["Placeholder"] else each
        for each in stack["Resources"]
    ]
    outputs = [{"Name": key, "Value": value} for key, value in stack["Outputs"].items()]
    for rows, columns in (
        (resources, {"RESOURCE": "LogicalId", "TYPE": "Type", "ID": "PhysicalId"}),
        (outputs, {"OUTPUT": "Name", "VALUE": "Value"}),
    ):
        if rows:
            print_rows(rows, columns, as_json=False)
            print()
    if stack["Notices"]:
        print("NOTICES", *map(printable, stack["Notices"]), sep="\n", end="\n\n")
