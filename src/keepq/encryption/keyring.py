"""Each account's named encryption keys, which stand in for those of AWS KMS."""

import os

from msgspec import Struct

from keepq.base.address import Address, parse_arn
from keepq.base.clock import Clock
from keepq.base.errors import ResourceNotFoundException
from keepq.encryption.master_key import KEY_BYTES, MasterKey, Unreadable
from keepq.store.catalog import Catalog, Entry, retried


class EncryptionKey(Struct, frozen=True, kw_only=True):
    """The catalog's document. A key is never removed, since some message may need it."""

    versions: tuple[bytes, ...]
    """Wrapped, and oldest first. The last encrypts, and all decrypt."""
    enabled: bool = True
    created_at_ms: int
    rotated_at_ms: int | None = None
    region: str = ""
    """Where CreateKey made it. This and the rest are only for KMS's API to give back."""
    description: str = ""
    policy: str | None = None
    rotation_days: int | None = None
    deletion_at_ms: int | None = None
    tags: dict[str, str] = {}


class Alias(Struct, frozen=True):
    key_id: str


KeyEntry = Entry[EncryptionKey]


def key_address(account: str, key_id: str) -> Address:
    """An ARN counts for the id or alias at its end, so it never reaches another account's key."""
    arn = parse_arn(key_id, "kms")
    return Address(account, "", key_id if arn is None else arn.name.removeprefix("key/"))


def new_version(master_key: MasterKey, address: Address) -> bytes:
    return master_key.wrap(os.urandom(KEY_BYTES), _context(address))


class Keyring:
    """It checks no rights. A `key_id` is an id, an alias or an ARN."""

    def __init__(self, catalog: Catalog, master_key: MasterKey, clock: Clock) -> None:
        self.catalog = catalog
        self.keys = catalog.collection("encryption-key", EncryptionKey)
        self.aliases = catalog.collection("kms-alias", Alias)
        self._master_key = master_key
        self._clock = clock
        self.by_id: dict[int, KeyEntry] = {}
        self.accounts_with_disabled_keys: set[str] = set()
        self.keys.watch(self._index)

    def named(self, address: Address) -> KeyEntry | None:
        alias = self.aliases.get(address)
        return self.keys.get(address._replace(name=alias.value.key_id) if alias else address)

    async def list_keys(self, account: str | None = None) -> list[KeyEntry]:
        await self.catalog.refresh()
        found = (key for key in self.keys if account in (None, key.address.account))
        return sorted(found, key=lambda key: key.address)

    @retried
    async def get_or_make(self, address: Address) -> KeyEntry:
        await self.catalog.refresh()  # Another node may just have made the name an alias.
        while (key := self.named(address)) is None:
            made = EncryptionKey(
                versions=(new_version(self._master_key, address),),
                created_at_ms=self._clock.now_ms(),
            )
            await self.catalog.write(self.keys.put(address, made))
        return key

    @retried
    async def rotate(self, account: str, key_id: str) -> KeyEntry:
        key = await self._find(account, key_id)
        versions = (*key.value.versions, new_version(self._master_key, key.address))
        now_ms = self._clock.now_ms()
        await self.catalog.write(key.replaced(versions=versions, rotated_at_ms=now_ms))
        return self.by_id[key.id]

    @retried
    async def set_enabled(self, account: str, key_id: str, *, enabled: bool) -> KeyEntry:
        key = await self._find(account, key_id)
        await self.catalog.write(key.replaced(enabled=enabled, deletion_at_ms=None))
        return self.by_id[key.id]

    def secret(self, key: KeyEntry, version: int) -> bytes:
        if version >= len(key.value.versions):
            raise Unreadable
        return self._master_key.unwrap(key.value.versions[version], _context(key.address))

    async def _find(self, account: str, key_id: str) -> KeyEntry:
        await self.catalog.refresh()
        address = key_address(account, key_id)
        key = self.named(address)
        if key is None:
            raise ResourceNotFoundException(
                f"The account {account} has no encryption key {address.name}."
            )
        return key

    def _index(self, before: KeyEntry | None, after: KeyEntry | None) -> None:
        if before is not None:
            del self.by_id[before.id]
        if after is not None:
            self.by_id[after.id] = after
        if any(each is not None and not each.value.enabled for each in (before, after)):
            self.accounts_with_disabled_keys = {
                key.address.account for key in self.keys if not key.value.enabled
            }


def _context(address: Address) -> str:
    return f"encryption key {address.account} {address.name}"
