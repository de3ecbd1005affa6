"""Pages of queue names. A token holds the last name given, so changes between pages skip none."""

from base64 import b64decode, b64encode
from bisect import bisect_right

from keepq.base.errors import InvalidParameterValue, invalid_value

_NAMES_MAX = 1000


def page(
    sorted_names: list[str], token: str | None, max_results: int | None
) -> tuple[list[str], str | None]:
    """The names and the next token. As on AWS, there is a token only if a size was asked for."""
    if max_results is not None and not 1 <= max_results <= _NAMES_MAX:
        reason = f"MaxResults must be an integer between 1 and {_NAMES_MAX}."
        raise invalid_value("MaxResults", max_results, reason)
    start = bisect_right(sorted_names, _last_name(token)) if token else 0
    end = start + (max_results or _NAMES_MAX)
    names = sorted_names[start:end]
    if max_results is None or end >= len(sorted_names):
        return names, None
    return names, b64encode(names[-1].encode()).decode()


def _last_name(token: str) -> str:
    try:
        return b64decode(token, validate=True).decode("ascii")
    except ValueError:
        raise InvalidParameterValue("Invalid NextToken value.") from None
