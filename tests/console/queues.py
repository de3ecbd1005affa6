"""Queues to look at, and a function that fails on demand."""

import asyncio
import json
import threading
from urllib.request import urlopen

from keepq.services.sqs.repair.inspection import Inspection
from tests.support.waiting import eventually

HANDLER = """
import json

def charge(order):
    return {"EUR": 1.0, "USD": 0.9}[order["currency"]]

def reserve(order):
    if order.get("stock") == 0:
        raise TimeoutError(f"The warehouse did not answer for order {order['order']}")

def handler(event, context):
    for record in event["Records"]:
        order = json.loads(record["body"])
        reserve(order)
        charge(order)
"""

CONFIG = """
[queues.orders]
visibility_timeout = 30
dead_letter = { queue = "orders-dead", max_receives = 1 }
[queues.orders-dead]
[functions.bill]
handler = "app.handler"
code = "."
[[mappings]]
queue = "orders"
function = "bill"
batch_size = 1
max_concurrency = 2
"""


def path(name, rest=""):
    return f"queues/000000000000/us-east-1/{name}{rest}"


def fill(sqs, name, bodies, **fields):
    for start in range(0, len(bodies), 10):
        entries = [
            {"Id": str(index), "MessageBody": body, **fields}
            for index, body in enumerate(bodies[start : start + 10])
        ]
        assert not sqs.send_message_batch(QueueUrl=name, Entries=entries).get("Failed")


def attributes(sqs, name):
    return sqs.get_queue_attributes(QueueUrl=name, AttributeNames=["All"])["Attributes"]


def ready(sqs, name):
    return int(attributes(sqs, name)["ApproximateNumberOfMessages"])


def take_all(sqs, name):
    taken = []
    while batch := sqs.receive_message(
        QueueUrl=name,
        MaxNumberOfMessages=10,
        VisibilityTimeout=600,
        AttributeNames=["All"],
        MessageAttributeNames=["All"],
    ).get("Messages"):
        taken += batch
    return taken


def write_shop(directory):
    (directory / "app.py").write_text(HANDLER)
    (directory / "keepq.toml").write_text(CONFIG)
    return directory / "keepq.toml"


def orders(count, first=0, **fields):
    return [json.dumps({"order": first + n, "currency": "EUR", **fields}) for n in range(count)]


def failures_noted(server, name):
    with urlopen(f"{server.url}/_keepq/api/queues/{name}/messages") as reply:
        return [bool(each["LastError"]) for each in json.load(reply)["Messages"]]


def stop_mapping(server):
    lambda_ = server.client("lambda")
    [mapping] = lambda_.list_event_source_mappings()["EventSourceMappings"]
    named = {"UUID": mapping["UUID"]}
    lambda_.update_event_source_mapping(**named, Enabled=False)
    eventually(lambda: lambda_.get_event_source_mapping(**named)["State"] == "Disabled")


def stall_after_one_step(monkeypatch):
    """Stands for a very long queue. The event is set once the server gives the work up."""
    step, ended = Inspection.step, threading.Event()

    async def stalling(self, caller, address, action, after, *rest):
        if after:
            try:
                await asyncio.Event().wait()
            finally:
                ended.set()
        return await step(self, caller, address, action, after, *rest)

    monkeypatch.setattr(Inspection, "step", stalling)
    return ended


def confirm(page):
    """Say yes to the open question, and return it."""
    page.locator("#confirm[open]").wait_for()
    question = page.locator("#confirm-question").inner_text()
    page.locator("#confirm-yes").click()
    return question


def account(page):
    """Wait for a repair to end, and return what the page says of it."""
    page.locator("#repair-close").wait_for()
    return page.locator("#repair-account").inner_text()
