"""SNS's pages, which always hold up to 100 ARNs."""

from collections.abc import Iterable

from keepq.api.sqs import paging
from keepq.model.errors import InvalidParameterValue
from keepq.model.sns_errors import InvalidParameter

_PAGE_SIZE = 100


def page(arns: Iterable[str], token: str | None) -> tuple[list[str], str | None]:
    try:
        return paging.page(sorted(arns), token, _PAGE_SIZE)
    except InvalidParameterValue:
        raise InvalidParameter("NextToken") from None
