"""A template's values. CloudFormation takes a scalar for whatever its property needs."""

from typing import Any

from keepq.services.cloudformation.errors import Place, TemplateError, shown

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class NumberText(str):
    """A number such as 3.10, which as a float would lose its spelling."""

    __slots__ = ()


def decimal(text: str) -> float | NumberText:
    return float(text) if repr(float(text)) == text else NumberText(text)


def plain(value: Any) -> Any:
    """As JSON has it."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, str):
        return float(value) if isinstance(value, NumberText) else str(value)
    return value


def spelled(value: Any) -> Any:
    """Like `plain`, but a number that would lose its spelling stays text."""
    if isinstance(value, dict):
        return {key: spelled(each) for key, each in value.items()}
    if isinstance(value, list):
        return [spelled(each) for each in value]
    return str(value) if isinstance(value, str) else value


def as_text(value: object, place: Place) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    raise wrong_type(value, place, "text")


def as_integer(value: object, place: Place) -> int:
    digits = str(value).strip().removesuffix(".0")
    if digits.isascii() and digits.removeprefix("-").isdigit() and len(digits) < 20:
        return int(digits)
    raise wrong_type(value, place, "a whole number")


def as_number(value: object, place: Place) -> float:
    try:
        number = float(as_text(value, place))
    except ValueError:
        raise wrong_type(value, place, "a number") from None
    if number - number != 0:  # Infinite, or not a number.
        raise wrong_type(value, place, "a number")
    return number


def as_boolean(value: object, place: Place) -> bool:
    if (found := _BOOLEANS.get(str(value).lower())) is None:
        raise wrong_type(value, place, "true or false")
    return found


def as_list(value: object, place: Place) -> list[Any]:
    if not isinstance(value, list):
        raise wrong_type(value, place, "a list")
    return value


def as_map(value: object, place: Place) -> dict[str, Any]:
    """A key that has nothing after it stands for an empty map."""
    if not isinstance(value, dict | None):
        raise wrong_type(value, place, "a map of keys and values")
    return value or {}


def wrong_type(value: object, place: Place, expected: str) -> TemplateError:
    kinds: dict[type, str] = {dict: "a map", list: "a list", type(None): "empty"}
    found = kinds.get(type(value)) or f'"{shown(value)}"'
    return TemplateError(place, f"it is {found}. Use {expected}.")
