"""The actions on keys and aliases. As with `keepq encryption-key`, only admins change them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from uuid import uuid4

from msgspec.structs import replace

from keepq.auth.conditions import ConditionContext
from keepq.base.address import Address, Caller, parse_arn
from keepq.base.text import excerpt
from keepq.encryption.keyring import Alias, EncryptionKey, KeyEntry, key_address, new_version
from keepq.http.rpc import JsonProtocol
from keepq.http.service import Call, Service, actions
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.services.kms import rules, shapes
from keepq.store.catalog import Entry, retried
from keepq.wire.constraints import Rule
from keepq.wire.paging import page

T = TypeVar("T")

_SYMMETRIC, _USAGE, _ORIGIN = "SYMMETRIC_DEFAULT", "ENCRYPT_DECRYPT", "AWS_KMS"

KEY = Kind(
    name="encryption-key",
    document=EncryptionKey,
    action_prefix="kms",
    arn=lambda address: rules.key_arn(address, address.region),
    not_found=lambda address: rules.NotFoundException(
        f"Key '{excerpt(rules.key_arn(address, address.region))}' does not exist"
    ),
    tags=rules.TAG_RULES,
)


class Kms(Resources[EncryptionKey]):
    """An address has the caller's region, though a key serves its account in all of them."""

    def __init__(self, core: Core) -> None:
        super().__init__(core, KEY)
        self._core = core
        self._aliases = core.keyring.aliases

    def get(self, address: Address) -> KeyEntry | None:
        return self._core.keyring.named(address._replace(region=""))

    def arn_of(self, address: Address, entry: KeyEntry | None) -> str:
        if entry is None:
            return self.kind.arn(address)
        return rules.key_arn(entry.address, entry.value.region or address.region)

    def refusal(
        self, caller: Caller, address: Address, action: str, context: ConditionContext | None = None
    ) -> str | None:
        is_change = not action.startswith(("Describe", "Get", "List"))
        if is_change and self.authorizer.binds(caller) and not caller.stems_from_admin:
            return (
                f"User: {caller.shown_arn} is not authorized to perform: kms:{action}"
                " because only admins change encryption keys"
            )
        return super().refusal(caller, address, action, context)

    @retried
    async def create(self, call: Call, request: shapes.CreateKey) -> shapes.KeyResult:
        caller, tags = call.caller, {tag.tag_key: tag.tag_value for tag in request.tags}
        self.check_create(caller, caller.address("*"), "CreateKey", tags)
        asked = {request.key_spec, request.customer_master_key_spec}
        asked |= {request.key_usage, request.origin}
        if asked - {None, _SYMMETRIC, _USAGE, _ORIGIN} or request.multi_region:
            raise rules.UnsupportedOperationException(
                "keepq has only what encrypts a queue: a symmetric key of its own, in one region."
            )
        address = Address(caller.account, "", str(uuid4()))
        key = EncryptionKey(
            versions=(new_version(self._core.master_key, address),),
            created_at_ms=self._core.clock.now_ms(),
            region=caller.region,
            description=request.description,
            policy=request.policy,
            tags=tags,
        )
        rules.check_key(key)
        await self.catalog.write(self.collection.put(address, key))
        return _described(caller, address, key)

    async def describe(self, call: Call, request: shapes.DescribeKey) -> shapes.KeyResult:
        key = await self._find(call, request)
        return _described(call.caller, key.address, key.value)

    async def list_keys(self, call: Call, request: shapes.ListKeys) -> shapes.KeysPage:
        found = await self.find_all(call.caller, "ListKeys")
        keys = (
            shapes.ListedKey(key.address.name, self.arn_of(call.caller.address(""), key))
            for key in found
            if key.value.region == call.caller.region
        )
        return shapes.KeysPage(*_page(keys, lambda key: key.key_id, request))

    async def enable(self, call: Call, request: shapes.EnableKey) -> None:
        await self._change(call, request, {"enabled": True})

    async def disable(self, call: Call, request: shapes.DisableKey) -> None:
        await self._change(call, request, {"enabled": False})

    async def set_description(self, call: Call, request: shapes.UpdateKeyDescription) -> None:
        await self._change(call, request, {"description": request.description})

    async def schedule_deletion(
        self, call: Call, request: shapes.ScheduleKeyDeletion
    ) -> shapes.ScheduledDeletion:
        """The key is disabled, and never erased."""
        days = request.pending_window_in_days
        rules.check("pendingWindowInDays", days, Rule(least=7, most=30))
        at_ms = self._core.clock.now_ms() + days * 86_400_000
        arn = await self._change(call, request, {"enabled": False, "deletion_at_ms": at_ms})
        return shapes.ScheduledDeletion(
            arn, days, deletion_date=at_ms / 1000, key_state="PendingDeletion"
        )

    async def cancel_deletion(self, call: Call, request: shapes.CancelKeyDeletion) -> shapes.OnKey:
        return shapes.OnKey(await self._change(call, request, {"deletion_at_ms": None}))

    async def get_policy(self, call: Call, request: shapes.GetKeyPolicy) -> shapes.KeyPolicy:
        key = await self._find(call, request)
        default = rules.default_policy(key.address.account, call.caller.region)
        return shapes.KeyPolicy(key.value.policy or default, "default")

    async def put_policy(self, call: Call, request: shapes.PutKeyPolicy) -> None:
        await self._change(call, request, {"policy": request.policy})

    async def enable_rotation(self, call: Call, request: shapes.EnableKeyRotation) -> None:
        days = request.rotation_period_in_days or rules.ROTATION_DAYS
        rules.check("rotationPeriodInDays", days, Rule(least=90, most=2560))
        await self._change(call, request, {"rotation_days": days})

    async def disable_rotation(self, call: Call, request: shapes.DisableKeyRotation) -> None:
        await self._change(call, request, {"rotation_days": None})

    async def get_rotation(
        self, call: Call, request: shapes.GetKeyRotationStatus
    ) -> shapes.RotationStatus:
        days = (await self._find(call, request)).value.rotation_days
        return shapes.RotationStatus(request.key_id, days is not None, days)

    async def add_tags(self, call: Call, request: shapes.TagResource) -> None:
        tags = {tag.tag_key: tag.tag_value for tag in request.tags}
        await self.tag(call.caller, _address(call.caller, request.key_id), tags)

    async def remove_tags(self, call: Call, request: shapes.UntagResource) -> None:
        await self.untag(call.caller, _address(call.caller, request.key_id), request.tag_keys)

    async def list_tags(self, call: Call, request: shapes.ListResourceTags) -> shapes.TagsPage:
        tags = (await self._find(call, request)).value.tags
        return shapes.TagsPage([shapes.Tag(*each) for each in tags.items()], False)

    @retried
    async def create_alias(self, call: Call, request: shapes.CreateAlias) -> None:
        alias, address = await self._alias_to(call, request), _alias_address(call, request)
        namesake = self.collection.get(address)
        rules.check_alias(address.name, namesake.value if namesake else None)
        if self._aliases.get(address):
            raise rules.AlreadyExistsException(f"An alias with the name {address.name} exists.")
        await self.catalog.write(self._aliases.put(address, alias))

    @retried
    async def update_alias(self, call: Call, request: shapes.UpdateAlias) -> None:
        alias = await self._alias_to(call, request)
        await self.catalog.write(self._aliases.put(self._find_alias(call, request).address, alias))

    @retried
    async def delete_alias(self, call: Call, request: shapes.DeleteAlias) -> None:
        await self.catalog.refresh()
        await self.catalog.write(self._find_alias(call, request).removed())

    async def list_aliases(self, call: Call, request: shapes.ListAliases) -> shapes.AliasesPage:
        caller = call.caller
        self.check_account(caller, "ListAliases")
        await self.catalog.refresh()
        key_id = request.key_id and key_address(caller.account, request.key_id).name
        aliases = (
            shapes.ListedAlias(name, each.value.key_id, caller.address(name).arn("kms"))
            for each in self._aliases
            if each.address.account == caller.account and key_id in (None, each.value.key_id)
            for name in [each.address.name]
        )
        return shapes.AliasesPage(*_page(aliases, lambda each: each.alias_name, request))

    async def _find(self, call: Call, request: shapes.OnKey) -> KeyEntry:
        address = _address(call.caller, request.key_id)
        return await self.find(call.caller, address, type(request).__name__)

    @retried
    async def _change(self, call: Call, request: shapes.OnKey, fields: dict[str, Any]) -> str:
        """Gives the key's ARN."""
        key = await self._find(call, request)
        arn = self.arn_of(call.caller.address(""), key)
        is_pending = key.value.deletion_at_ms is not None
        if is_pending != isinstance(request, shapes.CancelKeyDeletion):
            state = "pending" if is_pending else "not pending"
            raise rules.KMSInvalidStateException(f"{arn} is {state} deletion.")
        rules.check_key(replace(key.value, **fields))
        await self.save(key, **fields)
        return arn

    async def _alias_to(self, call: Call, request: shapes.CreateAlias) -> Alias:
        address = _address(call.caller, request.target_key_id)
        key = await self.find(call.caller, address, type(request).__name__)
        if address.account != call.caller.account:
            raise self.missing(call.caller, address)
        return Alias(key.address.name)

    def _find_alias(self, call: Call, request: shapes.DeleteAlias) -> Entry[Alias]:
        self.check(call.caller, call.caller.address(request.alias_name), type(request).__name__)
        alias = self._aliases.get(_alias_address(call, request))
        if alias is None:
            raise rules.NotFoundException(f"Alias {excerpt(request.alias_name)} is not found.")
        return alias


