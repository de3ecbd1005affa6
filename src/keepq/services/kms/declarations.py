"""Plans declared keys and aliases. A dropped key stays, since messages may need it."""

from msgspec import Struct
from msgspec.structs import replace

from keepq.base.address import Address
from keepq.encryption.keyring import Alias, EncryptionKey, key_address, new_version
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    SpecError,
    Specs,
    blaming,
    merged_tags,
)
from keepq.services.kms import rules


class KeySpec(Struct, frozen=True, kw_only=True):
    """Of the kind `kms-key`."""

    key_id: str
    """A UUID, which its owner keeps for as long as it means the same key."""
    description: str = ""
    policy: str | None = None
    enabled: bool = True
    rotation_enabled: bool = False
    tags: dict[str, str] = {}


class AliasSpec(Struct, frozen=True, kw_only=True):
    """Of the kind `kms-alias`."""

    name: str
    key_id: str
    """Or the key's ARN."""


KEYS = Declarable("encryption-key", EncryptionKey, KeySpec, from_config_file=lambda key: None)
ALIASES = Declarable("kms-alias", Alias, AliasSpec, from_config_file=lambda alias: None)


def plan(change_set: ChangeSet, specs: Specs) -> None:
    keys, aliases, owner = change_set.view(KEYS), change_set.view(ALIASES), change_set.owner
    for where, spec in specs.of("kms-key").items():
        _plan_key(change_set, where, spec)
    for address in keys.dropped():
        keys.release(address, "stays, since messages may need it")
    for where, spec in specs.of("kms-alias").items():
        address, target = (
            Address(owner.account, "", spec.name),
            key_address(owner.account, spec.key_id),
        )
        aliases.claim(where, address)
        with blaming(where, "what CreateAlias takes"):
            rules.check_alias(spec.name, keys.get(address))
        if keys.get(target) is None:
            raise SpecError(
                where, f"there is no key {target.name}. Declare it, or create it first."
            )
        aliases.declare(address, Alias(target.name), spec, lambda alias: {"key": alias.key_id})
    for address in aliases.dropped():
        aliases.delete(address)


def _plan_key(change_set: ChangeSet, where: str, spec: KeySpec) -> None:
    keys, owner, master_key = change_set.view(KEYS), change_set.owner, change_set.master_key
    address = key_address(owner.account, spec.key_id)
    present = keys.get(address)
    if present is not None and keys.owner_of(address) is None:
        keys.declare(address, present, spec, _keys)  # It was dropped, and is declared again.
    earlier = keys.claim(where, address)
    key = present or EncryptionKey(
        versions=(new_version(master_key, address),) if master_key else (),
        enabled=spec.enabled,
        created_at_ms=change_set.now_ms,
        region=owner.region,
    )
    # A key that an admin has disabled stays so, until the owner says something new about that.
    if earlier and earlier.enabled != spec.enabled:
        key = replace(key, enabled=spec.enabled, deletion_at_ms=None)
    key = replace(
        key,
        description=spec.description,
        policy=spec.policy,
        rotation_days=rules.ROTATION_DAYS if spec.rotation_enabled else None,
        tags=merged_tags(key.tags, earlier, spec.tags),
    )
    with blaming(where, "what CreateKey takes"):
        rules.check_key(key)
    keys.declare(address, key, spec, _keys)


def _keys(key: EncryptionKey) -> Keys:
    names = ("description", "policy", "enabled", "rotation_days", "tags")
    return {name: getattr(key, name) for name in names}
