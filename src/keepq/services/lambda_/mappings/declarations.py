"""Brings the catalog into line with the mappings that keepq.toml declares."""

import logging
import uuid
from collections.abc import Sequence

from msgspec import structs

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.base.errors import AwsError, StartupError
from keepq.base.limits import Limits
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.mappings.registry import Conflicts, Pair
from keepq.services.lambda_.mappings.rules import filters_differ, first_unknown_key
from keepq.store.catalog import Catalog, retried
from keepq.store.records import Put, Remove

_UUID_NAMESPACE = uuid.UUID("6f1c0a52-3d0e-4b7b-9c55-1e8a47d2b9f3")

logger = logging.getLogger(__name__)


class Declarations:
    """What the file last said of a mapping is kept beside it, under the same address.

    That is how a start tells an edit of the file, which it applies, from a change over the API,
    which it leaves.
    """

    def __init__(
        self, catalog: Catalog, neighbours: Conflicts, clock: Clock, limits: Limits
    ) -> None:
        self.catalog = catalog
        self._neighbours = neighbours
        self._clock = clock
        self._limits = limits
        self._mappings = catalog.collection("mapping", EventSourceMapping)
        self._earlier = catalog.collection("mapping-declaration", EventSourceMapping)

    @retried
    async def apply(
        self, declarations: Sequence[EventSourceMapping], *, account: str, region: str
    ) -> None:
        """Create, update and remove mappings in one transaction, or raise `StartupError`."""
        known = self._known_addresses()
        declared = {
            known.get(self._neighbours.pair(each), Address(account, region, _uuid(each))): each
            for each in declarations
        }
        for number, (address, declaration) in enumerate(declared.items(), 1):
            self._check_filters(number, address, declaration)
        planned = {each.address: each.value for each in self._mappings if not each.value.declared}
        planned |= {address: self._plan(address, each) for address, each in declared.items()}

        changes: list[Put | Remove] = [
            *(each.removed() for each in self._mappings if each.address not in planned),
            *(each.removed() for each in self._earlier if each.address not in declared),
        ]
        for address, declaration in declared.items():
            present, earlier = self._mappings.get(address), self._earlier.get(address)
            if present is None or present.value != planned[address]:
                self._check(address, planned)
                changes.append(self._mappings.put(address, planned[address]))
            if earlier is None or earlier.value != declaration:
                changes.append(self._earlier.put(address, declaration))
        if changes:
            await self.catalog.write(self._neighbours.guard(), *changes)

    def _known_addresses(self) -> dict[Pair, Address]:
        """A declaration keeps its UUID, or takes over the API's mapping of the same pair."""
        deleted = [each for each in self._earlier if self._mappings.get(each.address) is None]
        from_api = [each for each in self._mappings if not each.value.declared]
        standing = [each for each in self._earlier if self._mappings.get(each.address)]
        weakest_first = [*deleted, *from_api, *standing]
        return {self._neighbours.pair(each.value): each.address for each in weakest_first}

    def _plan(self, address: Address, declaration: EventSourceMapping) -> EventSourceMapping:
        present, earlier = self._mappings.get(address), self._earlier.get(address)
        if present is None:
            if earlier is not None:
                logger.warning(
                    "The mapping from %s was deleted over the API, and is made again because the"
                    " config file declares it",
                    _described(declaration),
                )
            return structs.replace(declaration, modified_at_ms=self._clock.now_ms())

        as_declared = structs.replace(
            declaration,
            tags=present.value.tags,
            metrics=present.value.metrics,
            kms_key_arn=present.value.kms_key_arn,
            modified_at_ms=present.value.modified_at_ms,
        )
        mapping = as_declared
        if earlier is not None and earlier.value == declaration:
            mapping = present.value
        elif earlier is not None and earlier.value.enabled == declaration.enabled:
            # Tuning a batch size must not start a mapping that someone has stopped.
            mapping = structs.replace(as_declared, enabled=present.value.enabled)
        if mapping != as_declared:
            logger.warning(
                "The mapping from %s keeps a change made over the API, and is %s",
                _described(declaration),
                "enabled" if mapping.enabled else "disabled",
            )
        if mapping == present.value:
            return mapping
        return structs.replace(mapping, modified_at_ms=self._clock.now_ms())

    def _check_filters(
        self, number: int, address: Address, declaration: EventSourceMapping
    ) -> None:
        """Here and not with the file, as filters that are already stored only pause the mapping."""
        stored = (self._mappings.get(address), self._earlier.get(address))
        if any(each and not filters_differ(each.value, declaration) for each in stored):
            return
        if unknown := first_unknown_key(declaration.filters, self._limits):
            raise StartupError(
                f"In the config file, mappings[{number}].filters[{unknown.number}]:"
                f" {unknown.cause}. {unknown.fix}"
            )

    def _check(self, address: Address, planned: dict[Address, EventSourceMapping]) -> None:
        try:
            self._neighbours.check(address, planned[address], planned.items())
        except AwsError as error:
            raise StartupError(
                f"The declared mapping from {_described(planned[address])} cannot be set up:"
                f" {error.message.rstrip('.')}. Change the config file, or start without this"
                " mapping and delete the other one."
            ) from error


def _uuid(declaration: EventSourceMapping) -> str:
    """The same on a server that keeps no data between starts."""
    return str(uuid.uuid5(_UUID_NAMESPACE, f"{declaration.queue_arn} {declaration.function_arn}"))


def _described(mapping: EventSourceMapping) -> str:
    queue, function = (arn.rpartition(":")[2] for arn in (mapping.queue_arn, mapping.function_arn))
    return f"{queue} to {function}"
