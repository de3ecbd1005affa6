"""Producers, consumers and an operator, who record every call."""

import asyncio
import itertools
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec

from torture import lanes, schedules, uploads
from torture.client import Client, Request, own_api, sqs, sqs_entries
from torture.history import Action, Call, History, Lane, Message
from torture.messages import described, has_failed_entries, new_body, send_request

_BATCH = 10
_SINGLE_SHARE = 0.3
"""Of sends and receives. One message goes by the action that takes only one."""
_GROUPS_PER_PRODUCER = 40
_REPEATED_SHARE = 0.05
"""Of acknowledged FIFO sends, which are then sent again."""
_ABANDON_EVERY = 100
"""Beginning with a consumer's first batch, so that the shortest run has long holds."""
_RELEASED_SHARE = 0.02
_FAILING_RELEASED_SHARE = 0.6
"""On a queue that has a dead-letter queue."""
_STALLED_S = 90
"""A drain has failed when the count of messages has not reached a new low for this long."""


def _received(queue: str, message: dict) -> Message:
    if queue == lanes.NOTIFIED:
        return uploads.notified(message["Body"], message["MessageId"])
    if queue == lanes.DUE:
        return schedules.occurred(message["Body"], message["MessageId"])
    group = message.get("Attributes", {}).get("MessageGroupId")
    return described(message["Body"], group, message["MessageId"])


