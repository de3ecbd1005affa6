"""Who stands behind an access key id: a key, or a function with temporary credentials."""

import asyncio
import math
import os
import time
from base64 import b32encode, b64encode, urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import msgspec

from keepq.base.address import Address, Caller, Origin, function_caller, partition
from keepq.base.clock import Clock
from keepq.base.errors import AwsError
from keepq.encryption.master_key import MasterKey, Unreadable
from keepq.store.catalog import Catalog, Entry

LIFETIME_MS = 3_600_000
"""Twice the longest timeout that a function can have."""

_CONTEXT = "worker token"
"""Tokens of other nodes and releases are bound to this text."""

# These are in real time, since they are about other nodes.
_AGE_S_MAX = 0.9
_RENEW_AFTER_S = 0.45
_BETWEEN_READS_S = 0.05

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


class Freshness:
    """Bounds how old a node's copy of the keys may be, at a bounded cost in queries.

    Its methods raise ServiceUnavailable if they need the store and cannot reach it.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._known_until_s = -math.inf
        """The copy holds all that was committed before this."""
        self._next_read_s = -math.inf
        self._reading: asyncio.Task[None] | None = None

    def is_recent(self) -> bool:
        """Whether `recent` would have nothing to do."""
        return time.monotonic() - self._known_until_s <= _RENEW_AFTER_S

    async def recent(self) -> None:
        """Make sure that the copy is under a second old. A busy node renews it without waiting."""
        now_s = time.monotonic()
        if now_s - self._known_until_s > _RENEW_AFTER_S:
            self._shared_read()
            await self._catch_up(now_s - _AGE_S_MAX)

    async def current(self) -> None:
        """Catch up with all that was committed before this call."""
        await self._catch_up(time.monotonic())

    async def _catch_up(self, moment_s: float) -> None:
        while self._known_until_s < moment_s:
            await asyncio.shield(self._shared_read())

    def _shared_read(self) -> asyncio.Task[None]:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
            # A failure concerns only those who wait for it, and there may be none.
            self._reading.add_done_callback(lambda read: read.cancelled() or read.exception())
        return self._reading

    async def _read(self) -> None:
        await asyncio.sleep(max(0, self._next_read_s - time.monotonic()))
        began_s = time.monotonic()
        self._next_read_s = began_s + _BETWEEN_READS_S
        await self._catalog.refresh()
        self._known_until_s = began_s


class ExpiredToken(AwsError):
    status = 403


class Credentials(msgspec.Struct, frozen=True):
    access_key_id: str
    secret: str
    session_token: str
    expires_at_ms: int


class _Claims(msgspec.Struct, frozen=True, array_like=True):
    function: Address
    function_id: int
    access_key_id: str
    secret: str
    expires_at_ms: int


@dataclass(frozen=True)
class FunctionIdentity:
    function: Address
    secret: str = field(repr=False)
    revoked: asyncio.Future[None]
    issued_at_ms: int

    @property
    def name(self) -> str:
        return f"the function {self.function.name}"

    def caller(self, region: str, origin: Origin) -> Caller:
        caller = function_caller(self.function, region)
        return msgspec.structs.replace(caller, origin=origin, issued_at_ms=self.issued_at_ms)


class Sessions:
    """Temporary credentials for handler processes. Any node can check them, and none stores them.

    A token is its claims, the secret among them, encrypted and authenticated.
    """

    def __init__(self, master_key: MasterKey, freshness: Freshness, clock: Clock) -> None:
        self._master_key = master_key
        self._freshness = freshness
        self._clock = clock
        self._deletions: dict[tuple[Address, int], asyncio.Future[None]] = {}

    def follow_function(self, before: Entry[Any] | None, after: Entry[Any] | None) -> None:
        """To be told of every function and change, since credentials end with their function."""
        if before is not None and (after is None or after.id != before.id):
            self._deletions.pop((before.address, before.id)).set_result(None)
        if after is not None and (after.address, after.id) not in self._deletions:
            self._deletions[after.address, after.id] = asyncio.get_running_loop().create_future()

    def issue(self, function: Address, function_id: int) -> Credentials:
        access_key_id = "ASIA" + b32encode(os.urandom(10)).decode()
        secret = b64encode(os.urandom(30)).decode()
        expires_at_ms = self._clock.now_ms() + LIFETIME_MS
        claims = _Claims(function, function_id, access_key_id, secret, expires_at_ms)
        token = urlsafe_b64encode(self._master_key.wrap(msgspec.json.encode(claims), _CONTEXT))
        return Credentials(access_key_id, secret, token.decode(), expires_at_ms)

    async def find(self, access_key_id: str, session_token: str) -> FunctionIdentity | None:
        claims = self._claims(session_token)
        if claims is None or (claims.function, claims.function_id) not in self._deletions:
            # Another node may know of a function, or a root key, that this one does not.
            await self._freshness.current()
            claims = self._claims(session_token)
        else:
            await self._freshness.recent()
        if claims is None or claims.access_key_id != access_key_id:
            return None
        if claims.expires_at_ms <= self._clock.now_ms():
            raise ExpiredToken("The security token included in the request is expired")
        deleted = self._deletions.get((claims.function, claims.function_id))
        if deleted is None:
            return None
        issued_at_ms = claims.expires_at_ms - LIFETIME_MS
        return FunctionIdentity(claims.function, claims.secret, deleted, issued_at_ms)

    def _claims(self, session_token: str) -> _Claims | None:
        try:
            wrapped = urlsafe_b64decode(session_token)
            encoded = self._master_key.unwrap(wrapped, _CONTEXT)
        except (Unreadable, ValueError):
            return None
        # Whoever has a retired master key and an old backup can write any claims under it.
        if not self._master_key.could_be_made_since(wrapped, self._clock.now_ms() - LIFETIME_MS):
            return None
        return msgspec.json.decode(encoded, type=_Claims)
