"""The routes with which admins manage access keys and encryption keys."""

import time
from typing import Annotated

from keepq.auth.keys import AccessKeys, KeyMetadata
from keepq.base.address import parse_arn
from keepq.encryption.keyring import KeyEntry, Keyring, key_address
from keepq.http.messages import Response
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.sqs.documents import Queue
from keepq.wire import json_protocol
from keepq.wire.constraints import Rule
from keepq.wire.shapes import Shape

AccountId = Annotated[str | None, Rule(pattern="[0-9]{12}")]


class ListKeys(Shape):
    pass


class CreateAccessKey(Shape):
    account: AccountId = None
    admin: bool = False
    policy: str | None = None


class RevokeAccessKey(Shape):
    access_key_id: str


class AccessKey(Shape):
    access_key_id: str
    account: str
    admin: bool
    policy: str | None
    created_at: str | None
    secret_access_key: str | None = None


class AccessKeyList(Shape):
    access_keys: list[AccessKey]


class Revoked(Shape):
    access_key_id: str
    admin_keys_left: int


class NameEncryptionKey(Shape):
    key_id: str
    account: AccountId = None


class EncryptionKey(Shape):
    key_id: str
    account: str
    enabled: bool
    versions: int
    created_at: str | None
    rotated_at: str | None


class EncryptionKeyList(Shape):
    encryption_keys: list[EncryptionKey]


def access_key_routes(keys: AccessKeys) -> list[Route]:
    async def create(call: Call, request: CreateAccessKey) -> Response:
        key, secret = await keys.create(
            call.caller, account=request.account, admin=request.admin, policy=request.policy
        )
        body = json_protocol.encode(_access_key(key, secret))
        return Response(200, b"application/json", body, [(b"cache-control", b"no-store")])

    async def list_keys(call: Call, request: ListKeys) -> AccessKeyList:
        return AccessKeyList([_access_key(each) for each in await keys.list_keys(call.caller)])

    async def revoke(call: Call, request: RevokeAccessKey) -> Revoked:
        return Revoked(request.access_key_id, await keys.revoke(call.caller, request.access_key_id))

    return [
        Route("POST", "/_keepq/api/access-keys", create),
        Route("GET", "/_keepq/api/access-keys", list_keys),
        Route("DELETE", "/_keepq/api/access-keys/{AccessKeyId}", revoke),
    ]


def encryption_key_routes(keyring: Keyring, keys: AccessKeys) -> list[Route]:
    async def admitted(call: Call, request: NameEncryptionKey) -> tuple[str, str]:
        """A key that a queue names is there to be disabled, even before the first send."""
        keys.require_admin(call.caller)
        in_arn = parse_arn(request.key_id, "kms")
        account = request.account or (in_arn or call.caller).account
        address = key_address(account, request.key_id)
        await keyring.catalog.refresh()
        for queue in keyring.catalog.collection("queue", Queue):
            key_id = queue.value.settings.kms_key_id
            if key_id and key_address(queue.address.account, key_id) == address:
                await keyring.get_or_make(address)
                break
        return account, request.key_id

    async def list_keys(call: Call, request: ListKeys) -> EncryptionKeyList:
        keys.require_admin(call.caller)
        return EncryptionKeyList([_encryption_key(each) for each in await keyring.list_keys()])

    async def rotate(call: Call, request: NameEncryptionKey) -> EncryptionKey:
        return _encryption_key(await keyring.rotate(*await admitted(call, request)))

    async def disable(call: Call, request: NameEncryptionKey) -> EncryptionKey:
        return _encryption_key(
            await keyring.set_enabled(*await admitted(call, request), enabled=False)
        )

    async def enable(call: Call, request: NameEncryptionKey) -> EncryptionKey:
        return _encryption_key(
            await keyring.set_enabled(*await admitted(call, request), enabled=True)
        )

    return [
        Route("GET", "/_keepq/api/encryption-keys", list_keys),
        Route("POST", "/_keepq/api/encryption-keys/rotate", rotate),
        Route("POST", "/_keepq/api/encryption-keys/disable", disable),
        Route("POST", "/_keepq/api/encryption-keys/enable", enable),
    ]


def _access_key(key: KeyMetadata, secret: str | None = None) -> AccessKey:
    created_at = _timestamp(key.created_at_ms)
    return AccessKey(key.access_key_id, key.account, key.admin, key.policy, created_at, secret)


def _encryption_key(key: KeyEntry) -> EncryptionKey:
    return EncryptionKey(
        key_id=key.address.name,
        account=key.address.account,
        enabled=key.value.enabled,
        versions=len(key.value.versions),
        created_at=_timestamp(key.value.created_at_ms),
        rotated_at=_timestamp(key.value.rotated_at_ms),
    )


def _timestamp(ms: int | None) -> str | None:
    return None if ms is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ms // 1000))