class Workload:
    def __init__(
        self, history: History, ports: Callable[[], list[int]], seed: int, per_second: float
    ) -> None:
        self.history = history
        self.clients: list[Client] = []
        self.acknowledged = 0
        self.clock_is_right = True
        """Whether the servers' wall clock is."""
        self.mapped_sent_at_s: dict[int, float] = {}
        self._ports = ports
        self._chance = random.Random(seed)
        self._per_second = per_second
        self._poison: dict[str, Message] = {}
        """Never deleted from its queue, so that the shortest run has a dead letter."""
        self._draining = asyncio.Event()
        self._numbers = itertools.count()
        self._producers: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with asyncio.TaskGroup() as group:
                work = [self._operate(), self._keep_replaying()]
                for lane, weight in lanes.WEIGHTS.items():
                    count = 1 + weight // 4
                    share = weight / sum(lanes.WEIGHTS.values()) / count
                    for producer in range(count):
                        per_second = self._per_second * share
                        if lane.kind == "bucket":
                            producing = self._upload(per_second)
                        elif lane.kind == "schedule":
                            producing = self._schedule(per_second)
                        else:
                            producing = self._produce(lane, producer, per_second)
                        self._producers.append(group.create_task(producing))
                    for queue in (queue for path in lane.paths for queue in path.queues):
                        if queue not in lanes.MAPPED and queue not in lanes.REDRIVES:
                            work += [self._consume(queue) for _ in range(2 * count)]
                others = [group.create_task(each) for each in work]
                yield
                for task in self._producers + others:
                    task.cancel()
        finally:
            for client in self.clients:
                client.close()

    async def drain(self) -> None:
        """Stop sending, and wait until the server has twice counted every queue as empty."""
        for producer in self._producers:
            producer.cancel()
        self._draining.set()
        client = self.client()
        lowest, lowest_at_s, previous = float("inf"), self.history.now_s(), None
        while True:
            counts = {"the schedules": await schedules.count_waiting(client)}
            counts |= {queue: await self._count(client, queue) for queue in lanes.QUEUES}
            counts["the discarded messages"] = await self.replay(client)
            total = sum(counts.values())
            if total == previous == 0:
                return
            if total < lowest:
                lowest, lowest_at_s = total, self.history.now_s()
            elif self.history.now_s() > lowest_at_s + _STALLED_S:
                self.history.left_behind = {queue: n for queue, n in counts.items() if n}
                return
            previous = total
            await asyncio.sleep(1)

    async def read_objects(self) -> None:
        client = self.client()
        for call in [call for call in self.history.calls if call.target == lanes.BUCKET]:
            await uploads.take_object(client, self.history, lanes.BUCKET, call.messages[0].number)

    def client(self) -> Client:
        self.clients.append(Client(self.history, self._ports))
        return self.clients[-1]

    async def purge(self, client: Client) -> None:
        await self._call(client, "purge", lanes.PURGED, sqs("PurgeQueue", lanes.PURGED))

    async def redrive(self, client: Client) -> None:
        """It is refused while an earlier task runs."""
        for source, target in lanes.REDRIVES.items():
            ends = {
                "SourceArn": lanes.arn("sqs", source),
                "DestinationArn": lanes.arn("sqs", target),
            }
            await self._call(client, "redrive", source, sqs("StartMessageMoveTask", **ends))

    async def replay(self, client: Client) -> float:
        """Redrive the discarded messages, and count them. Infinite if the server does not say."""
        found = 0.0
        for source, target in lanes.REPLAYS.items():
            request = own_api(f"queues/{source}/redrive", Discarded=True, To=target)
            _, reply = await self._call(client, "replay", source, request)
            *steps, end = map(msgspec.json.decode, (reply or b"{}").splitlines())
            found += steps[-1]["Matched"] if end.get("Done") else float("inf")
        return found

    async def rotate(self, client: Client) -> None:
        request = own_api("encryption-keys/rotate", KeyId=lanes.KEY)
        await self._call(client, "rotate", lanes.KEY, request)

    async def _call(
        self, client: Client, action: Action, target: str, request: Request, **fields: object
    ) -> tuple[Call, bytes | None]:
        await client.connect()
        call = self.history.begin(action, target, **fields)
        return call, await client.make(call, request)

    async def _operate(self) -> None:
        client = self.client()
        for turn in itertools.count(1):
            await asyncio.sleep(self._chance.uniform(0.5, 2.5))
            await self.redrive(client)
            if turn % 3 == 0:
                await self.purge(client)
            if turn % 10 == 2:
                await self.rotate(client)

    async def _keep_replaying(self) -> None:
        client = self.client()
        while True:
            await asyncio.sleep(self._chance.uniform(0.5, 2.5))
            await self.replay(client)

    async def _produce(self, lane: Lane, producer: int, per_second: float) -> None:
        """A FIFO group has one producer, who repeats a send until it is acknowledged."""
        client, chance = self.client(), self._chance
        groups = [f"{producer}-{n}" if lane.fifo else None for n in range(_GROUPS_PER_PRODUCER)]
        while True:
            count = 1 if chance.random() < _SINGLE_SHARE else _BATCH
            next_at_s = self.history.now_s() + chance.uniform(0, 2) * count / per_second
            bodies = [new_body(next(self._numbers), chance) for _ in range(count)]
            some_groups = [groups[0], chance.choice(groups)]  # Consumers compete for the first.
            messages = tuple(described(body, chance.choice(some_groups)) for body in bodies)
            if lane.name in lanes.MAPPED:
                self.mapped_sent_at_s |= {each.number: self.history.now_s() for each in messages}
            request = send_request(lane, messages, bodies)
            while True:
                call, reply = await self._call(
                    client, "send", lane.name, request, messages=messages
                )
                if reply is not None and has_failed_entries(reply):
                    call.outcome = "unknown"
                acknowledged = call.outcome == "succeeded"
                if not lane.fifo or (acknowledged and chance.random() > _REPEATED_SHARE):
                    break
            self.acknowledged += len(messages) * acknowledged
            await asyncio.sleep(next_at_s - self.history.now_s())

    async def _upload(self, per_second: float) -> None:
        client = self.client()
        for count in itertools.count():
            number = next(self._numbers)
            message, request = uploads.new_upload(lanes.BUCKET, number, count, self._chance)
            call, _ = await self._call(client, "send", lanes.BUCKET, request, messages=(message,))
            self.acknowledged += call.outcome == "succeeded"
            await asyncio.sleep(self._chance.uniform(0, 2) / per_second)

    async def _schedule(self, per_second: float) -> None:
        client = self.client()
        while True:
            await client.connect()
            number, _ = next(self._numbers), next(self._numbers)
            (first, *later), request = schedules.new_schedule(
                number, self._chance, may_wait=self.clock_is_right
            )
            self.history.begin("send", lanes.SCHEDULES, messages=tuple(later))  # It stays unknown.
            call, _ = await self._call(client, "send", lanes.SCHEDULES, request, messages=(first,))
            self.acknowledged += call.outcome == "succeeded"
            await asyncio.sleep(self._chance.uniform(0, 2) / per_second)

    async def _consume(self, queue: str) -> None:
        if queue in lanes.EXPIRING:
            await self._draining.wait()
        client, batches = self.client(), itertools.count()
        released_share = _FAILING_RELEASED_SHARE if queue in lanes.DEAD_LETTERS else _RELEASED_SHARE
        while True:
            request = sqs(
                "ReceiveMessage",
                queue,
                MaxNumberOfMessages=1 if self._chance.random() < _SINGLE_SHARE else _BATCH,
                WaitTimeSeconds=1,
                MessageSystemAttributeNames=["MessageGroupId"],
            )
            receive, reply = await self._call(
                client, "receive", queue, request, hidden_s=lanes.HIDDEN_S
            )
            found = msgspec.json.decode(reply or b"{}").get("Messages", [])
            receive.messages = tuple(_received(queue, each) for each in found)
            if found and queue in lanes.DEAD_LETTERS:
                self._poison.setdefault(queue, receive.messages[0])
            if not found or next(batches) % _ABANDON_EVERY == 0:
                continue
            await asyncio.sleep(self._chance.uniform(0, 0.01))
            entries = [{"ReceiptHandle": each["ReceiptHandle"]} for each in found]
            if (
                self._poison.get(queue) in receive.messages
                or self._chance.random() < released_share
            ):
                entries = [entry | {"VisibilityTimeout": 0} for entry in entries]
                release = sqs_entries("ChangeMessageVisibility", queue, entries)
                await self._settle(client, "release", receive, release)
            else:
                delete = sqs_entries("DeleteMessage", queue, entries)
                await self._settle(client, "delete", receive, delete)
                for message in receive.messages if queue == lanes.NOTIFIED else ():
                    await uploads.take_object(client, self.history, lanes.BUCKET, message.number)
            if queue == lanes.PURGED:
                await asyncio.sleep(2)  # Leaves something for the purges to take.

    async def _settle(
        self, client: Client, action: Action, receive: Call, request: Request
    ) -> None:
        """Each entry that fails becomes a call of its own."""
        messages = receive.messages
        call, reply = await self._call(
            client, action, receive.target, request, messages=messages, receive=receive
        )
        if reply is None or not has_failed_entries(reply):
            return
        result = msgspec.json.decode(reply)
        call.messages = tuple(messages[int(each["Id"])] for each in result.get("Successful", []))
        for each in result["Failed"]:
            outcome = "failed" if each["SenderFault"] else "unknown"
            entry = (messages[int(each["Id"])],)
            self.history.calls.append(
                msgspec.structs.replace(call, messages=entry, outcome=outcome)
            )

    async def _count(self, client: Client, queue: str) -> float:
        """Infinite if the server does not say."""
        names = [f"ApproximateNumberOfMessages{each}" for each in ("", "NotVisible", "Delayed")]
        status, reply = await client.exchange(
            sqs("GetQueueAttributes", queue, AttributeNames=names)
        )
        if status != 200:
            return float("inf")
        return sum(map(int, msgspec.json.decode(reply)["Attributes"].values()))
