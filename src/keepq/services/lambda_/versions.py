"""The rules for published versions and aliases, which the API and declarations share."""

import re

from msgspec import structs

from keepq.base.address import Address
from keepq.base.errors import InvalidParameterValue
from keepq.services.lambda_.documents import LATEST, Alias, Function, Upload
from keepq.services.lambda_.errors import (
    CodeStorageExceededException,
    FunctionNotFound,
    ResourceConflictException,
)
from keepq.services.lambda_.names import Reference
from keepq.wire.constraints import ValidationException

# They share one document, which every node keeps in memory.
_VERSIONS_MAX = 1_000
_ALIASES_MAX = 1_000
_ALIAS_NAME = "(?!^[0-9]+$)([a-zA-Z0-9-_]+)"
_ALIAS_LENGTH_MAX = 128
_VERSION = r"(\$LATEST|[0-9]+)"


def with_new_version(function: Function, description: str | None = None) -> Function:
    if len(function.versions) > _VERSIONS_MAX:
        raise CodeStorageExceededException(
            f"A function can have {_VERSIONS_MAX} versions. Delete some old ones."
        )
    latest = function.versions[LATEST]
    number = function.last_published + 1
    version = latest.revised(description=description or latest.description, permissions=[])
    return structs.replace(
        function,
        versions={**function.versions, str(number): version},
        last_published=number,
        changed_since_published=False,
    )


def aliases_of(function: Function, version: str) -> list[str]:
    aliases = function.aliases.items()
    return [name for name, each in aliases if version in (each.version, *each.weights)]


def without(function: Function, qualifier: str) -> Function:
    """Without a published version or an alias, and its settings."""
    if names := aliases_of(function, qualifier):
        raise ResourceConflictException(
            "Unable to delete version because the following aliases reference it:"
            f" [{', '.join(names)}]"
        )
    versions, aliases = function.versions.copy(), function.aliases.copy()
    configs = function.invoke_configs.copy()
    for each in (versions, aliases, configs):
        each.pop(qualifier, None)
    return structs.replace(function, versions=versions, aliases=aliases, invoke_configs=configs)


def with_alias(address: Address, function: Function, name: str, alias: Alias) -> Function:
    if len(name) > _ALIAS_LENGTH_MAX:
        rule = f"have length less than or equal to {_ALIAS_LENGTH_MAX}"
        raise ValidationException(name, "name", rule)
    if not re.fullmatch(_ALIAS_NAME, name):
        rule = f"satisfy regular expression pattern: {_ALIAS_NAME}"
        raise ValidationException(name, "name", rule)
    _check_weights(alias)
    for version in (alias.version, *alias.weights):
        if not re.fullmatch(_VERSION, version):
            rule = f"satisfy regular expression pattern: {_VERSION}"
            raise ValidationException(version, "functionVersion", rule)
        if version not in function.versions:
            raise FunctionNotFound(Reference(address, version).arn)
    for version in alias.weights:
        main, other = function.versions[alias.version], function.versions[version]
        if (main.role, main.dead_letter_arn) != (other.role, other.dead_letter_arn):
            raise InvalidParameterValue(
                "Both versions of an alias must have the same role and dead-letter queue."
            )
    aliases = function.aliases | {name: alias.revised()}
    if len(aliases) > _ALIASES_MAX:
        raise CodeStorageExceededException(
            f"A function can have {_ALIASES_MAX} aliases. Delete some old ones."
        )
    return structs.replace(function, aliases=aliases)


def _check_weights(alias: Alias) -> None:
    if len(alias.weights) > 1:
        raise InvalidParameterValue(
            "Number of items in AdditionalVersionWeights cannot be greater than 1"
        )
    for version, weight in alias.weights.items():
        if not 0 <= weight <= 1:
            member = "routingConfig.additionalVersionWeights"
            raise ValidationException(str(weight), member, "have a value from 0.0 to 1.0")
        if LATEST in (alias.version, version):
            raise InvalidParameterValue(
                "$LATEST is not supported for an alias pointing to more than 1 version"
            )
        if version == alias.version:
            raise InvalidParameterValue(
                f"Invalid function version {version}. Function version {version} is already"
                " included in routing configuration."
            )


def zip_keys(function: Function) -> tuple[str, ...]:
    """With its layers', so that a deleted layer stays on the functions that have it."""
    programs = [version.program for version in function.versions.values()]
    keys = {each.code.sha256 for each in programs if isinstance(each.code, Upload)}
    keys |= {layer.sha256 for each in programs for layer in each.layers if layer.sha256}
    return tuple(sorted(keys))
