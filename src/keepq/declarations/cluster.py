"""What the nodes of a cluster know of each other's files.

The catalog records the file that was applied last, those that it superseded, and a count of
reloads. Beside its lease, each node shows the file that it has and the count that it has acted on.
"""

import asyncio
import hmac
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from keepq.base.address import Address
from keepq.base.errors import ServiceUnavailable
from keepq.resources.core import Core
from keepq.store.protocol import LEASE_S, Leases
from keepq.store.records import Put

_ADDRESS = Address("", "", "applied")
_SUPERSEDED_KEPT = 1_000
_FINGERPRINT_BYTES = 12
_CONFIRMATION_WAIT_S = LEASE_S + 5
"""By then a node that has died no longer counts."""
_CONFIRMATION_POLL_S = 0.05


class AppliedFile(Struct, frozen=True):
    """The catalog's document."""

    fingerprint: str | None = None
    superseded: tuple[str, ...] = ()
    """Oldest first."""
    reloads: int = 0


class NodeStatus(Struct, frozen=True):
    server: str
    """For people to find it by. The workers of one server share it, as they share their files."""
    fingerprint: str | None
    """None for a node without a file."""
    reloads: int


class Cluster:
    """Its calls to the store raise `ServiceUnavailable` while that is away."""

    def __init__(self, core: Core, leases: Leases, server: str) -> None:
        self.server = server
        self._master_key = core.master_key
        self._leases = leases
        self._documents = core.catalog.collection("applied-file", AppliedFile)

    @property
    def applied(self) -> AppliedFile:
        entry = self._documents.get(_ADDRESS)
        return entry.value if entry else AppliedFile()

    def watch(self, callback: Callable[[], None]) -> None:
        self._documents.watch(lambda before, after: callback())

    def fingerprint(self, tables: Mapping[str, Any]) -> str:
        """Of the declarations as written, so it is the same in any folder and in any release.

        It is keyed, or a copy of the database would let someone test guesses at their secrets.
        """
        declared = _canonical({name: table for name, table in tables.items() if table})
        key = hmac.digest(self._master_key.root(0), b"fingerprint", "sha256")
        return hmac.digest(key, declared.encode(), "sha256")[:_FINGERPRINT_BYTES].hex()

    def record(self, fingerprint: str | None, *, is_reload: bool) -> list[Put]:
        """What to write together with a file's changes."""
        before = self.applied
        fingerprint = fingerprint or before.fingerprint
        earlier = (*before.superseded, before.fingerprint)
        superseded = tuple(each for each in earlier if each and each != fingerprint)
        after = AppliedFile(fingerprint, superseded[-_SUPERSEDED_KEPT:], before.reloads + is_reload)
        return [] if after == before else [self._documents.put(_ADDRESS, after)]

    async def show(self, fingerprint: str | None, reloads: int) -> None:
        status = NodeStatus(self.server, fingerprint, reloads)
        await self._leases.set_status(msgspec.json.encode(status))

    async def join(self) -> None:
        await self._leases.renew([])

    async def leave(self) -> None:
        with suppress(ServiceUnavailable):  # Then the lease runs out by itself.
            await self._leases.leave()

    async def servers_without(self, fingerprint: str | None) -> set[str]:
        """Those that run with another file."""
        nodes = await self._nodes()
        return {each.server for each in nodes if each.fingerprint not in (fingerprint, None)}

    async def await_reload(self, reloads: int) -> set[str]:
        """Wait for every node to act on it. Returns the servers that have not done so in time."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _CONFIRMATION_WAIT_S
        while True:
            behind = {each.server for each in await self._nodes() if each.reloads < reloads}
            if not behind or loop.time() > deadline:
                return behind
            await asyncio.sleep(_CONFIRMATION_POLL_S)

    async def _nodes(self) -> list[NodeStatus]:
        statuses = await self._leases.statuses()
        return [msgspec.json.decode(each, type=NodeStatus) for each in statuses]


def _canonical(value: Any) -> str:
    """The order of keys and of tables means nothing, but that of a command's arguments does."""
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)}:{_canonical(each)}" for key, each in value.items())
        return "{" + ",".join(sorted(pairs)) + "}"
    if isinstance(value, list):
        items = [_canonical(each) for each in value]
        are_tables = all(isinstance(each, dict) for each in value)
        return "[" + ",".join(sorted(items) if are_tables else items) + "]"
    return json.dumps(value, default=str)
