"""Takes what the store hears of other nodes to the polls and the catalog of this one."""

from keepq.services.sqs.waiters import Waiters
from keepq.store.catalog import Catalog
from keepq.store.records import Backlog


class News:
    def __init__(self, catalog: Catalog, waiters: Waiters) -> None:
        self._catalog = catalog
        self._waiters = waiters

    def awaited_backlogs(self) -> list[Backlog]:
        return self._waiters.awaited_backlogs()

    def backlog_due(self, backlog_id: int) -> None:
        self._waiters.wake(backlog_id)

    async def catalog_changed(self) -> None:
        await self._catalog.refresh()
