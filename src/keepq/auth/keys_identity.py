"""Who stands behind an access key id."""

import asyncio
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

from keepq.base.address import Caller, Origin, partition

UNKNOWN_KEY = "an unknown access key"
"""The log leaves its id out, which may be a secret that was typed into the wrong field."""


class Identity(Protocol):
    @property
    def name(self) -> str:
        """For the log."""

    @property
    def secret(self) -> str: ...

    @property
    def revoked(self) -> asyncio.Future[None] | None:
        """Done once the credentials are withdrawn, so that a waiting poll can end."""

    def caller(self, region: str, origin: Origin) -> Caller: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class KeyIdentity:
    access_key_id: str
    secret: str = field(repr=False)
    account: str
    admin: bool
    policy: str | None = None
    revoked: asyncio.Future[None] | None = None

    @property
    def name(self) -> str:
        return f"the access key {self.access_key_id}"

    def caller(self, region: str, origin: Origin) -> Caller:
        return _caller(self, region, origin)


@lru_cache(maxsize=64)
def _caller(key: KeyIdentity, region: str, origin: Origin) -> Caller:
    return Caller(
        account=key.account,
        region=region,
        principal_id=key.access_key_id,
        arn=f"arn:{partition(region)}:iam::{key.account}:user/{key.access_key_id}",
        kind="key",
        admin=key.admin,
        policy=key.policy,
        origin=origin,
    )
