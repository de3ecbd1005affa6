"""Pages of EventBridge's lists."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from keepq.base.errors import InvalidParameterValue
from keepq.services.events.errors import InvalidToken
from keepq.services.events.shapes import PAGE_MAX, Paged
from keepq.services.lambda_.api import paging

T = TypeVar("T")


def page(
    items: Iterable[T], name: Callable[[T], str], request: Paged, prefix: str | None = None
) -> tuple[list[T], str | None]:
    wanted = (item for item in items if name(item).startswith(prefix or ""))
    try:
        return paging.page(wanted, name, request.next_token, request.limit, PAGE_MAX)
    except InvalidParameterValue:
        raise InvalidToken("The NextToken provided is invalid.") from None
