"""How the nodes of a cluster divide limits among themselves, and share their news."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

LEASE_S = 10
"""How long after its last renewal a node counts as dead. In real time, which tests cannot shift."""


class Ask(NamedTuple):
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

    async def renew(self, asks: Sequence[Ask]) -> dict[str, Grant]:
        """Replace all of this node's shares. Nodes that want more than there is get equal parts."""

    async def leave(self) -> None:
        """Give everything up at once."""


class NodeStatsTable(Protocol):
    """Small notices from each node to all the others. They are kept a minute, and may be lost."""

    async def post(self, bulletin: bytes) -> None: ...

    async def read(self) -> list[bytes]:
        """The other nodes' that this one has not read yet, each node's in order."""
