"""The Store protocol on PostgreSQL. Its promises are stated in `keepq.store.protocol`.

Each operation is a function in the database, so that it takes one round trip. They are in
`functions/`, and `foundations.sql` has the rules that they follow.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any, Self, TypeVar

import asyncpg
from msgspec.structs import astuple

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.base.limits import Limits
from keepq.store.items import (
    Change,
    DiskLow,
    ItemPage,
    KeyRange,
    PartitionSize,
    PutItem,
    StoredItem,
    Written,
    end_of,
    is_expendable,
    split,
)
from keepq.store.postgres import items, rows
from keepq.store.postgres.coalescer import Coalescer
from keepq.store.postgres.database import Database
from keepq.store.postgres.notifications import Notifications
from keepq.store.postgres.statements import DiscardLimits, SharedStatements, ends_of, in_lock_order
from keepq.store.postgres.store_clock import StoreClock
from keepq.store.protocol import Listener
from keepq.store.records import (
    BLOB_CHUNK_BYTES,
    BLOB_KEPT_MS,
    Accepted,
    BackupRefused,
    CatalogUpdate,
    Claim,
    ClaimRequest,
    Discard,
    DiscardCount,
    DocumentKey,
    Group,
    MessageCounts,
    NewDiscard,
    NewMessage,
    Outcome,
    Page,
    Payload,
    PublishedMessage,
    PublishOutcome,
    Put,
    QueueStorage,
    Receipt,
    Release,
    Remove,
    StoredMessage,
)

_CLAIMS_PER_STATEMENT_MAX = 32
"""Each claim has to step over what the earlier ones in its transaction took."""
_COUNTS_PER_STATEMENT_MAX = 500
_PUBLISHES_PER_STATEMENT_MAX = 100
_CHANGE_S_MAX = 0.002
"""The time allowed for each change to the catalog, about twenty times what one takes."""
_AWAIT_STANDBY = "SELECT keepq.start_write() FROM keepq.format FOR KEY SHARE"
"""A logged lock that nobody waits for. Its commit is replicated after all that is visible now."""
_CATALOG_SINCE = "SELECT * FROM keepq.catalog_since($1)"
_RENEW_VERSIONS = "SELECT keepq.renew_versions($1)"
_SECRET = "SELECT secret FROM keepq.store"
_BULK_WRITES_MAX = 2
"""At a time, so that they leave connections for messages."""
_GUARDED = {"discard_claimed", "move", "peek_ready", "replace_discarded"}
"""Like the shared statements, they carry bytes that the catalog's keys encrypt."""

