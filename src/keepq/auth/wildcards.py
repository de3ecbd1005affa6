"""The wildcards of policies: `*` for any run of characters, and `?` for any one."""

import fnmatch
import re
from functools import lru_cache

_ARN_COLONS = 5


def is_like(text: str, pattern: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return text == pattern
    return _compiled(pattern).match(text) is not None


def is_arn_like(arn: str, pattern: str) -> bool:
    """Field by field, so that a wildcard for the region cannot swallow the account."""
    fields, patterns = arn.split(":", _ARN_COLONS), pattern.split(":", _ARN_COLONS)
    if len(fields) != len(patterns):
        return is_like(arn, pattern)
    return all(map(is_like, fields, patterns))


@lru_cache(maxsize=16_384)
def _compiled(pattern: str) -> re.Pattern[str]:
    # fnmatch never goes back over a star, so the time is linear in the text.
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
