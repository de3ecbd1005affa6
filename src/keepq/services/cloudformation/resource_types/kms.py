"""Keys and their aliases."""

from keepq.services.cloudformation.resource_types import targets
from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.kms.declarations import AliasSpec, KeySpec

_ONLY = {"KeySpec": "SYMMETRIC_DEFAULT", "KeyUsage": "ENCRYPT_DECRYPT", "Origin": "AWS_KMS"}


async def key(resource: Resource) -> Identity:
    for name, only in _ONLY.items():
        if resource.get(name, default=only) != only:
            raise Unsupported(f"keepq has only keys whose {name} is {only}")
    resource.get("BypassPolicyLockoutSafetyCheck")  # No policy locks an admin out.
    spec = KeySpec(
        key_id=resource.uuid,
        description=resource.get("Description", default=""),
        policy=resource.json_text("KeyPolicy"),
        enabled=resource.get("Enabled", bool, True),
        rotation_enabled=resource.get("EnableKeyRotation", bool, False),
        tags=resource.tags(),
    )
    resource.declare("kms-key", spec)
    arn = resource.stack.arn("kms", f"key/{spec.key_id}")
    return Identity(spec.key_id, {"Arn": arn, "KeyId": spec.key_id})


async def alias(resource: Resource) -> Identity:
    targets.check_real(resource, "TargetKeyId")
    spec = AliasSpec(name=resource.require("AliasName"), key_id=resource.require("TargetKeyId"))
    resource.declare("kms-alias", spec)
    return Identity(spec.name)


TYPES = {
    "AWS::KMS::Key": ResourceType(key),
    "AWS::KMS::Alias": ResourceType(alias, replaced_by=("AliasName",)),
}
