"""Encrypts payloads with AES-256-GCM, bound to their MessageId.

A payload's key id is the id of a catalog document: the root keys' for SSE-SQS, or a named key's
for SSE-KMS. Its bytes are:

    key version (4) | salt (16) | nonce (12) | ciphertext | tag (16)

The data key is derived from that version of the stored key and the salt. So a node replaces its
data key by drawing a salt: nothing is written, and no count is shared or has to survive a restart.
"""

import asyncio
import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from keepq.base.clock import Clock
from keepq.base.errors import KmsDisabled
from keepq.encryption.keyring import KeyEntry, Keyring, key_address
from keepq.encryption.master_key import (
    SALT_BYTES,
    VERSION_BYTES,
    MasterKey,
    Unreadable,
    derived_cipher,
)
from keepq.store.records import DamagedDocument, Payload

DATA_KEY_USES_MAX = 2**20
"""With random nonces, GCM allows 2**32."""

_HEADER_BYTES = VERSION_BYTES + SALT_BYTES
_NONCE_BYTES = 12
_CIPHERTEXT_AT = _HEADER_BYTES + _NONCE_BYTES
_TAG_BYTES = 16
_CIPHERS_KEPT = 1_024
_LOCKED_CHECK_MS = 1_000


class _DataKey(Struct):
    version: int
    header: bytes
    cipher: AESGCM
    made_at_ms: float
    uses: int = 0


class Vault:
    """Its coroutines suspend only for a key that is new, unknown or disabled."""

    def __init__(self, master_key: MasterKey, keyring: Keyring, clock: Clock) -> None:
        self._master_key = master_key
        self._keyring = keyring
        self._clock = clock
        self._data_keys: dict[int, _DataKey] = {}
        self._ciphers: dict[tuple[int, bytes], AESGCM] = {}
        self._waiting: set[asyncio.Future[bool]] = set()
        keyring.keys.watch(self._key_changed)
        keyring.catalog.watch_rewinds(self._forget_data_keys)

    @property
    def managed_key_id(self) -> int:
        return self._master_key.document_id

    async def named_key_id(self, account: str, kms_key_id: str, reuse_s: int) -> int:
        """Makes the key on first use, and retires a data key that is past its reuse period."""
        address = key_address(account, kms_key_id)
        key = self._keyring.named(address) or await self._keyring.get_or_make(address)
        await self.check_enabled(key.id)
        data_key = self._data_keys.get(key.id)
        if data_key and self._clock.steady_ms() >= data_key.made_at_ms + reuse_s * 1000:
            del self._data_keys[key.id]
        return key.id

    def encrypt(self, key_id: int, message_id: str, data: bytes) -> Payload:
        """A disabled key works too, for the note on a message that was received before."""
        return Payload(key_id, self.encrypt_each(key_id, [(message_id, data)])[0])

    def encrypt_each(self, key_id: int, plain: Sequence[tuple[str, bytes]]) -> list[bytes]:
        """The bytes of a payload for each message id and its data."""
        data_key = self._data_keys.get(key_id)
        if (
            data_key is None
            or data_key.uses + len(plain) > DATA_KEY_USES_MAX
            or data_key.version != self._newest_version(key_id)
        ):
            data_key = self._data_keys[key_id] = self._new_data_key(key_id)
        data_key.uses += len(plain)
        # None is kept for a later call: a fork, or a machine's snapshot, would use it twice.
        nonces = os.urandom(len(plain) * _NONCE_BYTES)
        header, encrypt, encrypted = data_key.header, data_key.cipher.encrypt, []
        for message_id, data in plain:
            nonce, nonces = nonces[:_NONCE_BYTES], nonces[_NONCE_BYTES:]
            encrypted.append(header + nonce + encrypt(nonce, data, message_id.encode()))
        return encrypted

    async def decrypt(self, message_id: str, payload: Payload) -> bytes:
        """Raises `KmsDisabled` or `Unreadable`."""
        key_id, data = payload.key_id, payload.data
        if len(data) < _CIPHERTEXT_AT + _TAG_BYTES:
            raise Unreadable
        header, nonce = data[:_HEADER_BYTES], data[_HEADER_BYTES:_CIPHERTEXT_AT]
        cipher = self._ciphers.get((key_id, header)) or await self._learn(key_id, header)
        if self._keyring.accounts_with_disabled_keys:
            await self.check_enabled(key_id)
        try:
            return cipher.decrypt(nonce, data[_CIPHERTEXT_AT:], message_id.encode())
        except InvalidTag:
            raise Unreadable from None

    def has_disabled_keys(self, account: str) -> bool:
        return account in self._keyring.accounts_with_disabled_keys

    def is_disabled(self, key_id: int) -> bool:
        key = self._keyring.by_id.get(key_id)
        return key is not None and not key.value.enabled

    async def check_enabled(self, key_id: int) -> None:
        if self.is_disabled(key_id):
            await self._keyring.catalog.refresh()  # Another node may just have enabled it.
            if self.is_disabled(key_id):
                raise KmsDisabled(self._keyring.by_id[key_id].address.name)

    async def check_name_enabled(self, account: str, kms_key_id: str) -> None:
        if key := self._keyring.named(key_address(account, kms_key_id)):
            await self.check_enabled(key.id)

    async def wait_for_keys(self, abandoned: asyncio.Future[None] | None = None) -> None:
        """Until a key changes, or for a moment, since what was locked may also go away."""
        changed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.add(changed)
        try:
            await self._clock.answer(changed, _LOCKED_CHECK_MS, abandoned)
        finally:
            self._waiting.discard(changed)

    def _new_data_key(self, key_id: int) -> _DataKey:
        version = self._newest_version(key_id)
        header = version.to_bytes(VERSION_BYTES) + os.urandom(SALT_BYTES)
        try:
            cipher = self._cipher(key_id, header)
        except Unreadable:
            raise DamagedDocument(self._keyring.by_id[key_id].key) from None
        return _DataKey(version, header, cipher, self._clock.steady_ms())

    def _newest_version(self, key_id: int) -> int:
        if key_id == self._master_key.document_id:
            return self._master_key.newest_version
        return len(self._keyring.by_id[key_id].value.versions) - 1

    async def _learn(self, key_id: int, header: bytes) -> AESGCM:
        try:
            return self._cipher(key_id, header)
        except Unreadable:
            await self._keyring.catalog.refresh()  # Another node may just have made the key.
            return self._cipher(key_id, header)

    def _cipher(self, key_id: int, header: bytes) -> AESGCM:
        version = int.from_bytes(header[:VERSION_BYTES])
        if key_id == self.managed_key_id:
            secret = self._master_key.root(version)
        elif key := self._keyring.by_id.get(key_id):
            secret = self._keyring.secret(key, version)
        else:
            raise Unreadable
        if len(self._ciphers) >= _CIPHERS_KEPT:
            self._ciphers.clear()
        cipher = self._ciphers[key_id, header] = derived_cipher(secret, b"data" + header)
        return cipher

    def _forget_data_keys(self) -> None:
        """A key's version that was lost and made again has the same number, and another secret."""
        self._data_keys.clear()
        self._ciphers.clear()

    def _key_changed(self, before: KeyEntry | None, after: KeyEntry | None) -> None:
        if before is not None:
            self._data_keys.pop(before.id, None)
            self._ciphers.clear()
        for changed in self._waiting:
            if not changed.done():
                changed.set_result(True)
