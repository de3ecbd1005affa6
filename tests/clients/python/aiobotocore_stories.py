import asyncio
import os
import sys

from aiobotocore.session import get_session


async def receive(sqs, queue, **options):
    found = await sqs.receive_message(QueueUrl=queue, AttributeNames=["All"], **options)
    return found.get("Messages", [])


async def retries_and_late_acknowledgement(sqs):
    """Five tasks wait at once. Each job is dropped by the first to get it, and done by the next."""
    queue = (await sqs.create_queue(QueueName="jobs"))["QueueUrl"]

    async def work():
        while True:
            for job in await receive(sqs, queue, WaitTimeSeconds=20, VisibilityTimeout=2):
                if job["Attributes"]["ApproximateReceiveCount"] != "1":
                    await sqs.delete_message(QueueUrl=queue, ReceiptHandle=job["ReceiptHandle"])
                    return job["Body"]

    workers = asyncio.gather(*(work() for _ in range(5)))
    await asyncio.gather(*(sqs.send_message(QueueUrl=queue, MessageBody=job) for job in "abcde"))
    assert sorted(await workers) == list("abcde")
    assert await receive(sqs, queue, WaitTimeSeconds=3) == []


async def fifo(sqs):
    created = await sqs.create_queue(QueueName="jobs.fifo", Attributes={"FifoQueue": "true"})
    queue = created["QueueUrl"]
    for body in "abac":
        await sqs.send_message(
            QueueUrl=queue, MessageBody=body, MessageGroupId="one", MessageDeduplicationId=body
        )
    for body in "abc":
        (job,) = await receive(sqs, queue)
        assert job["Body"] == body
        assert await receive(sqs, queue) == []
        await sqs.delete_message(QueueUrl=queue, ReceiptHandle=job["ReceiptHandle"])
    assert await receive(sqs, queue) == []


async def main(story):
    async with get_session().create_client("sqs", endpoint_url=os.environ["ENDPOINT"]) as sqs:
        await story(sqs)


asyncio.run(main(globals()[sys.argv[1]]))
