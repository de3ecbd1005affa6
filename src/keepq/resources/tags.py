"""The rules for a resource's tags."""

import re
from collections.abc import Callable
from typing import NamedTuple

from keepq.base.errors import AwsError, InvalidParameterValue, invalid_value
from keepq.base.text import excerpt, forbidden_character

Tags = dict[str, str]

TAGS_MAX = 50
_KEY_LENGTH_MAX = 128
_VALUE_LENGTH_MAX = 256
_CHARACTERS = re.compile(r"[\w\s.:/=+@-]*")


class TagRules(NamedTuple):
    """What one service calls the actions on tags, and how it words its refusals."""

    tag_action: str = "TagResource"
    untag_action: str = "UntagResource"
    list_action: str = "ListTagsForResource"
    too_many: Callable[[], AwsError] | None = None
    """Without it, a resource may have more than `TAGS_MAX`, as a queue may."""
    invalid: Callable[[str], AwsError] = InvalidParameterValue

    def check(self, tags: Tags) -> None:
        if self.too_many and len(tags) > TAGS_MAX:
            raise self.too_many()
        try:
            check_tags(tags)
        except InvalidParameterValue as error:
            raise self.invalid(error.message) from None


def check_tags(tags: Tags) -> None:
    for key, value in tags.items():
        _check_text("key", key, 1, _KEY_LENGTH_MAX)
        _check_text("value", value, 0, _VALUE_LENGTH_MAX)
        if key.lower().startswith("aws:"):
            raise invalid_value("Tags", key, "The prefix aws: is reserved for AWS.")


def _check_text(part: str, text: str, length_min: int, length_max: int) -> None:
    if (
        not length_min <= len(text) <= length_max
        or not _CHARACTERS.fullmatch(text)
        or forbidden_character(text)
    ):
        raise invalid_value(
            "Tags",
            excerpt(text),
            f"A tag {part} can only include letters, digits, white space and _ . : / = + - @. "
            f"{length_min} to {length_max} in length.",
        )
