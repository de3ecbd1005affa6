"""Access keys, and whether the server asks for them. Field names are a storage format."""

import asyncio
import logging
import os
from base64 import b32encode, b64encode
from typing import NamedTuple

from msgspec import Struct

from keepq.auth.credentials import Freshness, Identity, KeyIdentity, Sessions
from keepq.auth.policies import parse_identity_policy
from keepq.auth.roles import Roles
from keepq.auth.wrong_secrets import Guesses
from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.base.errors import (
    AccessDenied,
    InvalidParameterValue,
    ResourceNotFoundException,
    StartupError,
)
from keepq.encryption.master_key import MasterKey
from keepq.store.catalog import Catalog, Entry, retried
from keepq.store.records import Put

_MODE = Address("", "", "keys")

logger = logging.getLogger(__name__)


class StoredKey(Struct, frozen=True, kw_only=True):
    account: str
    admin: bool
    policy: str | None
    wrapped_secret: bytes
    created_at_ms: int


class KeysMode(Struct, frozen=True):
    """Written with a store's first key, and never removed."""

    since_ms: int


class KeyMetadata(NamedTuple):
    access_key_id: str
    account: str
    admin: bool
    policy: str | None
    created_at_ms: int | None
    """None for the key in the admin variables."""


class AccessKeys:
    """`admin` is the id and secret in the admin variables. That key is `account`'s."""

    def __init__(
        self,
        catalog: Catalog,
        master_key: MasterKey,
        clock: Clock,
        admin: tuple[str, str] | None,
        *,
        account: str,
        no_auth: bool = False,
        roles_enforced_without_keys: bool = False,
    ) -> None:
        self.catalog = catalog
        self._master_key = master_key
        self._clock = clock
        self._no_auth = no_auth
        self._from_variables = admin and KeyIdentity(
            access_key_id=admin[0], secret=admin[1], account=account, admin=True
        )
        self.guesses = Guesses(clock)
        self._freshness = Freshness(catalog)
        self._roles_enforced_without_keys = roles_enforced_without_keys
        self.roles = Roles(catalog)
        self.sessions = Sessions(master_key, self._freshness, clock, self.roles, self._any_key)
        self._mode = catalog.collection("access-mode", KeysMode)
        self._stored = catalog.collection("access-key", StoredKey)
        self._unwrapped: dict[str, KeyIdentity] = {}
        self._stored.watch(self._forget)
        self.required = admin is not None
        """It can become true while the server runs, and never becomes false again."""
        self._mode.watch(self._follow_mode)

    @property
    def enforces_roles(self) -> bool:
        return self.required or self._roles_enforced_without_keys

    @retried
    async def start(self) -> None:
        """Raises `StartupError`."""
        await self.catalog.refresh()
        if self._no_auth and self.required:
            raise StartupError(
                "--no-auth is refused, since this store has had access keys. Start without it."
            )
        if self._from_variables and (changes := self._entering_keys_mode()):
            await self.catalog.write(*changes)
        if self.required and not any(key.admin for key in self._all()):
            logger.warning(
                "This store needs access keys, and has no admin's. To manage it, start with"
                " KEEPQ_ADMIN_ACCESS_KEY_ID and KEEPQ_ADMIN_SECRET_ACCESS_KEY"
            )

    def find_at_once(self, access_key_id: str) -> Identity | None:
        """None if it takes a look at the store to tell."""
        if self._from_variables and access_key_id == self._from_variables.access_key_id:
            return self._from_variables
        return self._unwrapped.get(access_key_id) if self._freshness.is_recent() else None

    async def find(self, access_key_id: str, session_token: str | None) -> Identity | None:
        """Raises `ExpiredToken`, or `ServiceUnavailable` if a revocation might have been missed."""
        if session_token:
            return await self.sessions.find(access_key_id, session_token)
        if identity := self.find_at_once(access_key_id):
            return identity
        if self._identity(access_key_id) is None:
            await self._freshness.current()
        else:
            await self._freshness.recent()
        return self._identity(access_key_id)

    def could_be_guessed(self, identity: Identity) -> bool:
        """keepq makes all secrets but the one in the admin variables."""
        return identity is self._from_variables

    def is_revoked(self, caller: Caller) -> bool:
        """For work that goes on after the request that began it."""
        key_id = caller.access_key_id
        if key_id is None:
            return False
        if self._from_variables and key_id == self._from_variables.access_key_id:
            return False
        return key_id not in self._unwrapped and self._stored.get(_address(key_id)) is None

    def has_account(self, account: str) -> bool:
        return any(each.account == account for each in self._all())

    def require_admin(self, caller: Caller) -> None:
        if self.required and not caller.admin:
            raise AccessDenied(
                f"User: {caller.shown_arn} is not an admin. Only admins manage keys."
            )

    @retried
    async def create(
        self, caller: Caller, *, account: str | None, admin: bool, policy: str | None
    ) -> tuple[KeyMetadata, str]:
        """The new key and its secret."""
        await self._admit(caller)
        if self._no_auth:
            raise AccessDenied("A server that runs with --no-auth cannot have access keys.")
        if not self.required and not admin:
            raise InvalidParameterValue(
                "The first key must be an admin's, or nobody could make another. Add --admin."
            )
        if policy is not None:
            parse_identity_policy(policy)
        access_key_id = "AKIA" + b32encode(os.urandom(10)).decode()
        secret = b64encode(os.urandom(30))
        key = StoredKey(
            account=account or caller.account,
            admin=admin,
            policy=policy,
            wrapped_secret=self._master_key.wrap(secret, _context(access_key_id)),
            created_at_ms=self._clock.now_ms(),
        )
        stored = self._stored.put(_address(access_key_id), key)
        await self.catalog.write(stored, *self._entering_keys_mode())
        logger.info("%s created the access key %s in %s", caller.arn, access_key_id, key.account)
        return _metadata(access_key_id, key), secret.decode()

    async def list_keys(self, caller: Caller) -> list[KeyMetadata]:
        await self._admit(caller)
        return self._all()

    @retried
    async def revoke(self, caller: Caller, access_key_id: str) -> int:
        """Returns how many admin keys are left."""
        await self._admit(caller)
        if self._from_variables and access_key_id == self._from_variables.access_key_id:
            raise InvalidParameterValue(
                "That key is the one in KEEPQ_ADMIN_ACCESS_KEY_ID. To end it, restart every node"
                " with other admin variables, or without them."
            )
        entry = self._stored.get(_address(access_key_id))
        if entry is None:
            raise ResourceNotFoundException(f"There is no access key {access_key_id}.")
        await self.catalog.write(entry.removed())
        logger.info("%s revoked the access key %s", caller.arn, access_key_id)
        return sum(key.admin for key in self._all())

    async def _admit(self, caller: Caller) -> None:
        """The second check stops whoever got in just before the first key was made."""
        self.require_admin(caller)
        await self.catalog.refresh()
        self.require_admin(caller)

    def _entering_keys_mode(self) -> list[Put]:
        if self._mode.get(_MODE) is not None:
            return []
        return [self._mode.put(_MODE, KeysMode(self._clock.now_ms()))]

    def _all(self) -> list[KeyMetadata]:
        oldest_first = sorted(self._stored, key=lambda entry: entry.id)
        found = [_metadata(entry.address.name, entry.value) for entry in oldest_first]
        if key := self._from_variables:
            found.insert(0, KeyMetadata(key.access_key_id, key.account, True, None, None))
        return found

    def _any_key(self, access_key_id: str) -> KeyIdentity | None:
        if self._from_variables and access_key_id == self._from_variables.access_key_id:
            return self._from_variables
        return self._identity(access_key_id)

    def _identity(self, access_key_id: str) -> KeyIdentity | None:
        identity = self._unwrapped.get(access_key_id)
        if identity is None and (entry := self._stored.get(_address(access_key_id))):
            key = entry.value
            secret = self._master_key.unwrap(key.wrapped_secret, _context(access_key_id))
            identity = self._unwrapped[access_key_id] = KeyIdentity(
                access_key_id=access_key_id,
                secret=secret.decode(),
                account=key.account,
                admin=key.admin,
                policy=key.policy,
                revoked=asyncio.get_running_loop().create_future(),
            )
        return identity

    def _follow_mode(self, before: Entry[KeysMode] | None, after: Entry[KeysMode] | None) -> None:
        self.required |= after is not None

    def _forget(self, before: Entry[StoredKey] | None, _: Entry[StoredKey] | None) -> None:
        identity = self._unwrapped.pop(before.address.name, None) if before else None
        if identity is not None and identity.revoked is not None:
            identity.revoked.set_result(None)


def _address(access_key_id: str) -> Address:
    """A request names no account, so the id alone must find the key."""
    return Address("", "", access_key_id)


def _context(access_key_id: str) -> str:
    return f"access key {access_key_id}"


def _metadata(access_key_id: str, key: StoredKey) -> KeyMetadata:
    return KeyMetadata(access_key_id, key.account, key.admin, key.policy, key.created_at_ms)
