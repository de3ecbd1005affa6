"""Occurrences as messages: creating a schedule is a send of each of its occurrences."""

import random
import time

import msgspec
from msgspec.structs import replace

from torture import lanes
from torture.client import Client, Request
from torture.history import Message
from torture.messages import described

_SCHEDULED_TIME = "<aws.scheduler.scheduled-time>"
_HEADERS = "Content-Type: application/json"


def new_schedule(
    number: int, chance: random.Random, *, may_wait: bool
) -> tuple[list[Message], Request]:
    """Its first occurrence must come once. A second, which an outage may swallow, at most once.

    The second has the next number. Without `may_wait` it is long overdue, whatever the clock says.
    """
    due_s = int(time.time()) + chance.randrange(4) if may_wait else 0
    times_s, timing = [due_s], {"ScheduleExpression": f"at({_text(due_s)[:-1]})"}
    if may_wait and chance.random() < 0.5:
        times_s = [due_s - 60, due_s]
        timing = {"ScheduleExpression": "rate(1 minute)", "StartDate": due_s - 60, "EndDate": due_s}
    body = f'{{"number":{number},"first":"{_text(times_s[0])}","at":"{_SCHEDULED_TIME}"}}'
    role_arn = f"arn:aws:iam::{lanes.ACCOUNT}:role/torture"
    members = timing | {
        "Target": {"Arn": lanes.arn("sqs", lanes.DUE), "RoleArn": role_arn, "Input": body},
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "ActionAfterCompletion": "DELETE",
    }
    messages = [occurred(body.replace(_SCHEDULED_TIME, _text(each))) for each in times_s]
    return messages, Request(f"/schedules/{number}", _HEADERS, msgspec.json.encode(members))


def occurred(body: str, message_id: str | None = None) -> Message:
    message, fields = described(body, None, message_id), msgspec.json.decode(body)
    return replace(message, number=message.number + (fields["at"] != fields["first"]))


async def count_waiting(client: Client) -> float:
    """Each deletes itself with its last occurrence. Infinite if the server does not say."""
    status, reply = await client.exchange(Request("/schedules", _HEADERS, b"", "GET"))
    return len(msgspec.json.decode(reply)["Schedules"]) if status == 200 else float("inf")


def _text(epoch_s: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_s))
