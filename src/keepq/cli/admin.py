"""The short commands about a running server: `keepq queues`, `check` and `reload`."""

from collections import Counter

import click

from keepq.base.text import duration
from keepq.cli.client import Client, endpoint_option
from keepq.cli.output import Row, counted, fail, json_option, note, print_rows
from keepq.telemetry.logs import printable

_RELOAD_TIMEOUT_S = 600
_ASKED_FOR = "filtered-messages"
"""A finding that is no risk, since dropping these is a filter's job."""


@click.command
@endpoint_option
@json_option
def queues(endpoint: str | None, as_json: bool) -> None:
    """List the queues of all regions, with their counts."""
    rows = Client(endpoint).call("GET", "queues")["Queues"]
    columns = {"QUEUE": "Name"}
    for member in ("Account", "Region"):
        if len({row[member] for row in rows}) > 1:
            columns[member.upper()] = member
    columns |= {
        "READY": "Ready",
        "IN FLIGHT": "InFlight",
        "DELAYED": "Delayed",
        "OLDEST": "Oldest",
        "DEAD LETTERS OF": "Sources",
    }
    empty = "There are no queues. Declare one in keepq.toml, or call CreateQueue."
    print_rows(rows if as_json else map(_for_people, rows), columns, as_json=as_json, empty=empty)


def _for_people(row: Row) -> Row:
    age_s = row["OldestAgeSeconds"]
    sources = [arn.rpartition(":")[2] for arn in row["DeadLetterSourceArns"]]
    return {
        **row,
        **{member: f"{row[member]:,}" for member in ("Ready", "InFlight", "Delayed")},
        "Oldest": None if age_s is None else duration(age_s),
        "Sources": ", ".join(sources) if len(sources) <= 3 else counted(len(sources), "queue"),
    }


@click.command
@endpoint_option
@json_option
def check(endpoint: str | None, as_json: bool) -> None:
    """Find risky set-ups. The exit status is 1 if there are any."""
    findings = Client(endpoint).call("GET", "findings")["Findings"]
    names = {each["QueueArn"] or each["Queue"]: each["Queue"] for each in findings}
    if as_json and findings:
        print_rows(findings, {}, as_json=True)
    else:
        namesakes = Counter(names.values())
        for each in findings:
            queue = each["Queue"] if namesakes[each["Queue"]] == 1 else each["QueueArn"]
            lines = (f"{queue}: {each['Rule']}", f"  {each['Cause']}", f"  Fix: {each['Fix']}")
            print(*map(printable, lines), sep="\n", end="\n\n", flush=True)
    risks = [each["QueueArn"] or each["Queue"] for each in findings if each["Rule"] != _ASKED_FOR]
    if not risks:
        note("Found no risks.")
        return
    noun = "queue" if all(":sqs:" in arn for arn in risks) else "resource"
    fail(f"found {counted(len(risks), 'risk')} in {counted(len(set(risks)), noun)}.")


@click.command
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option("--force", is_flag=True, help="In a cluster, apply a file that has been superseded.")
@endpoint_option
@json_option
def reload(dry_run: bool, force: bool, endpoint: str | None, as_json: bool) -> None:
    """Make the server apply its files again, without a restart.

    Declared functions move to the code that is on disk, and TLS certificates are read again.
    """
    client = Client(endpoint, timeout_s=_RELOAD_TIMEOUT_S)
    reply = client.call("POST", "reload", body={"DryRun": dry_run, "Force": force})
    if as_json:
        print_rows([reply], {}, as_json=True)
        return
    for line in (*reply["Changes"], *reply["Notes"]):
        print(printable(line), flush=True)
    changes = counted(len(reply["Changes"]), "change") if reply["Changes"] else "no changes"
    note(f"A reload would make {changes}." if dry_run else f"Reloaded, with {changes}.")
