"""How the envelopes of topics and buses write JSON and times."""

from datetime import datetime, timedelta
from functools import lru_cache

import msgspec

_EPOCH = datetime(1970, 1, 1)


def to_json(value: object) -> str:
    return sendable(msgspec.json.encode(value).decode())


def sendable(json_text: str) -> str:
    """Escapes the only two characters that JSON allows in a string and SQS does not."""
    if json_text.isascii():
        return json_text
    return json_text.replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


@lru_cache(maxsize=2)  # Most calls in a row are for one second.
def time_in_seconds(epoch_s: float) -> str:
    """Raises OverflowError outside the years 1 to 9999."""
    return (_EPOCH + timedelta(seconds=epoch_s)).isoformat(timespec="seconds") + "Z"


def time_in_milliseconds(epoch_ms: int) -> str:
    return f"{time_in_seconds(epoch_ms // 1000)[:-1]}.{epoch_ms % 1000:03}Z"
