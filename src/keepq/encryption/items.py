"""The store's items as services use them: encrypted, and bound to their partition and key."""

from collections.abc import AsyncIterator, Sequence

from msgspec import Struct

from keepq.base.tasks import yield_to_requests
from keepq.encryption.vault import Vault
from keepq.store.items import KeyRange, PutItem, StoredItem
from keepq.store.protocol import Store

_PAGE_ITEMS = 200
_PAGE_BYTES = 1024 * 1024


class Item(Struct, frozen=True):
    key: bytes
    version: int
    size_bytes: int
    """What it counts for in its partition."""
    data: bytes


class Items:
    """Reading a value that was changed or moved in the database raises `Unreadable`."""

    def __init__(self, store: Store, vault: Vault) -> None:
        self._store = store
        self._vault = vault

    def put(
        self,
        partition: str,
        key: bytes,
        data: bytes = b"",
        *,
        expected_version: int | None = None,
        keep_ms: int | None = None,
        expendable: bool = False,
    ) -> PutItem:
        """A change for `Store.write`. Make it anew after a `Conflict`."""
        value = self._vault.encrypt(self._vault.managed_key_id, _place(partition, key), data)
        return PutItem(partition, key, value, expected_version, keep_ms, expendable)

    async def get(self, partition: str, key: bytes) -> Item | None:
        return (await self.get_many(partition, [key])).get(key)

    async def get_many(self, partition: str, keys: Sequence[bytes]) -> dict[bytes, Item]:
        found = await self._store.get_items(partition, keys)
        return {each.key: await self.decrypt(partition, each) for each in found}

    async def scan(
        self, keys: KeyRange, *, limit: int | None = None, values: bool = True
    ) -> AsyncIterator[Item]:
        """It reads a page at a time, and holds nothing in between. So it is not a snapshot."""
        while limit != 0:
            page = await self._store.read_items(
                keys,
                limit=min(limit or _PAGE_ITEMS, _PAGE_ITEMS),
                max_bytes=_PAGE_BYTES,
                values=values,
            )
            for each in page.items:
                yield await self.decrypt(keys.partition, each)
            if page.rest is None:
                return
            keys, limit = page.rest, limit and limit - len(page.items)
            await yield_to_requests()

    async def decrypt(self, partition: str, item: StoredItem) -> Item:
        data = b""
        if item.value is not None:
            data = await self._vault.decrypt(_place(partition, item.key), item.value)
        return Item(item.key, item.version, item.size_bytes, data)


def _place(partition: str, key: bytes) -> str:
    return f"{partition} {key.hex()}"  # No message id has a space.
