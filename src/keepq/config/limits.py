"""The `[limits]` table."""

import msgspec
from msgspec.inspect import IntType, type_info

from keepq.base.limits import Limits
from keepq.config.errors import check_table, wrong_value

_TYPES = {field.name: field.type for field in msgspec.structs.fields(Limits)}


def override_limits(base: Limits, table: object) -> Limits:
    overrides = check_table("limits", table, _TYPES)
    for key, value in overrides.items():
        try:
            msgspec.convert(value, _TYPES[key])
        except msgspec.ValidationError:
            raise wrong_value(f"limits.{key}", value, _expected(key)) from None
    return msgspec.structs.replace(base, **overrides)


def _expected(key: str) -> str:
    kind = type_info(_TYPES[key])
    if isinstance(kind, IntType):
        return f"a whole number from {kind.ge} to {kind.le}"
    return "true or false"