_DAMAGE = (asyncpg.DataCorruptedError, asyncpg.NumericValueOutOfRangeError)

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class PostgresStore:
    def __init__(
        self,
        database: Database,
        notifications: Notifications,
        store_clock: StoreClock,
        secret: bytes,
        limits: Limits,
    ) -> None:
        self.database = database
        self.secret = secret
        self._notifications = notifications
        self._store_clock = store_clock
        self._discard_limits = DiscardLimits(database, limits)
        statements = SharedStatements(database, notifications, store_clock, self._discard_limits)
        self._statements = statements
        self._bulk_turn = asyncio.Semaphore(_BULK_WRITES_MAX)
        self._bucket_quota = items.BucketQuota(database, limits.max_postgres_bucket_bytes)
        self.commit_latency = statements.latency
        self._sends = Coalescer(statements.send)
        self._publishes = Coalescer(statements.publish, _PUBLISHES_PER_STATEMENT_MAX)
        self._claims = Coalescer(statements.claim, _CLAIMS_PER_STATEMENT_MAX)
        self._deletes = Coalescer(statements.delete)
        self._visibility_changes = Coalescer(statements.change_visibility)
        self._releases = Coalescer(statements.release)

    @classmethod
    async def open(cls, url: str, clock: Clock, *, limits: Limits | None = None) -> Self:
        """Raises `StartupError` if the database cannot be used."""
        database = await Database.open(url)
        limits = limits or Limits()
        store_clock = StoreClock(
            database, clock, downtime_counts=limits.downtime_counts_towards_retention
        )
        try:
            [(secret,)] = await database.fetch(_SECRET)
            await store_clock.start()
            notifications = Notifications(database, store_clock)
            await notifications.start()
        except ServiceUnavailable:
            await database.close()
            raise StartupError("the database went away during the start. Try again.") from None
        except BaseException:
            await store_clock.close()
            await database.close()
            raise
        return cls(database, notifications, store_clock, secret, limits)

    async def catalog_read(self, since_revision: int) -> CatalogUpdate:
        [row] = await self.database.fetch(_CATALOG_SINCE, since_revision)
        if was_rewound := row["rewound"]:
            while (await self.database.fetch(_RENEW_VERSIONS, row["revision"]))[0][0]:
                pass
            [(self.secret,)] = await self.database.fetch(_SECRET)
            [row] = await self.database.fetch(_CATALOG_SINCE, since_revision)
        if row["revision"] != since_revision:
            # A change can be visible although the standby lacks it, and must not be relied on yet.
            await self.database.fetch(_AWAIT_STANDBY)
        if was_rewound:  # Only now, since a read that fails is made again.
            logger.error(
                "the database was rewound, and has lost changes to queues, keys or other"
                " resources. Make them again, and revoke again what was revoked"
            )
        self.database.revision = row["revision"]
        return rows.catalog_update(row)

    async def catalog_write(self, changes: Sequence[Put | Remove]) -> None:
        statement = self._store_clock.statement(
            "catalog_write", [*map(rows.catalog_change, changes)]
        )
        await self.database.fetch_guarded(*statement, extra_s=len(changes) * _CHANGE_S_MAX)
        self._notifications.catalog_changed()

    async def write(
        self,
        changes: Sequence[Change],
        published: Sequence[PublishedMessage] = (),
        *,
        bulk: bool = False,
    ) -> Written:
        item_changes, checks, document_changes = split(changes)
        gives_way = bulk or is_expendable(item_changes)
        adds = any(isinstance(each, PutItem) for each in item_changes)
        if gives_way and adds and self.database.disk_was_full():
            raise DiskLow
        ends = ends_of(published)
        statement = self._store_clock.statement(
            "write",
            items.item_changes(item_changes),
            [*map(items.document_check, checks)],
            [*map(rows.catalog_change, document_changes)],
            *self._statements.publish_arguments(ends, published),
        )
        revision = self.database.revision
        async with self._bulk_turn if gives_way else nullcontext():
            if bulk:
                await self._bucket_quota.check(item_changes)
            [(version, *answer)] = await self.database.fetch_guarded(
                *statement, extra_s=len(changes) * _CHANGE_S_MAX, revision=revision
            )
        if document_changes:
            self._notifications.catalog_changed()
        return Written(version, self._statements.publish_outcomes(ends, published, answer))

    async def get_items(self, partition: str, keys: Sequence[bytes]) -> list[StoredItem]:
        return [*map(items.stored_item, await self._call("get_items", partition, keys))]

    async def read_items(
        self, keys: KeyRange, *, limit: int, max_bytes: int, values: bool = True
    ) -> ItemPage:
        bounds = (keys.start, end_of(keys), keys.descending, limit, max_bytes if values else None)
        return items.item_page(keys, await self._call("read_items", keys.partition, *bounds))

    async def partition_sizes(self, prefix: str) -> dict[str, PartitionSize]:
        found = await self._call("partition_sizes", prefix)
        return {name: PartitionSize(*size) for name, *size in found}

    async def blob_write(self, key: str, data: bytes) -> None:
        for offset in range(0, max(1, len(data)), BLOB_CHUNK_BYTES):
            chunk = data[offset : offset + BLOB_CHUNK_BYTES]
            await self._call("blob_write_chunk", key, len(data), offset, chunk)

    async def blob_read(self, key: str) -> bytes | None:
        found = await self.database.fetch("SELECT total_bytes FROM keepq.blob WHERE key = $1", key)
        if not found:
            return None
        [(size_bytes,)] = found
        chunks = []
        for offset in range(0, size_bytes, BLOB_CHUNK_BYTES):
            chunks += await self.database.fetch(
                "SELECT bytes FROM keepq.blob_chunk WHERE key = $1 AND offset_bytes = $2",
                key,
                offset,
            )
        data = b"".join(chunk["bytes"] for chunk in chunks)
        return data if len(data) == size_bytes else None

    async def send(self, messages: Sequence[tuple[QueueStorage, NewMessage]]) -> list[Accepted]:
        storages = in_lock_order([storage for storage, _ in messages])
        size_bytes = sum([len(message.payload.data) for _, message in messages])
        return await self._sends.submit(storages, messages, size_bytes)

    async def draw_sequences(self, count: int) -> list[int]:
        [(sequences,)] = await self.database.fetch("SELECT keepq.next_sequences($1)", count)
        return list(sequences)

    async def publish(self, published: Sequence[PublishedMessage]) -> list[PublishOutcome]:
        size_bytes = sum(each.size_bytes for each in published)
        return await self._publishes.submit(ends_of(published), published, size_bytes)

    async def claim(self, storage: QueueStorage, request: ClaimRequest) -> Claim:
        source = (storage, request.dead_letter)
        [claim] = await self._despite_damage(
            storage, lambda: self._claims.submit(source, [request])
        )
        return claim

    async def delete(self, storage: QueueStorage, receipts: Sequence[Receipt]) -> list[Outcome]:
        return await self._deletes.submit(storage, receipts)

    async def change_visibility(
        self,
        storage: QueueStorage,
        changes: Sequence[tuple[Receipt, int]],
        *,
        old_may_shorten: bool,
    ) -> list[Outcome]:
        return await self._visibility_changes.submit(
            storage, [(*each, old_may_shorten) for each in changes]
        )

    async def release(self, storage: QueueStorage, releases: Sequence[Release]) -> None:
        size_bytes = sum(len(each.failure.data) for each in releases if each.failure is not None)
        await self._releases.submit(storage, releases, size_bytes)

    async def peek_ready(
        self, storage: QueueStorage, *, limit: int, max_bytes: int, last_sequence: int
    ) -> list[StoredMessage]:
        await self._expire_if_fifo(storage)
        settings = rows.queue_storage(storage)
        [(messages,)] = await self._despite_damage(
            storage, lambda: self._call("peek_ready", settings, limit, max_bytes, last_sequence)
        )
        return [rows.stored_message(each) for each in messages]

    async def replace(
        self,
        source: QueueStorage,
        receipts: Sequence[Receipt],
        replacements: Sequence[tuple[QueueStorage, NewMessage]],
        changes: Sequence[Put | Remove] = (),
        *,
        even_in_flight: bool = False,
        discards: Sequence[NewDiscard] = (),
    ) -> None:
        targets = in_lock_order(target for target, _ in replacements)
        await self._call(
            "move",
            rows.queue_storage(source),
            [*map(astuple, receipts)],
            [rows.queue_storage(target) for target in targets],
            [rows.new_message(*each, deduplicate=False) for each in replacements],
            [rows.catalog_change(change) for change in changes],
            even_in_flight,
            [
                rows.new_discard(each, None, is_kept=self._discard_limits.keeps_any)
                for each in discards
            ],
        )
        for storage in (source, *targets):
            self._notifications.storage_changed(storage.id)
        if changes:
            self._notifications.catalog_changed()

    async def browse(
        self, storage: QueueStorage, *, after: int, limit: int, max_bytes: int
    ) -> Page:
        settings = rows.queue_storage(storage)
        [(messages, next_after)] = await self._despite_damage(
            storage, lambda: self._call("browse", settings, after, limit, max_bytes), after
        )
        return Page([rows.stored_message(each) for each in messages], next_after)

    async def discard(
        self,
        storage: QueueStorage,
        receipts: Sequence[Receipt],
        discard: Discard,
        failure: Payload | None = None,
    ) -> int:
        [(removed,)] = await self._call(
            "discard_claimed",
            rows.queue_storage(storage),
            [*map(astuple, receipts)],
            self._discard_limits.row(storage, discard),
            *(astuple(failure) if failure else (None, None)),
        )
        if storage.fifo:
            self._notifications.storage_changed(storage.id)
        return int(removed)

    async def browse_discarded(
        self, source: DocumentKey, *, after: int, limit: int, max_bytes: int
    ) -> Page:
        keep_ms = self._discard_limits.keep_ms
        return rows.discarded_page(
            await self._call(
                "browse_discarded", rows.source(source), after, limit, max_bytes, keep_ms
            )
        )

    async def replace_discarded(
        self,
        source: DocumentKey,
        receipts: Sequence[Receipt],
        replacements: Sequence[tuple[QueueStorage, NewMessage]],
    ) -> None:
        targets = in_lock_order(target for target, _ in replacements)
        await self._call(
            "replace_discarded",
            rows.source(source),
            [*map(astuple, receipts)],
            [rows.queue_storage(target) for target in targets],
            [rows.new_message(*each, deduplicate=False) for each in replacements],
            self._discard_limits.keep_ms,
        )
        for storage in targets:
            self._notifications.storage_changed(storage.id)

    async def discard_counts(self, source: DocumentKey | None = None) -> list[DiscardCount]:
        named = None if source is None else rows.source(source)
        found = await self._call("discard_counts", named, self._discard_limits.keep_ms)
        return [rows.discard_count(row) for row in found]

    async def groups(self, storage: QueueStorage, *, after: str, limit: int) -> list[Group]:
        await self._expire_if_fifo(storage)
        found = await self._call("groups", rows.queue_storage(storage), after, limit)
        return [Group(*row) for row in found]

    async def count(self, storage: QueueStorage) -> MessageCounts:
        settings = rows.queue_storage(storage)
        [row] = await self._despite_damage(storage, lambda: self._call("count", settings))
        return rows.message_counts(row)

    async def counts(self, storages: Sequence[QueueStorage]) -> dict[int, MessageCounts]:
        counts: dict[int, MessageCounts] = {}
        for start in range(0, len(storages), _COUNTS_PER_STATEMENT_MAX):
            some = storages[start : start + _COUNTS_PER_STATEMENT_MAX]
            found = await self._call("counts", [rows.queue_storage(each) for each in some])
            counts |= {storage_id: rows.message_counts(figures) for storage_id, *figures in found}
        return counts

    async def last_sequence(self, storage: QueueStorage) -> int:
        query = "SELECT keepq.highest_sequence($1)"
        [row] = await self.database.fetch(query, rows.queue_storage(storage))
        return int(row[0])

    async def oldest_ages_ms(self) -> dict[int, int]:
        return dict(await self._call("oldest_ages_ms"))

    async def expire(self, storage: QueueStorage) -> int:
        settings = rows.queue_storage(storage)
        expiry = self._discard_limits.row(storage, storage.expiry)
        [(removed,)] = await self._despite_damage(
            storage, lambda: self._call("expire", settings, expiry)
        )
        if removed and storage.fifo:
            self._notifications.storage_changed(storage.id)
        return int(removed)

    async def sweep(self) -> bool:
        limits = self._discard_limits
        [(more,)] = await self._call("sweep", BLOB_KEPT_MS, limits.keep_ms, limits.max_bytes)
        [(more_items,)] = await self._call("sweep_items", self.database.disk_was_full())
        return bool(more or more_items)

    async def erase_old_secrets(self) -> None:
        """A dump has only live rows."""

    def backup(self) -> AbstractAsyncContextManager[Path]:
        raise BackupRefused(
            "This server keeps its data in PostgreSQL. Back it up with `pg_dump --schema=keepq`,"
            " and keep a copy of the master key file apart from the dump."
        )

    def listen(self, listener: Listener) -> None:
        self._notifications.listen(listener)

    async def healthy(self) -> bool:
        return await self.database.healthy()

    def degraded(self) -> None:
        """PostgreSQL's disk and pages are watched with its own tools."""

    async def close(self) -> None:
        await self._publishes.finish()
        for coalescer in (
            self._sends,
            self._claims,
            self._deletes,
            self._visibility_changes,
            self._releases,
        ):
            await coalescer.finish()
        await self._notifications.close()
        await self._store_clock.close()
        await self.database.close()

    async def _call(self, function: str, *arguments: object) -> list[Any]:
        fetch = self.database.fetch_guarded if function in _GUARDED else self.database.fetch
        return await fetch(*self._store_clock.statement(function, *arguments))

    async def _despite_damage(
        self, storage: QueueStorage, call: Callable[[], Awaitable[Result]], after: int = 0
    ) -> Result:
        try:
            return await call()
        except _DAMAGE as error:
            for (message_id,) in await self._call(
                "set_damage_aside", rows.queue_storage(storage), after
            ):
                logger.error(
                    "Message %r is damaged in the database (%s). What cannot be used of it is"
                    " set aside, and the others are served. Check PostgreSQL's disk",
                    message_id,
                    type(error).__name__,
                )
        return await call()

    async def _expire_if_fifo(self, storage: QueueStorage) -> None:
        """Group rows count expired messages, and may point at them, until those are removed."""
        while storage.fifo and await self.expire(storage):
            pass
