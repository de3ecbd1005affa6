"""Short-lived credentials for functions' workers. Any node can check them, and none stores them."""

import asyncio
import os
from base64 import b32encode, b64encode, urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass, field
from typing import Any

import msgspec

from keepq.auth.keys_freshness import Freshness
from keepq.base.address import Address, Caller, Origin, function_caller
from keepq.base.clock import Clock
from keepq.base.errors import AwsError
from keepq.encryption.master_key import MasterKey, Unreadable
from keepq.store.catalog import Entry

LIFETIME_MS = 3_600_000
"""Twice the longest timeout that a function can have."""

_CONTEXT = "worker token"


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
    """A token is its claims, the secret among them, encrypted and authenticated."""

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
