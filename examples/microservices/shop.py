"""What both services share. It is plain boto3, which finds keepq through AWS_ENDPOINT_URL."""

import json
from collections.abc import Callable

import boto3

events = boto3.client("events")
sqs = boto3.client("sqs")


def publish(source: str, kind: str, detail: dict) -> None:
    entry = {"Source": source, "DetailType": kind, "Detail": json.dumps(detail)}
    reply = events.put_events(Entries=[entry | {"EventBusName": "shop"}])
    if reply["FailedEntryCount"]:  # PutEvents answers 200 even then.
        raise RuntimeError(reply["Entries"][0]["ErrorMessage"])


def consume(queue: str, handle: Callable[[dict], None]) -> None:
    """An event is deleted only once it is handled, so a crash repeats it and never loses it."""
    url = sqs.get_queue_url(QueueName=queue)["QueueUrl"]
    while True:
        reply = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=20)
        for message in reply.get("Messages", []):
            handle(json.loads(message["Body"])["detail"])
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
