"""Who stands behind an access key id."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from keepq.model.address import Caller, Origin, partition


class Identity(Protocol):
    @property
    def secret(self) -> str: ...

    @property
    def revoked(self) -> asyncio.Future[None] | None:
        """Done once the credentials are withdrawn, so that a waiting poll can end."""

    def caller(self, region: str, origin: Origin) -> Caller: ...


@dataclass(frozen=True, kw_only=True)
class KeyIdentity:
    access_key_id: str
    secret: str = field(repr=False)
    account: str
    admin: bool
    policy: str | None = None
    revoked: asyncio.Future[None] | None = None

    def caller(self, region: str, origin: Origin) -> Caller:
        return Caller(
            account=self.account,
            region=region,
            principal_id=self.access_key_id,
            arn=f"arn:{partition(region)}:iam::{self.account}:user/{self.access_key_id}",
            kind="key",
            admin=self.admin,
            policy=self.policy,
            origin=origin,
        )
