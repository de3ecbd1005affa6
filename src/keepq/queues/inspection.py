"""Looks at messages without receiving them."""

from msgspec import Struct

from keepq.model.address import Address, Caller
from keepq.model.functions import Failure
from keepq.model.messages import Content
from keepq.queues.directory import Directory, backlog_of
from keepq.queues.payloads import unseal, unseal_failure
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import StoredMessage

_PAGE_BYTES_MAX = 4 * 1024 * 1024


class Inspected(Struct, frozen=True):
    stored: StoredMessage
    content: Content
    failure: Failure | None


class Inspection:
    def __init__(self, store: Store, catalog: Catalog, directory: Directory) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory

    @retried
    async def browse(
        self, caller: Caller, address: Address, *, after: int, limit: int
    ) -> tuple[list[Inspected], int | None]:
        """A page of messages, oldest first, and the `after` of the next page if there is one."""
        backlog = backlog_of(await self._directory.find(caller, address, "ReceiveMessage"))
        page = await self._store.browse(
            backlog, after=after, limit=limit, max_bytes=_PAGE_BYTES_MAX
        )
        return [_inspected(message) for message in page.messages], page.next_after


def _inspected(message: StoredMessage) -> Inspected:
    message_id = message.receipt.message_id
    failure = unseal_failure(message_id, message.failure) if message.failure else None
    return Inspected(message, unseal(message_id, message.payload), failure)
