"""Decides who may see and move which discarded messages.

Each is guarded by the queue that it was in or was meant for. Without one, it needs an admin.
"""

from collections.abc import Sequence

from keepq.auth.evaluation import belongs_to
from keepq.base.address import Caller
from keepq.base.errors import AccessDenied
from keepq.base.text import excerpt
from keepq.services.sqs.directory import Directory
from keepq.services.sqs.drops import source_arn
from keepq.services.sqs.janitor import Janitor
from keepq.store.catalog import Catalog, retried
from keepq.store.protocol import Store
from keepq.store.records import Discard, DiscardCount, DocumentKey


def queue_arn_of(source: DocumentKey, discard: Discard) -> str | None:
    """The queue that such a message was in or was meant for. It need not exist."""
    return discard.target_arn or (source_arn(source) if source.kind == "queue" else None)


class Discards:
    def __init__(
        self, store: Store, catalog: Catalog, directory: Directory, janitor: Janitor
    ) -> None:
        self.catalog = catalog
        self._store = store
        self._directory = directory
        self._janitor = janitor

    async def counts(self, caller: Caller, source: DocumentKey | None = None) -> list[DiscardCount]:
        """Those that the caller may read, of one source or of all."""
        counts = await self._counts(source)
        return [
            each
            for each in counts
            if self.permits(caller, each.source, each.discard, "ReceiveMessage")
        ]

    async def divide(
        self, caller: Caller, source: DocumentKey, actions: Sequence[str]
    ) -> tuple[list[DiscardCount], int]:
        """What the caller may act on, and how many more it may know of. Raises `AccessDenied`."""
        counts = [each for each in await self._counts(source) if each.kept]
        permitted = [
            each for each in counts if self.permits(caller, source, each.discard, *actions)
        ]
        is_insider = self.is_admin(caller) or belongs_to(caller, source.address.account)
        if not permitted:
            if source.kind == "queue":
                for action in actions:
                    self._directory.check(caller, source.address, action)
            if counts or (source.kind != "queue" and not is_insider):
                raise refusal(source_arn(source), actions)
        withheld = sum(each.kept for each in counts) - sum(each.kept for each in permitted)
        return permitted, withheld if is_insider else 0

    def permits(self, caller: Caller, source: DocumentKey, discard: Discard, *actions: str) -> bool:
        queue = self._directory.get_by_arn(queue_arn_of(source, discard))
        if queue is None:
            return self.is_admin(caller)
        return self._directory.permits(caller, queue.address, *actions)

    def is_admin(self, caller: Caller) -> bool:
        return self._directory.authorizer.administers(caller)

    @retried
    async def _counts(self, source: DocumentKey | None) -> list[DiscardCount]:
        await self.catalog.refresh()
        is_queue = source is not None and source.kind == "queue"
        if source and is_queue and (queue := self._directory.queues.get(source.address)):
            await self._janitor.expire_all(queue)  # Or they would be nowhere until its next look.
        return await self._store.discard_counts(source)


def refusal(name: str, actions: Sequence[str]) -> AccessDenied:
    rights = ", ".join(f"sqs:{action}" for action in actions)
    return AccessDenied(
        f"This key is not authorized for the discarded messages of {excerpt(name)}. Each needs"
        f" {rights} on the queue that it was in or was meant for, or an admin key if there is none."
    )
