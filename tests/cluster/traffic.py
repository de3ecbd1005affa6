"""Producers and consumers that work through several nodes, and a ledger of what they were told."""

import itertools
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from botocore.exceptions import ClientError

from tests.support.sqs import Queue, successes
from tests.support.waiting import eventually

STREAMS = [("jobs", "s"), ("jobs.fifo", "a"), ("jobs.fifo", "b"), ("jobs.fifo", "c")]
"""A queue and a group, with one producer that numbers its messages."""
_MESSAGES_PER_STREAM_MAX = 5_000


class _Ended(Exception):
    """The test is over, so there is no use in another try."""


class Traffic:
    """Runs for the length of a `with` block. Each client takes the nodes in turn."""

    def __init__(self, nodes):
        self._clients = [node.client("sqs") for node in nodes]
        for name in dict(STREAMS):
            # Short, since a receive whose reply is lost holds its group for this long.
            Queue.create(self._clients[0], name, VisibilityTimeout=2)
        self.errors = 0
        self._lock = threading.Lock()
        self._acknowledged = defaultdict(set)
        self._delivered = defaultdict(set)
        self._ids = {}
        self._deleted_at = {}
        self._faults = []
        self._producing = self._running = True

    def __enter__(self):
        self._threads = ThreadPoolExecutor(2 * len(STREAMS))
        self._producers = [self._threads.submit(self._produce, *stream) for stream in STREAMS]
        self._consumers = [self._threads.submit(self._consume, name) for name, _ in STREAMS]
        return self

    def __exit__(self, *exception):
        self._producing = self._running = False
        self._threads.shutdown()

    def flow(self, messages):
        """Wait until that many more of every stream have been sent and delivered."""
        goals = {group: len(self._acknowledged[group]) + messages for _, group in STREAMS}
        self._until(lambda: all(len(self._delivered[g]) >= goal for g, goal in goals.items()))

    def drain_and_check(self):
        self._producing = False
        self._until(lambda: all(producer.done() for producer in self._producers))
        queues = [Queue(self._clients[0], name) for name in dict(STREAMS)]
        self._until(lambda: all(queue.counts() == (0, 0, 0) for queue in queues))
        with self._lock:
            assert self._delivered == self._acknowledged
            assert self._faults == []

    def _until(self, condition):
        def holds():
            for work in self._producers + self._consumers:
                if work.done():
                    work.result()
            assert self._faults == []
            return condition()

        eventually(holds)

    def _call(self, clients, action, **request):
        """Try again after the errors that SDKs retry, and no others."""
        while self._running:
            try:
                return getattr(next(clients), action)(**request)
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] < 500:
                    raise
                self.errors += 1
                time.sleep(0.02)
        raise _Ended

    def _produce(self, name, group):
        clients = itertools.cycle(self._clients)
        for number in range(_MESSAGES_PER_STREAM_MAX):
            if not self._producing:
                return
            body = f"{group}:{number}"
            request = {"QueueUrl": name, "MessageBody": body, "MessageGroupId": group}
            if name.endswith(".fifo"):
                request["MessageDeduplicationId"] = body
            self._call(clients, "send_message", **request)
            with self._lock:
                self._acknowledged[group].add(number)

    def _consume(self, name):
        # A receive and its delete go to different nodes, and the pair shifts on each round.
        clients = itertools.cycle([*self._clients, *reversed(self._clients)])
        while self._running:
            asked_at = time.monotonic()
            reply = self._call(clients, "receive_message", QueueUrl=name, MaxNumberOfMessages=10)
            messages = reply.get("Messages", [])
            if not messages:
                time.sleep(0.01)
                continue
            self._enter(messages, asked_at, fifo=name.endswith(".fifo"))
            entries = [
                {"Id": str(index), "ReceiptHandle": message["ReceiptHandle"]}
                for index, message in enumerate(messages)
            ]
            reply = self._call(clients, "delete_message_batch", QueueUrl=name, Entries=entries)
            for index in successes(reply):
                self._deleted_at.setdefault(messages[int(index)]["MessageId"], time.monotonic())

    def _enter(self, messages, asked_at, *, fifo):
        with self._lock:
            for message in messages:
                body = message["Body"]
                group, number = body.split(":")
                if self._deleted_at.get(message["MessageId"], asked_at) < asked_at:
                    self._faults.append(f"{body} came back after its delete was acknowledged")
                if fifo and int(number) > len(self._delivered[group]):
                    self._faults.append(f"{body} overtook an earlier message")
                if (
                    fifo
                    and self._ids.setdefault(body, message["MessageId"]) != message["MessageId"]
                ):
                    self._faults.append(f"{body} was stored twice")
                self._delivered[group].add(int(number))
