"""The Store protocol on SQLite. Its promises are stated in `keepq.store.protocol`."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import apsw

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable, StartupError
from keepq.base.limits import Limits
from keepq.base.tasks import yield_to_requests
from keepq.store.items import (
    Change,
    DiskLow,
    ItemPage,
    KeyRange,
    PartitionSize,
    PutItem,
    StoredItem,
    Written,
    is_expendable,
    split,
)
from keepq.store.protocol import Degraded, Listener
from keepq.store.records import (
    BLOB_CHUNK_BYTES,
    Accepted,
    BackupRefused,
    CatalogUpdate,
    Claim,
    ClaimRequest,
    Conflict,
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
from keepq.store.sqlite import claims, cleaning, documents, items, migration, reads, send
from keepq.store.sqlite import receipts as by_receipt
from keepq.store.sqlite.backups import Backups
from keepq.store.sqlite.commits import SharedCommit
from keepq.store.sqlite.database import open_database
from keepq.store.sqlite.disk import BULK_MARGIN_BYTES, EXPENDABLE_MARGIN_BYTES, Disk, Failures
from keepq.store.sqlite.rows import SLICE_ROWS
from keepq.store.sqlite.salvage import Salvage
from keepq.store.sqlite.store_clock import StoreClock
from keepq.store.sqlite.tables import Tables

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_COUNTING_SLICE_S = 0.005
_OVERDUE_S_MAX = 0.5
"""How long counting discarded messages waits for those past their time to be erased."""
_PASSED_BYTES_MAX = 8 * 1024 * 1024


class SqliteStore:
    """Without a directory, it lives in memory. Raises `StartupError` if it cannot be opened."""

    def __init__(
        self, directory: Path | None, clock: Clock, *, limits: Limits | None = None
    ) -> None:
        limits = limits or Limits()
        self._connection = open_database(directory)
        self._failures = failures = Failures()
        try:
            self._store_clock = StoreClock(
                self._connection, clock, downtime_counts=limits.downtime_counts_towards_retention
            )
            self._tables = Tables(
                self._connection, self._store_clock, limits, failures, self._disk_is_low
            )
        except (apsw.CorruptError, apsw.SQLError, TypeError, UnicodeDecodeError) as error:
            self._connection.close()
            raise StartupError(
                f"The database in {directory} is damaged. Restore a backup."
            ) from error
        self._now_ms = self._store_clock.now_ms
        self._disk = None if directory is None else Disk(directory, self._connection, failures)
        self._directory = directory
        self._passed_bytes = 0
        self._backups = None if directory is None else Backups(directory, self._connection)
        self._salvage = Salvage(self._tables, self._disk, failures)
        self._commits = SharedCommit(
            self._tables, self._store_clock, self._disk, failures, self._salvage
        )
        self._write = self._commits.submit
        self._bulk_turn = asyncio.Lock()
        self.commit_latency = self._commits.latency
        self.secret: bytes = self._connection.execute("SELECT secret FROM store").get

    async def catalog_read(self, since_revision: int) -> CatalogUpdate:
        return self._read(lambda: documents.read(self._connection, since_revision))

    async def catalog_write(self, changes: Sequence[Put | Remove]) -> None:
        if self._disk is not None:
            self._disk.require_files()
        await self._write_now(documents.write, changes)

    async def write(
        self,
        changes: Sequence[Change],
        published: Sequence[PublishedMessage] = (),
        *,
        bulk: bool = False,
    ) -> Written:
        item_changes, checks, document_changes = split(changes)
        size_bytes = sum(each.size_bytes for each in item_changes if isinstance(each, PutItem))
        size_bytes += sum(each.size_bytes for each in published)

        def work(tables: Tables, now_ms: int) -> Written:
            documents.check(tables, checks)
            version = tables.next_sequence()
            items.write(tables, item_changes, version, now_ms)
            outcomes = send.publish(tables, published, now_ms) if published else []
            if document_changes:
                documents.write(tables, document_changes, now_ms)
            return Written(version, outcomes)

        if self._disk is not None:
            self._disk.require_files()
        if bulk:
            self._keep_cache_small(size_bytes)
        if not bulk and not is_expendable(item_changes):
            if self._disk is not None and size_bytes:
                await self._require_room(self._disk, size_bytes)
            return await self._write_now(work)
        margin_bytes = BULK_MARGIN_BYTES if bulk else EXPENDABLE_MARGIN_BYTES
        async with self._bulk_turn:
            if self._disk and size_bytes and not self._disk.has_room(size_bytes + margin_bytes):
                raise DiskLow
            return await self._write_now(work)

    async def get_items(self, partition: str, keys: Sequence[bytes]) -> list[StoredItem]:
        found = self._read_now(items.get, partition, keys)
        self._keep_cache_small(sum(each.size_bytes for each in found))
        return found

    def _keep_cache_small(self, size_bytes: int) -> None:
        """A large object would fill the page cache with what nobody reads again."""
        self._passed_bytes += size_bytes
        if self._passed_bytes > _PASSED_BYTES_MAX:
            self._passed_bytes = 0
            self._connection.release_memory()

    async def read_items(
        self, keys: KeyRange, *, limit: int, max_bytes: int, values: bool = True
    ) -> ItemPage:
        return self._read_now(items.read, keys, limit, max_bytes, values)

    async def partition_sizes(self, prefix: str) -> dict[str, PartitionSize]:
        return self._read_now(items.partition_sizes, prefix)

    async def blob_write(self, key: str, data: bytes) -> None:
        if self._disk is not None:
            await self._require_room(self._disk, len(data))
        for offset in range(0, max(1, len(data)), BLOB_CHUNK_BYTES):
            await self._write(
                partial(
                    documents.write_blob_chunk, self._connection, key, data, offset, self._now_ms()
                )
            )

    async def blob_read(self, key: str) -> bytes | None:
        size_bytes = self._read(lambda: documents.blob_size_bytes(self._connection, key))
        if size_bytes is None:
            return None
        chunks = []
        for offset in range(0, size_bytes, BLOB_CHUNK_BYTES):
            chunks.append(
                self._read(partial(documents.read_blob_chunk, self._connection, key, offset))
            )
            await asyncio.sleep(0)
        data = b"".join(chunks)
        return data if len(data) == size_bytes else None

    async def send(self, messages: Sequence[tuple[QueueStorage, NewMessage]]) -> list[Accepted]:
        size_bytes = 0
        for _, message in messages:
            size_bytes += len(message.payload.data)
        if self._disk is not None and not self._disk.take_room(size_bytes):
            await self._require_room(self._disk, size_bytes)
        return await self._commits.join("send", self._send, messages, len(messages), size_bytes)

    async def draw_sequences(self, count: int) -> list[int]:
        return list(self._tables.draw_sequences(count))

    async def publish(self, published: Sequence[PublishedMessage]) -> list[PublishOutcome]:
        size_bytes = sum([each.size_bytes for each in published])
        if self._disk is not None:
            await self._require_room(self._disk, size_bytes)
        rows = sum([1 + len(each.copies) + len(each.discards) for each in published])
        return await self._commits.join("publish", self._publish, published, rows, size_bytes)

    async def claim(self, storage: QueueStorage, request: ClaimRequest) -> Claim:
        if self._read(self._tables.check, storage) == 0:
            return Claim(messages=[])  # Most polls are of empty queues, and need no commit.
        shares = request.max_bytes is not None and claims.may_share(request)
        [claim] = await self._commits.join(
            (storage, request) if shares else object(),
            partial(self._claim, storage),
            [request],
            request.limit,
            request.max_bytes or 0,
        )
        return claim

    async def delete(self, storage: QueueStorage, receipts: Sequence[Receipt]) -> list[Outcome]:
        work = partial(self._delete, storage)
        return await self._commits.join(storage, work, receipts, len(receipts))

    async def change_visibility(
        self,
        storage: QueueStorage,
        changes: Sequence[tuple[Receipt, int]],
        *,
        old_may_shorten: bool,
    ) -> list[Outcome]:
        return await self._write_now(
            by_receipt.change_visibility, storage, changes, old_may_shorten
        )

    async def release(self, storage: QueueStorage, releases: Sequence[Release]) -> None:
        await self._write_now(by_receipt.release, storage, releases)

    async def peek_ready(
        self, storage: QueueStorage, *, limit: int, max_bytes: int, last_sequence: int
    ) -> list[StoredMessage]:
        await self._expire_if_fifo(storage)
        return self._read_now(reads.peek_ready, storage, limit, max_bytes, last_sequence)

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
        await self._write_now(
            send.replace, source, receipts, replacements, changes, even_in_flight, discards
        )

    async def browse(
        self, storage: QueueStorage, *, after: int, limit: int, max_bytes: int
    ) -> Page:
        return self._read_now(reads.browse, storage, after, limit, max_bytes)

    async def discard(
        self,
        storage: QueueStorage,
        receipts: Sequence[Receipt],
        discard: Discard,
        failure: Payload | None = None,
    ) -> int:
        return await self._write_now(by_receipt.discard, storage, receipts, discard, failure)

    async def browse_discarded(
        self, source: DocumentKey, *, after: int, limit: int, max_bytes: int
    ) -> Page:
        return self._read(
            lambda: self._tables.discarded.browse(source, after, limit, max_bytes, self._now_ms())
        )

    async def replace_discarded(
        self,
        source: DocumentKey,
        receipts: Sequence[Receipt],
        replacements: Sequence[tuple[QueueStorage, NewMessage]],
    ) -> None:
        await self._write_now(send.replace_discarded, source, receipts, replacements)

    async def discard_counts(self, source: DocumentKey | None = None) -> list[DiscardCount]:
        discarded = self._tables.discarded
        until_s = time.monotonic() + _OVERDUE_S_MAX
        with suppress(ServiceUnavailable):  # Then the counts include some that are past their time.
            while time.monotonic() < until_s and self._read(
                lambda: discarded.has_overdue(self._now_ms())
            ):
                await self._write(lambda: discarded.erase_overdue(self._now_ms()))
        return self._read(lambda: discarded.counts(source, self._now_ms()))

    async def groups(self, storage: QueueStorage, *, after: str, limit: int) -> list[Group]:
        await self._expire_if_fifo(storage)
        return self._read_now(reads.groups, storage, after, limit)

    async def count(self, storage: QueueStorage) -> MessageCounts:
        return self._read_now(reads.count, storage)

    async def counts(self, storages: Sequence[QueueStorage]) -> dict[int, MessageCounts]:
        counts = {}
        until_s = time.monotonic() + _COUNTING_SLICE_S
        for storage in storages:
            with suppress(Conflict):
                counts[storage.id] = await self.count(storage)
            if time.monotonic() >= until_s:
                await yield_to_requests()
                until_s = time.monotonic() + _COUNTING_SLICE_S
        return counts

    async def last_sequence(self, storage: QueueStorage) -> int:
        return self._read(lambda: reads.last_sequence(self._tables, storage))

    async def oldest_ages_ms(self) -> dict[int, int]:
        return self._read_now(reads.oldest_ages_ms)

    async def expire(self, storage: QueueStorage) -> int:
        def expire_slice() -> int:
            self._tables.check(storage)
            limit = cleaning.FIFO_SLICE_ROWS if storage.fifo else SLICE_ROWS
            return cleaning.expire(self._tables, storage, self._now_ms(), limit)

        return await self._write(expire_slice)

    async def sweep(self) -> bool:
        if self._disk is not None:
            with suppress(ServiceUnavailable):  # So that an idle server logs it too.
                self._disk.require_files()
            self._disk.keep_reserve()
        await self._save_time(even_running=self._store_clock.heartbeat_is_due())
        self._tables.recent.forget()
        pages_before = self._connection.pragma("page_count")
        more = await self._write_now(cleaning.sweep)
        if self._connection.pragma("page_count") < pages_before:
            # The file shrinks at a checkpoint, which is slow if it has to cut off much at once.
            self._read(self._connection.wal_checkpoint)
        return more

    async def erase_old_secrets(self) -> None:
        if self._directory is not None:
            migration.erase_old_secrets(self._connection, self._directory)

    def backup(self) -> AbstractAsyncContextManager[Path]:
        if self._backups is None:
            raise BackupRefused(
                "An --ephemeral server keeps its data only in memory, and has no backups."
                " Save a queue with `keepq export`, or start the server with --data."
            )
        return self._backups.take()

    def listen(self, listener: Listener) -> None:
        """There are no other nodes."""

    async def healthy(self) -> bool:
        try:
            if self._disk is not None:
                self._disk.require_files()
                self._disk.has_room(0)
            if self._commits.failing:
                await self._write(self._tables.next_sequence)  # The smallest write there is.
        except ServiceUnavailable:
            return False
        return True

    def degraded(self) -> Degraded | None:
        if self._failures.found_damage:
            return "damaged"
        with suppress(ServiceUnavailable):  # Then it is not healthy.
            if self._disk is not None and not self._disk.has_room(0):
                return "disk-full"
        return None

    async def close(self) -> None:
        with suppress(ServiceUnavailable):
            await self._save_time(even_running=True)
        self._commits.flush()
        self._connection.close()

    def _send(self, messages: list[tuple[QueueStorage, NewMessage]]) -> list[Accepted]:
        return send.send(self._tables, messages, self._now_ms())

    def _publish(self, published: list[PublishedMessage]) -> list[PublishOutcome]:
        return send.publish(self._tables, published, self._now_ms())

    def _claim(self, storage: QueueStorage, requests: list[ClaimRequest]) -> list[Claim]:
        return claims.claim(self._tables, storage, requests[0], len(requests), self._now_ms())

    def _delete(self, storage: QueueStorage, receipts: list[Receipt]) -> list[Outcome]:
        return by_receipt.delete(self._tables, storage, receipts, self._now_ms())

    async def _expire_if_fifo(self, storage: QueueStorage) -> None:
        """Group rows count expired messages, and may point at them, until those are removed."""
        while storage.fifo and self._read_now(cleaning.has_expired, storage):
            await self.expire(storage)

    async def _save_time(self, *, even_running: bool) -> None:
        """Save a step of the wall clock. How long we have run matters only to messages."""
        if self._store_clock.has_unsaved_step() or (
            even_running and self._read(partial(reads.holds_messages, self._tables))
        ):
            await self._write(self._store_clock.save)

    async def _require_room(self, disk: Disk, size_bytes: int) -> None:
        """Nothing is refused for want of the space that expendable or discarded things take."""
        while not disk.take_room(size_bytes):
            if not await self._write_now(cleaning.give_way):
                disk.refuse()

    def _disk_is_low(self) -> bool:
        return self._disk is not None and self._disk.is_low()

    async def _write_now(
        self, work: Callable[[Tables, *Arguments, int], T], *arguments: *Arguments
    ) -> T:
        """`work` is also given the tables, and the time at which it runs."""
        return await self._write(lambda: work(self._tables, *arguments, self._now_ms()))

    def _read_now(self, query: Callable[[Tables, *Arguments, int], T], *arguments: *Arguments) -> T:
        return self._read(lambda: query(self._tables, *arguments, self._now_ms()))

    def _read(self, query: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        try:
            return query(*arguments)
        except (apsw.Error, UnicodeDecodeError) as error:
            if not self._salvage.may_help(error):
                raise self._failures.unavailable(error) from error
            self._salvage.run(error)
        return self._read(query, *arguments)
