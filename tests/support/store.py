"""Short ways to say things to a store, through its protocol alone."""

import uuid

from msgspec.structs import replace

from keepq.base.address import Address
from keepq.store.records import (
    ClaimRequest,
    DeadLetterRoute,
    DocumentKey,
    NewMessage,
    Payload,
    Put,
    QueueStorage,
    Release,
    Remove,
)

HIDE_MS = 30_000
TWELVE_HOURS_MS = 12 * 3_600_000
RETENTION_MS = 4 * 24 * 3_600_000
SOURCE_ARN = "arn:aws:sqs:us-east-1:000000000000:source"


def key(name, kind="queue"):
    return DocumentKey(kind, Address("000000000000", "us-east-1", name))


def bodies(messages):
    return [message.payload.data.decode() for message in messages]


def receipts(messages):
    return [message.receipt for message in messages]


async def documents(store):
    return {document.key: document for document in (await store.catalog_read(0)).changed}


async def sweep(store):
    while await store.sweep():
        pass


async def discarded(store, source, limit=100, max_bytes=2**20):
    messages, after = [], 0
    while after is not None:
        page = await store.browse_discarded(source, after=after, limit=limit, max_bytes=max_bytes)
        messages += page.messages
        after = page.next_after
    return messages


async def discard_counts(store, source=None):
    """Kept and lost."""
    counts = await store.discard_counts(source)
    return {(each.source, each.discard): (each.kept, each.lost) for each in counts}


class Queue:
    """A document with a storage, and the settings that SQS would keep in it."""

    def __init__(self, store, name, storage):
        self.store = store
        self.key = key(name)
        self.storage = storage

    @classmethod
    async def create(cls, store, name, *, fifo=False):
        await store.catalog_write([Put(key(name), None, b"", new_storage=True)])
        found = (await documents(store))[key(name)]
        storage = QueueStorage(
            id=found.storage_id, version=found.version, fifo=fifo, retention_ms=RETENTION_MS
        )
        return cls(store, name, storage)

    async def configure(self, *, new_storage=False, retention_before_cut_ms=None, **settings):
        put = Put(self.key, self.storage.version, b"", new_storage, None, retention_before_cut_ms)
        await self.store.catalog_write([put])
        found = (await documents(self.store))[self.key]
        self.storage = replace(self.storage, id=found.storage_id, version=found.version, **settings)

    async def purge(self):
        await self.configure(new_storage=True)

    async def remove(self):
        await self.store.catalog_write([Remove(self.key, self.storage.version)])

    def message(self, body, **fields):
        if self.storage.fifo:
            fields.setdefault("group_id", "group")
        fields.setdefault("payload", Payload(0, body.encode()))
        return NewMessage(message_id=str(uuid.uuid4()), **fields)

    def route(self, max_receives=1, *, restart_retention=True):
        """A route that brings dead letters to this queue."""
        return DeadLetterRoute(
            target=self.storage,
            max_receives=max_receives,
            source_arn=SOURCE_ARN,
            restart_retention=restart_retention,
        )

    async def send(self, *texts, **fields):
        return await self.store.send([(self.storage, self.message(t, **fields)) for t in texts])

    async def claim(self, limit=10, hide_ms=HIDE_MS, **options):
        request = ClaimRequest(limit=limit, hide_ms=hide_ms, **options)
        return await self.store.claim(self.storage, request)

    async def take(self, limit=10, **options):
        return (await self.claim(limit, **options)).messages

    async def delete(self, *messages):
        return await self.store.delete(self.storage, receipts(messages))

    async def move(self, moves, changes=()):
        taken = [each.receipt for each in moves]
        replacements = [(each.target, each.replacement) for each in moves]
        await self.store.replace(self.storage, taken, replacements, changes, even_in_flight=True)

    async def change_visibility(self, message, hide_ms, *, old_may_shorten=False):
        [outcome] = await self.store.change_visibility(
            self.storage, [(message.receipt, hide_ms)], old_may_shorten=old_may_shorten
        )
        return outcome

    async def release(self, *messages, **fields):
        releases = [Release(receipt=message.receipt, **fields) for message in messages]
        await self.store.release(self.storage, releases)

    async def peek(self, limit=10, max_bytes=2**20, last_sequence=2**62):
        return await self.store.peek_ready(
            self.storage, limit=limit, max_bytes=max_bytes, last_sequence=last_sequence
        )

    async def pages(self, limit=100, max_bytes=2**20):
        pages, after = [], 0
        while after is not None:
            page = await self.store.browse(
                self.storage, after=after, limit=limit, max_bytes=max_bytes
            )
            pages.append(page.messages)
            after = page.next_after
        return pages

    async def contents(self):
        return [message for page in await self.pages() for message in page]

    async def groups(self, after="", limit=100):
        return await self.store.groups(self.storage, after=after, limit=limit)

    async def counts(self):
        """Ready, in flight and delayed."""
        counts = await self.store.count(self.storage)
        return counts.ready, counts.in_flight, counts.delayed

    async def expire(self):
        """The size of each slice that it took to remove the expired messages."""
        slices = []
        while removed := await self.store.expire(self.storage):
            slices.append(removed)
        return slices
