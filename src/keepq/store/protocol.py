"""The promises that every store keeps, and the tables that only a cluster's store has.

One contract suite holds each store to its promises.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from keepq.base.latency import Histogram
from keepq.store.items import Change, ItemPage, KeyRange, PartitionSize, StoredItem, Written
from keepq.store.records import (
    Accepted,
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

Degraded = Literal["disk-full", "damaged"]

LEASE_S = 10
"""How long after its last renewal a node counts as dead. In real time, which tests cannot shift."""


class Listener(Protocol):
    """Is told what other nodes did. Any of it may turn out to be nothing."""

    def awaited_storages(self) -> list[QueueStorage]:
        """The queues on which somebody is waiting."""

    def storage_due(self, storage_id: int) -> None:
        """A claim may find something, or learn of a new time to come back at."""

    async def catalog_changed(self) -> None: ...


class Store(Protocol):
    """A catalog of small documents, some of which own the storage of a queue, and a table of items.

    - Each call is one transaction, and returns only when its changes are on stable storage.
    - A call that takes a `QueueStorage` raises `Conflict` if its document has changed or gone.
    - A database that cannot do the work now raises `ServiceUnavailable`.
    - A message as old as its queue's retention is gone for every call, removed yet or not.
      The transaction that removes it keeps it as discarded.
    - Time in which no server ran counts neither towards retention nor towards the time for which
      discarded messages are kept. Nor is it part of a message's age. It counts for all else.
    - Discarded messages belong to the key of the document that dropped them, and keep their
      sequence, payload and failure. They are kept for `Limits.keep_discarded_seconds`, and those
      that are "expired" no longer than their retention, both from when they were removed. The
      oldest of the largest source are erased while there are more than
      `Limits.max_discarded_bytes`, and while the disk is low.
    - A message that is hidden until a time is visible at that time.
    - Sequences rise in the order of arrival, across all queues, and are never reused.
    """

    secret: bytes
    """Random bytes made with the store and the same on every node, to sign receipt handles."""
    commit_latency: Histogram
    """Of the transactions that carry messages, each from its start until it is durable."""

    async def catalog_read(self, since_revision: int) -> CatalogUpdate:
        """What changed after a revision. Revision 0, or one long past, gets the whole catalog."""

    async def catalog_write(self, changes: Sequence[Put | Remove]) -> None:
        """Apply every change, or raise `Conflict` if any document is not at its version."""

    async def write(
        self,
        changes: Sequence[Change],
        published: Sequence[PublishedMessage] = (),
        *,
        bulk: bool = False,
    ) -> Written:
        """Change items, `publish`, and write to the catalog: all of it, or raise `Conflict`.

        A `bulk` write raises `DiskLow` long before a send would be refused. Such writes, and those
        of expendable items, take turns, so that sends get in between. Keep each to a few MiB.
        On PostgreSQL it raises `QuotaExceeded` past `Limits.max_postgres_bucket_bytes`.
        """

    async def get_items(self, partition: str, keys: Sequence[bytes]) -> list[StoredItem]:
        """Those that are there."""

    async def read_items(
        self, keys: KeyRange, *, limit: int, max_bytes: int, values: bool = True
    ) -> ItemPage:
        """In order of key. The first is given even if it is larger than `max_bytes`."""

    async def partition_sizes(self, prefix: str) -> dict[str, PartitionSize]:
        """Of those whose names start so. The cost grows with them, not with their items."""

    async def blob_write(self, key: str, data: bytes) -> None:
        """Keep large bytes, in as many transactions as it takes. A key always has the same data.

        `sweep` removes a blob an hour after it was last written or needed by a document.
        """

    async def blob_read(self, key: str) -> bytes | None:
        """None unless the whole blob is there."""

    async def send(self, messages: Sequence[tuple[QueueStorage, NewMessage]]) -> list[Accepted]:
        """Append messages, in order, to any number of queues."""

    async def draw_sequences(self, count: int) -> list[int]:
        """Rising numbers for the messages of FIFO topics, whose payloads have to hold them."""

    async def publish(self, published: Sequence[PublishedMessage]) -> list[PublishOutcome]:
        """Send all the copies, except of a message whose key its FIFO topic has lately accepted.

        Raises `Conflict` if a source has changed, even one without copies, and if a message's
        group has lately accepted a higher sequence. So in a group, sequences follow commit order.
        """

    async def claim(self, storage: QueueStorage, request: ClaimRequest) -> Claim:
        """Hide visible messages and return them.

        On a standard queue groups take turns, and messages without one get every other place.
        Each gives those that have been visible for longest. A FIFO queue walks a group from its
        oldest message to the first one that is hidden, then tries the next group. A message that
        has used up its receives goes to the dead-letter route instead.

        Repeating an attempt id returns the same receipts and hides the messages anew without
        counting a receive, unless any was since deleted, claimed, hidden or released.
        """

    async def delete(self, storage: QueueStorage, receipts: Sequence[Receipt]) -> list[Outcome]:
        """Remove messages. On a standard queue a receipt from any claim will do."""

    async def change_visibility(
        self,
        storage: QueueStorage,
        changes: Sequence[tuple[Receipt, int]],
        *,
        old_may_shorten: bool,
    ) -> list[Outcome]:
        """Hide each message for that many milliseconds from now.

        On a standard queue a receipt from an earlier claim is `DONE` too, but brings the
        deadline forward only with `old_may_shorten`.
        """

    async def release(self, storage: QueueStorage, releases: Sequence[Release]) -> None:
        """Give claims back. A receipt that is not its message's latest is ignored."""

    async def peek_ready(
        self, storage: QueueStorage, *, limit: int, max_bytes: int, last_sequence: int
    ) -> list[StoredMessage]:
        """What a claim could take among messages up to a sequence. No turns are taken."""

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
        """Remove messages, append any number of others, and write to the catalog with that.

        Raises `Conflict` if any message has gone, was claimed after its receipt was made, or is in
        flight without `even_in_flight`. A replacement's deduplication key is ignored, since a move
        must not drop a message. `discards` are kept in the same transaction.
        """

    async def browse(
        self, storage: QueueStorage, *, after: int, limit: int, max_bytes: int
    ) -> Page:
        """Messages in every state with a sequence above `after`, in order, changing nothing."""

    async def discard(
        self,
        storage: QueueStorage,
        receipts: Sequence[Receipt],
        discard: Discard,
        failure: Payload | None = None,
    ) -> int:
        """Remove claimed messages, keep them as discarded, and count them.

        A receipt that is not its message's latest is ignored. `failure` replaces their note.
        """

    async def browse_discarded(
        self, source: DocumentKey, *, after: int, limit: int, max_bytes: int
    ) -> Page:
        """Like `browse`. Each message is "ready", and has `discarded` filled in."""

    async def replace_discarded(
        self,
        source: DocumentKey,
        receipts: Sequence[Receipt],
        replacements: Sequence[tuple[QueueStorage, NewMessage]],
    ) -> None:
        """Like `replace`. Raises `Conflict` if any of the discarded messages has gone.

        A replacement with the id of a removed message keeps its failure and dead-letter source.
        """

    async def discard_counts(self, source: DocumentKey | None = None) -> list[DiscardCount]:
        """Of one source or of all. The cost grows with the counts, not with the messages kept."""

    async def groups(self, storage: QueueStorage, *, after: str, limit: int) -> list[Group]:
        """The groups whose ids sort above `after`, in order."""

    async def count(self, storage: QueueStorage) -> MessageCounts:
        """Exact counts. The cost may grow with hidden and expired messages, but no others."""

    async def counts(self, storages: Sequence[QueueStorage]) -> dict[int, MessageCounts]:
        """`count` for many, by id, in slices. It leaves out those that are out of date."""

    async def last_sequence(self, storage: QueueStorage) -> int:
        """The sequence of the newest message, or 0 if there is none."""

    async def oldest_ages_ms(self) -> dict[int, int]:
        """The age of the oldest message, expired or not, by the id of each storage in use."""

    async def expire(self, storage: QueueStorage) -> int:
        """Discard a slice of the expired messages and count them. Repeat until it returns 0."""

    async def sweep(self) -> bool:
        """Clear a slice of what is no longer needed, and free space. True if there is more.

        That is abandoned storages, old keys, blobs and items, and discarded messages past their
        bounds.
        """

    async def erase_old_secrets(self) -> None:
        """After an upgrade from format 1, see that no backup can show a document's older bodies.

        Call it at every start, before serving. It may take long, but only once.
        """

    def backup(self) -> AbstractAsyncContextManager[Path]:
        """A consistent copy in a file that lasts for the block. May raise `BackupRefused`."""

    def listen(self, listener: Listener) -> None:
        """Pass on what other nodes do until the store is closed."""

    async def healthy(self) -> bool:
        """Whether the database is taking writes."""

    def degraded(self) -> Degraded | None:
        """What needs an operator, although consumers can still be served."""

    async def close(self) -> None:
        """Finish the writes that are waiting, then let go of the database."""


