"""Who stands behind an access key id: a key, or a function or role with temporary credentials."""

import asyncio
import hashlib
import math
import os
import time
from base64 import b32encode, b64encode, urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import msgspec

from keepq.auth.roles import Roles, session_caller
from keepq.base.address import Address, Caller, Origin, RoleSession, partition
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


class _Assumption(msgspec.Struct, frozen=True, array_like=True):
    """What AssumeRole adds to the claims."""

    session: RoleSession | None
    """None if the credentials stand for the key itself."""
    issued_at_ms: int
    key_id: str | None
    key_digest: bytes
    """The admin variables can give an id a new secret, which ends its sessions."""


class _Claims(msgspec.Struct, frozen=True, array_like=True):
    function: Address | None
    """The one whose handler has them, or assumed the role."""
    function_id: int
    access_key_id: str
    secret: str
    expires_at_ms: int
    function_role_arn: str = ""
    assumption: _Assumption | None = None


@dataclass(frozen=True)
class SessionIdentity:
    claims: _Claims = field(repr=False)
    roles: Roles
    key: KeyIdentity | None = None
    revoked: asyncio.Future[None] | None = None

    @property
    def secret(self) -> str:
        return self.claims.secret

    @property
    def name(self) -> str:
        function = self.claims.function
        return f"the function {function.name}" if function else "an assumed role"

    def caller(self, region: str, origin: Origin) -> Caller:
        claims, assumption = self.claims, self.claims.assumption
        if assumption is None:
            assert claims.function is not None
            caller = self.roles.function_caller(claims.function, claims.function_role_arn, region)
        elif session := assumption.session:
            is_admin = session.by_admin and self.roles.is_unrestricted(session)
            caller = msgspec.structs.replace(
                session_caller(session, region, origin), admin=is_admin
            )
        else:
            assert self.key is not None
            caller = self.key.caller(region, origin)
        issued_at_ms = assumption.issued_at_ms if assumption else claims.expires_at_ms - LIFETIME_MS
        return msgspec.structs.replace(caller, origin=origin, issued_at_ms=issued_at_ms)


class Sessions:
    """Temporary credentials, of handlers and from AssumeRole. Any node can check them.

    None is stored: a token is its claims, the secret among them, encrypted and authenticated.
    """

    def __init__(
        self,
        master_key: MasterKey,
        freshness: Freshness,
        clock: Clock,
        roles: Roles,
        find_key: Callable[[str], KeyIdentity | None],
    ) -> None:
        self._master_key = master_key
        self._freshness = freshness
        self._clock = clock
        self._roles = roles
        self._find_key = find_key
        self._deletions: dict[tuple[Address, int], asyncio.Future[None]] = {}

    def follow_function(self, before: Entry[Any] | None, after: Entry[Any] | None) -> None:
        """To be told of every function and change, since credentials end with their function."""
        if before is not None and (after is None or after.id != before.id):
            self._deletions.pop((before.address, before.id)).set_result(None)
        if after is not None and (after.address, after.id) not in self._deletions:
            self._deletions[after.address, after.id] = asyncio.get_running_loop().create_future()

    def issue(self, function: Address, function_id: int, role_arn: str) -> Credentials:
        expires_at_ms = self._clock.now_ms() + LIFETIME_MS
        return self._issue(_Claims(function, function_id, "", "", expires_at_ms, role_arn))

    def issue_assumed(
        self, session: RoleSession | None, lifetime_ms: int, key_id: str, token: str | None
    ) -> Credentials:
        """They end with the key or function behind the caller's `key_id` and `token`.

        Without a `session` they stand for that key.
        """
        now_ms, key = self._clock.now_ms(), None if token else self._find_key(key_id)
        assumption = _Assumption(session, now_ms, key.access_key_id if key else None, _digest(key))
        claims = _Claims(None, 0, "", "", now_ms + lifetime_ms)
        if token and (own := self._claims(token)):
            # A key's stand-in must not be able to renew itself for ever.
            ends_at_ms = claims.expires_at_ms if session else own.expires_at_ms
            claims = msgspec.structs.replace(own, expires_at_ms=ends_at_ms)
            if own.assumption is not None:
                assumption = msgspec.structs.replace(
                    own.assumption, session=session, issued_at_ms=now_ms
                )
        return self._issue(msgspec.structs.replace(claims, assumption=assumption))

    async def find(self, access_key_id: str, session_token: str) -> SessionIdentity | None:
        claims = self._claims(session_token)
        if claims is None or self._identity(claims) is None:
            # Another node may know of a function, a key or a root key that this one does not.
            await self._freshness.current()
            claims = self._claims(session_token)
        else:
            await self._freshness.recent()
        if claims is None or claims.access_key_id != access_key_id:
            return None
        self._check_expiry(claims)
        return self._identity(claims)

    def role_without_keys(self, session_token: str, region: str, *, binds: bool) -> Caller | None:
        """The caller that a token stands for, if it acts as a role. No signature vouches for it."""
        claims = self._claims(session_token) if self._roles.are_in_use() else None
        if claims is None or (claims.assumption and claims.assumption.session is None):
            return None
        caller = SessionIdentity(claims, self._roles).caller(region, Origin())
        if caller.role is None:
            return None
        if not binds:
            return msgspec.structs.replace(caller, kind="unchecked")
        self._check_expiry(claims)
        return caller

    def _issue(self, claims: _Claims) -> Credentials:
        access_key_id = "ASIA" + b32encode(os.urandom(10)).decode()
        secret = b64encode(os.urandom(30)).decode()
        claims = msgspec.structs.replace(claims, access_key_id=access_key_id, secret=secret)
        token = urlsafe_b64encode(self._master_key.wrap(msgspec.json.encode(claims), _CONTEXT))
        return Credentials(access_key_id, secret, token.decode(), claims.expires_at_ms)

    def _identity(self, claims: _Claims) -> SessionIdentity | None:
        """None unless what began the session is still there. Without keys, anyone could have."""
        if claims.function is not None:
            deleted = self._deletions.get((claims.function, claims.function_id))
            return None if deleted is None else SessionIdentity(claims, self._roles, None, deleted)
        assumption = claims.assumption
        key = self._find_key(assumption.key_id) if assumption and assumption.key_id else None
        if key is None or assumption is None or _digest(key) != assumption.key_digest:
            return None
        return SessionIdentity(claims, self._roles, key, key.revoked)

    def _check_expiry(self, claims: _Claims) -> None:
        if claims.expires_at_ms <= self._clock.now_ms():
            raise ExpiredToken("The security token included in the request is expired")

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


def _digest(key: KeyIdentity | None) -> bytes:
    return hashlib.sha256(key.secret.encode()).digest() if key else b""
