"""Looks at messages without receiving them."""

from contextlib import suppress
from typing import Literal

from msgspec import Struct

from keepq.model.address import Address, Caller
from keepq.model.functions import Failure
from keepq.model.messages import Content
from keepq.model.sqs_errors import KmsDisabled
from keepq.queues.directory import Directory, arn_of, backlog_of
from keepq.queues.payloads import Payloads
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import StoredMessage

_PAGE_BYTES_MAX = 4 * 1024 * 1024


class Inspected(Struct, frozen=True):
    stored: StoredMessage
    content: Content | None
    failure: Failure | None
    unreadable: Literal["locked", "damaged"] | None = None
    """Why there is no content. A locked message is under a key that is disabled."""


class Inspection:
    def __init__(
        self, store: Store, catalog: Catalog, directory: Directory, payloads: Payloads
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._payloads = payloads

    @retried
    async def browse(
        self, caller: Caller, address: Address, *, after: int, limit: int
    ) -> tuple[list[Inspected], int | None]:
        """A page of messages, oldest first, and the `after` of the next page if there is one."""
        queue = await self._directory.find(caller, address, "ReceiveMessage")
        backlog = backlog_of(queue)
        page = await self._store.browse(
            backlog, after=after, limit=limit, max_bytes=_PAGE_BYTES_MAX
        )
        arn = arn_of(queue)
        return [await self._inspected(message, arn) for message in page.messages], page.next_after

    async def _inspected(self, message: StoredMessage, queue_arn: str) -> Inspected:
        if not self._payloads.vault.is_disabled(message.payload.key_id):
            with suppress(KmsDisabled):  # This node may learn of the key only by reading.
                content = await self._payloads.content(message, queue_arn)
                failure = await self._payloads.failure(message, queue_arn)
                return Inspected(message, content, failure, None if content else "damaged")
        return Inspected(message, None, None, "locked")
