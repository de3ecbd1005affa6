"""Pages of a list. A marker holds the last key given, so changes between pages skip nothing."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from typing import TypeVar

from keepq.base.errors import InvalidParameterValue

T = TypeVar("T")


def page(
    items: Iterable[T],
    key: Callable[[T], str],
    marker: str | None,
    max_items: int | None,
    most: int,
) -> tuple[list[T], str | None]:
    """Items in the order of their keys, and the next marker if there are more."""
    after = _last_key(marker) if marker else ""
    rest = sorted((item for item in items if key(item) > after), key=key)
    size = min(max_items or most, most)
    if len(rest) <= size:
        return rest, None
    return rest[:size], urlsafe_b64encode(key(rest[size - 1]).encode()).decode()


def _last_key(marker: str) -> str:
    try:
        return b64decode(marker, b"-_", validate=True).decode()
    except ValueError:
        raise InvalidParameterValue("Invalid Marker value.") from None
