"""Brings the catalog into line with the queues that keepq.toml declares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import structs

from keepq.base.address import Address, parse_arn
from keepq.base.clock import Clock
from keepq.base.errors import AwsError, StartupError
from keepq.base.limits import Limits
from keepq.services.sqs.directory import Directory, noting_cut
from keepq.services.sqs.documents import Queue, QueueDeclaration, QueueSettings
from keepq.services.sqs.queue_attributes import (
    changed_settings,
    check_dead_letter_target,
    default_attribute,
    new_settings,
)
from keepq.store.catalog import Catalog, retried


class Declarations:
    def __init__(
        self, catalog: Catalog, directory: Directory, clock: Clock, limits: Limits
    ) -> None:
        self.catalog = catalog
        self._directory = directory
        self._clock = clock
        self._limits = limits

    @retried
    async def apply(
        self, declarations: Sequence[QueueDeclaration], *, account: str, region: str
    ) -> None:
        """Create and update the queues in one transaction, or raise `StartupError`."""
        planned: dict[str, tuple[Address, Queue]] = {}
        for declaration in declarations:
            # A queue keeps its region, and so its messages, if the server's region changes.
            declared = self._directory.declared(account, declaration.name)
            address = declared.address if declared else Address(account, region, declaration.name)
            with _blaming(declaration.name):
                planned[declaration.name] = address, self._plan(address, declaration)

        changes = []
        for address, queue in planned.values():
            present = self._directory.queues.get(address)
            if present is None or present.value.settings.redrive != queue.settings.redrive:
                with _blaming(address.name):
                    target = self._dead_letter_target(queue.settings, planned)
                    check_dead_letter_target(address, queue.settings, target)
            if present is None:
                changes.append(self._directory.queues.put(address, queue, new_storage=True))
            elif present.value != queue:
                change = self._directory.queues.put(address, queue)
                changes.append(noting_cut(change, present.value.settings, queue.settings))
        if changes:
            await self.catalog.write(*changes)

    def _plan(self, address: Address, declaration: QueueDeclaration) -> Queue:
        now_ms = self._clock.now_ms()
        present = self._directory.queues.get(address)
        if present is None:
            return Queue(
                settings=new_settings(declaration.name, declaration.attributes, self._limits),
                tags=declaration.tags,
                created_at_ms=now_ms,
                modified_at_ms=now_ms,
                declaration=declaration,
            )
        # What the file no longer sets goes back to its default. What it never set stays, since
        # that came through the API and was acknowledged.
        queue = present.value
        earlier = queue.declaration or QueueDeclaration(name=declaration.name)
        dropped = earlier.attributes.keys() - declaration.attributes.keys()
        attributes = {name: default_attribute(name, self._limits) for name in dropped}
        settings = changed_settings(
            queue.settings, attributes | declaration.attributes, self._limits
        )
        kept_tags = {key: value for key, value in queue.tags.items() if key not in earlier.tags}
        return structs.replace(
            queue,
            settings=settings,
            tags=kept_tags | declaration.tags,
            modified_at_ms=queue.modified_at_ms if settings == queue.settings else now_ms,
            declaration=declaration,
        )

    def _dead_letter_target(
        self, settings: QueueSettings, planned: dict[str, tuple[Address, Queue]]
    ) -> QueueSettings | None:
        named = parse_arn(settings.redrive.target_arn, "sqs") if settings.redrive else None
        if named is None:
            return None
        if named.name in planned:
            _, queue = planned[named.name]
            return queue.settings
        present = self._directory.get(named)
        return present.value.settings if present else None


@contextmanager
def _blaming(queue_name: str) -> Iterator[None]:
    try:
        yield
    except AwsError as error:
        raise StartupError(
            f"The declared queue {queue_name} cannot be set up: {error.message}"
            " Correct its table in the config file."
        ) from error
