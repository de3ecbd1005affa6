"""Builds large backlogs straight in a store, many times faster than a client could send them."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from benchmarks.support import ACCOUNT, REGION
from keepq.base.address import Caller
from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.base.messages import Content
from keepq.resources.core import Core
from keepq.services.sqs.directory import storage_of
from keepq.services.sqs.payloads import Payloads
from keepq.services.sqs.service import Sqs
from keepq.store.postgres.store import PostgresStore
from keepq.store.protocol import Store
from keepq.store.records import NewMessage
from keepq.store.sqlite import SqliteStore
from keepq.testing.server import throwaway_master_key_file

AGE_MS = 3_600_000
"""Old enough for the shortest retention to expire the whole backlog at once."""
MESSAGES_PER_GROUP = 10
_MESSAGES_PER_COMMIT = 5_000
_CALLER = Caller(account=ACCOUNT, region=REGION, principal_id=ACCOUNT, arn="")


@dataclass(frozen=True)
class Shape:
    title: str
    queue_name: str
    blocked: bool = False
    """All its messages are in one group."""
    grouped: bool = False
    """Its messages have groups although it is a standard queue."""

    @property
    def fifo(self) -> bool:
        return self.queue_name.endswith(".fifo")

    def group_id(self, number: int, messages: int) -> str | None:
        if not self.fifo and not self.grouped:
            return None
        return "0" if self.blocked else str(number % max(1, messages // MESSAGES_PER_GROUP))


SHAPES = {
    "standard": Shape("Standard queue", "standard"),
    "blocked": Shape("FIFO queue with one blocked group", "blocked.fifo", blocked=True),
    "groups": Shape(f"FIFO queue with {MESSAGES_PER_GROUP} messages a group", "groups.fifo"),
}


async def fill(data: Path, shape: Shape, messages: int, body_bytes: int) -> None:
    clock = _clock_in_the_past()
    await _fill_and_close(SqliteStore(data, clock), clock, shape, messages, body_bytes, data=data)


async def fill_database(url: str, shape: Shape, messages: int, body_bytes: int) -> None:
    clock = _clock_in_the_past()
    store, key_file = await PostgresStore.open(url, clock), throwaway_master_key_file()
    await _fill_and_close(store, clock, shape, messages, body_bytes, key_file=key_file)


def _clock_in_the_past() -> Clock:
    clock = Clock()
    clock.shift_ms = -AGE_MS
    return clock


async def _fill_and_close(
    store: Store,
    clock: Clock,
    shape: Shape,
    messages: int,
    body_bytes: int,
    *,
    key_file: Path | None = None,
    data: Path | None = None,
) -> None:
    try:
        broker = Sqs(Core(store, clock, Limits(), account=ACCOUNT, region=REGION))
        await broker.core.master_key.unlock(file=key_file, data=data)
        attributes = {"FifoQueue": "true"} if shape.fifo else {}
        address = await broker.queues.create(_CALLER, shape.queue_name, attributes, {})
        backlog = storage_of(await broker.directory.find(_CALLER, address, "SendMessage"))
        content = Content("x" * body_bytes, {}, ACCOUNT)
        for first in range(0, messages, _MESSAGES_PER_COMMIT):
            numbers = range(first, min(messages, first + _MESSAGES_PER_COMMIT))
            await store.send(
                [
                    (backlog, _message(broker.payloads, content, shape.group_id(n, messages)))
                    for n in numbers
                ]
            )
        clock.shift_ms = 0  # While the store is open, since messages do not age during downtime.
    finally:
        await store.close()


async def has_leftovers(data: Path) -> bool:
    """Whether a stopped server had yet to remove some of what `fill` put there."""
    store = SqliteStore(data, Clock())
    try:
        ages_ms = await store.oldest_ages_ms()
        return await store.sweep() or any(age_ms >= AGE_MS for age_ms in ages_ms.values())
    finally:
        await store.close()


def _message(payloads: Payloads, content: Content, group_id: str | None) -> NewMessage:
    message_id = str(uuid.uuid4())
    payload = payloads.encrypt(payloads.vault.managed_key_id, message_id, content)
    return NewMessage(message_id=message_id, payload=payload, group_id=group_id)
