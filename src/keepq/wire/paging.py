"""Pages of a list. A token holds the last key given, so changes between pages skip nothing."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from typing import TypeVar

from keepq.base.errors import AwsError

T = TypeVar("T")


def page(
    items: Iterable[T],
    key: Callable[[T], str],
    token: str | None,
    size: int,
    bad_token: AwsError,
    *,
    descending: bool = False,
) -> tuple[list[T], str | None]:
    """Items in the order of their keys, and the next token if there are more."""
    try:
        after = b64decode(token or "", b"-_", validate=True).decode()
    except ValueError:
        raise bad_token from None
    if descending:
        rest = sorted((item for item in items if not after or key(item) < after), key=key)[::-1]
    else:
        rest = sorted((item for item in items if key(item) > after), key=key)
    if len(rest) <= size:
        return rest, None
    return rest[:size], urlsafe_b64encode(key(rest[size - 1]).encode()).decode()
