"""What makes a key or an alias valid, for the API and for declarations alike."""

import re

from keepq.base.address import Address, partition
from keepq.base.errors import AwsError
from keepq.base.text import compact_json, excerpt, parse_object
from keepq.encryption.keyring import EncryptionKey
from keepq.resources.tags import TAGS_MAX, TagRules
from keepq.wire.constraints import Rule, ValidationException

ROTATION_DAYS = 365

_ALIAS = re.compile(r"alias/(?!aws/)[A-Za-z0-9/_-]{1,250}")
_DESCRIPTION = Rule(most=8192)
_POLICY = Rule(least=1, most=32_768)


class NotFoundException(AwsError):
    pass


class AlreadyExistsException(AwsError):
    pass


class KMSInvalidStateException(AwsError):
    pass


class UnsupportedOperationException(AwsError):
    pass


class MalformedPolicyDocumentException(AwsError):
    pass


class InvalidAliasNameException(AwsError):
    pass


class InvalidMarkerException(AwsError):
    pass


class TagException(AwsError):
    pass


TAG_RULES = TagRules(
    list_action="ListResourceTags",
    too_many=lambda: TagException(f"A key can have {TAGS_MAX} tags."),
    invalid=TagException,
)


def key_arn(address: Address, region: str) -> str:
    return Address(address.account, region, f"key/{address.name}").arn("kms")


def default_policy(account: str, region: str) -> str:
    statement = {
        "Sid": "Enable IAM User Permissions",
        "Effect": "Allow",
        "Principal": {"AWS": f"arn:{partition(region)}:iam::{account}:root"},
        "Action": "kms:*",
        "Resource": "*",
    }
    return compact_json({"Version": "2012-10-17", "Id": "key-default-1", "Statement": [statement]})


def check(field: str, value: str | int, rule: Rule) -> None:
    if broken := rule.broken_by(value):
        raise ValidationException(value, field, broken)


def check_key(key: EncryptionKey) -> None:
    check("description", key.description, _DESCRIPTION)
    TAG_RULES.check(key.tags)
    if key.policy is not None:
        check("policy", key.policy, _POLICY)
        try:
            parse_object(key.policy)
        except ValueError as fault:
            raise MalformedPolicyDocumentException(f"{excerpt(str(fault))}.") from None


def check_alias(name: str, namesake: EncryptionKey | None) -> None:
    """`namesake` is the key that was made when a queue used the name before it was an alias."""
    if not _ALIAS.fullmatch(name):
        raise InvalidAliasNameException(
            "An alias is alias/ and then letters, digits, /, _ and -. alias/aws/ is reserved."
        )
    if namesake is not None and not namesake.enabled:
        raise AlreadyExistsException(
            f"A disabled key has the name {name}. Run `keepq encryption-key enable {name}` first."
        )
