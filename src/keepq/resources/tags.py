"""The rules for a resource's tags."""

import re

from keepq.base.errors import invalid_value
from keepq.base.text import excerpt, forbidden_character

_KEY_LENGTH_MAX = 128
_VALUE_LENGTH_MAX = 256
_CHARACTERS = re.compile(r"[\w\s.:/=+@-]*")


def check_tags(tags: dict[str, str]) -> None:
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
