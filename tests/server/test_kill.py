"""After `kill -9`, a server on the same port and directory has all that was acknowledged."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from botocore.exceptions import BotoCoreError

from tests.support.waiting import eventually


def restart(serve, server):
    server.kill()
    return serve("--port", server.port).client()


def attributes(sqs, url):
    return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]


def receive(sqs, url, **options):
    return sqs.receive_message(QueueUrl=url, AttributeNames=["All"], **options).get("Messages", [])


def drain(sqs, url):
    bodies = []
    while batch := receive(sqs, url, MaxNumberOfMessages=10, VisibilityTimeout=600):
        bodies += [message["Body"] for message in batch]
    return bodies


def test_settings_tags_and_the_state_of_each_message(serve):
    server = serve()
    sqs = server.client()
    url = sqs.create_queue(QueueName="q", tags={"team": "a"})["QueueUrl"]
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"VisibilityTimeout": "600"})
    sqs.delete_queue(QueueUrl=sqs.create_queue(QueueName="gone")["QueueUrl"])
    handles = {}
    for body in ("deleted", "held", "to release"):
        sqs.send_message(QueueUrl=url, MessageBody=body)
        handles[body] = receive(sqs, url)[0]["ReceiptHandle"]
    sqs.delete_message(QueueUrl=url, ReceiptHandle=handles["deleted"])
    sqs.send_message(QueueUrl=url, MessageBody="delayed", DelaySeconds=900)
    sqs.send_message(QueueUrl=url, MessageBody="ready")
    before = attributes(sqs, url)

    sqs = restart(serve, server)
    assert sqs.list_queues()["QueueUrls"] == [url]
    assert attributes(sqs, url) == before
    assert sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"team": "a"}
    assert drain(sqs, url) == ["ready"]
    sqs.delete_message(QueueUrl=url, ReceiptHandle=handles["held"])
    sqs.change_message_visibility(
        QueueUrl=url, ReceiptHandle=handles["to release"], VisibilityTimeout=0
    )
    [again] = receive(sqs, url)
    assert (again["Body"], again["Attributes"]["ApproximateReceiveCount"]) == ("to release", "2")
    assert attributes(sqs, url)["ApproximateNumberOfMessagesNotVisible"] == "2"


def test_fifo_locks_deduplication_and_sequence_numbers(serve):
    server = serve()
    sqs = server.client()
    fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
    url = sqs.create_queue(QueueName="q.fifo", Attributes=fifo)["QueueUrl"]

    def send(body):
        return sqs.send_message(QueueUrl=url, MessageBody=body, MessageGroupId="g")

    first, second = send("first"), send("second")
    [held] = receive(sqs, url, VisibilityTimeout=600)

    sqs = restart(serve, server)
    assert receive(sqs, url) == []
    assert send("first")["MessageId"] == first["MessageId"]
    assert int(send("third")["SequenceNumber"]) > int(second["SequenceNumber"])
    sqs.delete_message(QueueUrl=url, ReceiptHandle=held["ReceiptHandle"])
    assert drain(sqs, url) == ["second", "third"]


def test_every_send_acknowledged_before_a_kill_under_load(serve):
    server = serve()
    sqs = server.client()
    url = sqs.create_queue(QueueName="q")["QueueUrl"]
    acknowledged = []
    busy = threading.Event()

    def send_until_killed(sender):
        with suppress(BotoCoreError):
            for number in range(2000):
                sqs.send_message(QueueUrl=url, MessageBody=f"{sender}-{number}")
                acknowledged.append(f"{sender}-{number}")
                if len(acknowledged) >= 100:
                    busy.set()

    with ThreadPoolExecutor() as pool:
        senders = pool.map(send_until_killed, range(4))
        assert busy.wait(30)
        server.kill()
        list(senders)

    found = drain(restart(serve, server), url)
    assert len(found) == len(set(found))
    assert set(found) >= set(acknowledged)


def test_a_move_task_goes_on(serve):
    server = serve()
    sqs = server.client()
    dead = sqs.create_queue(QueueName="dead")["QueueUrl"]
    dead_arn = attributes(sqs, dead)["QueueArn"]
    policy = json.dumps({"deadLetterTargetArn": dead_arn, "maxReceiveCount": 1})
    source = sqs.create_queue(QueueName="source", Attributes={"RedrivePolicy": policy})["QueueUrl"]
    for body in "abc":
        sqs.send_message(QueueUrl=dead, MessageBody=body)
    sqs.start_message_move_task(
        SourceArn=dead_arn,
        DestinationArn=attributes(sqs, source)["QueueArn"],
        MaxNumberOfMessagesPerSecond=1,
    )

    sqs = restart(serve, server)
    # Another process's clock cannot be moved, so this takes the task's real two seconds.
    tasks = partial(sqs.list_message_move_tasks, SourceArn=dead_arn)
    eventually(lambda: tasks()["Results"][0]["Status"] != "RUNNING")
    [task] = tasks()["Results"]
    assert (task["Status"], task["ApproximateNumberOfMessagesMoved"]) == ("COMPLETED", 3)
    assert (sorted(drain(sqs, source)), drain(sqs, dead)) == (["a", "b", "c"], [])