class ShareRequest(NamedTuple):
    """One node's position on one limit."""

    key: str
    limit: int | None
    """None only reports `held`."""
    ceiling: int | None
    """If set, a higher `limit` of another node that wants more applies, up to this."""
    held: int
    kept: int
    """What it holds, or may take before the answer arrives. Nobody else is given these."""
    wanted: int


class Grant(NamedTuple):
    allowed: int
    """The node starts nothing that would take it above this. It may be less than it holds."""
    held_elsewhere: int


class Leases(Protocol):
    """One node's lease. A database that is away raises `ServiceUnavailable`."""

    async def renew(self, requests: Sequence[ShareRequest]) -> dict[str, Grant]:
        """Replace all of this node's shares. Nodes that want more than there is get equal parts."""

    async def leave(self) -> None:
        """Give everything up at once."""

    async def set_status(self, status: bytes) -> None:
        """Show this to the other nodes, whenever this one has a lease."""

    async def statuses(self) -> list[bytes]:
        """Those of all the running nodes."""


class NodeStatsTable(Protocol):
    """Statistics from each node to all the others. They are kept a minute, and may be lost."""

    async def post(self, stats: bytes) -> None: ...

    async def read(self) -> list[bytes]:
        """The other nodes' that this one has not read yet, each node's in order."""
