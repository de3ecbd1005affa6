"""Takes what the store hears of other nodes to the polls and the catalog of this one."""

from keepq.services.sqs.waiters import Waiters
from keepq.store.catalog import Catalog
from keepq.store.records import QueueStorage


class News:
    def __init__(self, catalog: Catalog, waiters: Waiters) -> None:
        self._catalog = catalog
        self._waiters = waiters

    def awaited_storages(self) -> list[QueueStorage]:
        return self._waiters.awaited_storages()

    def storage_due(self, backlog_id: int) -> None:
        self._waiters.wake(backlog_id)

    async def catalog_changed(self) -> None:
        await self._catalog.refresh()
