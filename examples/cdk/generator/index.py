import os
from concurrent.futures import ThreadPoolExecutor

import boto3

BATCH_SIZE = 10

sqs = boto3.client("sqs")


def send_group(group, count):
    for first in range(0, count, BATCH_SIZE):
        entries = [
            {
                "Id": str(number),
                "MessageBody": str(number),
                "MessageGroupId": str(group),
                "MessageDeduplicationId": f"{group}-{number}",
            }
            for number in range(first, min(first + BATCH_SIZE, count))
        ]
        reply = sqs.send_message_batch(QueueUrl=os.environ["QUEUE_URL"], Entries=entries)
        if reply.get("Failed"):
            raise RuntimeError(reply["Failed"][0])
    return count


def handler(event, context):
    groups = range(event["groups"])
    counts = [len(range(group, event["messages"], len(groups))) for group in groups]
    with ThreadPoolExecutor(len(groups)) as threads:
        return {"sent": sum(threads.map(send_group, groups, counts))}
