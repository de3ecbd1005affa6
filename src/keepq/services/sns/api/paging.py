"""SNS's pages, which always hold up to 100 ARNs."""

from collections.abc import Iterable

from keepq.base.errors import InvalidParameterValue
from keepq.services.sns.errors import InvalidParameter
from keepq.services.sqs.api import paging

_PAGE_SIZE = 100


def page(arns: Iterable[str], token: str | None) -> tuple[list[str], str | None]:
    try:
        return paging.page(sorted(arns), token, _PAGE_SIZE)
    except InvalidParameterValue:
        raise InvalidParameter("NextToken") from None