def _address(caller: Caller, key_id: str) -> Address:
    account = (parse_arn(key_id, "kms") or caller).account
    return key_address(account, key_id)._replace(region=caller.region)


def _alias_address(call: Call, request: shapes.DeleteAlias) -> Address:
    return Address(call.caller.account, "", request.alias_name)


def _page(
    items: Iterable[T], key: Callable[[T], str], request: shapes.Listing
) -> tuple[list[T], bool, str | None]:
    rules.check("limit", request.limit, Rule(least=1, most=1000))
    bad_marker = rules.InvalidMarkerException("The marker is not valid.")
    shown, marker = page(items, key, request.marker, request.limit, bad_marker)
    return shown, marker is not None, marker


def _described(caller: Caller, address: Address, key: EncryptionKey) -> shapes.KeyResult:
    state = "Enabled" if key.enabled else "Disabled"
    metadata = shapes.KeyMetadata(
        account=address.account,
        key_id=address.name,
        arn=rules.key_arn(address, key.region or caller.region),
        creation_date=key.created_at_ms / 1000,
        deletion_date=key.deletion_at_ms and key.deletion_at_ms / 1000,
        enabled=key.enabled,
        description=key.description,
        key_state="PendingDeletion" if key.deletion_at_ms else state,
        key_manager="CUSTOMER",
        key_spec=_SYMMETRIC,
        customer_master_key_spec=_SYMMETRIC,
        key_usage=_USAGE,
        encryption_algorithms=[_SYMMETRIC],
        origin=_ORIGIN,
        multi_region=False,
    )
    return shapes.KeyResult(metadata)


def service(kms: Kms) -> Service:
    offered = actions(
        kms.create,
        kms.describe,
        kms.list_keys,
        kms.enable,
        kms.disable,
        kms.set_description,
        kms.schedule_deletion,
        kms.cancel_deletion,
        kms.get_policy,
        kms.put_policy,
        kms.enable_rotation,
        kms.disable_rotation,
        kms.get_rotation,
        kms.add_tags,
        kms.remove_tags,
        kms.list_tags,
        kms.create_alias,
        kms.update_alias,
        kms.delete_alias,
        kms.list_aliases,
    )
    json = JsonProtocol(
        offered,
        target_prefix="TrentService",
        content_type=b"application/x-amz-json-1.1",
        unknown_action_note="keepq does not support it. Of KMS it manages the keys and aliases that"
        " encrypt queues. A handler can reach another KMS through [endpoints] in keepq.toml.",
    )
    return Service([json])
