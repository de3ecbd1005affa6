"""Says which failures are the same one: those of one type that were raised in one place."""

import hashlib
import re
from functools import lru_cache

from keepq.services.lambda_.documents import Failure

NO_FAILURE = "none"
"""The key of messages that have no recorded failure."""
LOCKED = "locked"
"""The key of messages whose failure cannot be read, because their encryption key is disabled."""

_PYTHON_FRAME = re.compile(r' *File "([^"\n]*)", line (\d+), in (\S+)')
_NODE_FRAME = re.compile(r" +at (?:async )?(?:([^(\n]*) \()?([^()\n]*):(\d+):\d+\)?$")
_LIBRARY_PATH = re.compile(r"site-packages|node_modules|/lib/python|\\Lib\\|^node:|^<")
_WORD = re.compile(r"[\w-]+")
_DIGIT = re.compile(r"\d")
_HTTP_STATUS = re.compile(r"[1-5]\d\d")
_MESSAGE_CHARACTERS_COMPARED = 200


def key_of(failure: Failure | None) -> str:
    """Without a stack trace to give the place, the message stands in for it, less its ids."""
    if failure is None:
        return NO_FAILURE
    where = place_of(failure.stack_trace) or _without_ids(failure.message)
    return hashlib.sha256(ascii((failure.error_type, where)).encode()).hexdigest()[:16]


@lru_cache(maxsize=128)
def place_of(stack_trace: tuple[str, ...]) -> str | None:
    """The innermost frame of the handler's own code, such as `app.py:12 in charge`.

    A library raises the same error for many callers, so its frames count only if there are no
    others. The folder is left out, since it differs between nodes and uploads.
    """
    frames = [
        found.groups() for line in reversed(stack_trace) if (found := _PYTHON_FRAME.match(line))
    ]
    frames += [found.group(2, 3, 1) for line in stack_trace if (found := _NODE_FRAME.match(line))]
    if not frames:
        return None
    own = (frame for frame in frames if not _LIBRARY_PATH.search(frame[0]))
    path, line_number, function = next(own, frames[0])
    file_name = path.replace("\\", "/").rpartition("/")[2]
    return f"{file_name}:{line_number}" + (f" in {function}" if function else "")


def _without_ids(message: str) -> str:
    """Takes any word with a digit for an id, except the status that follows `HTTP` or `status`."""
    kept: list[str] = []
    for word in _WORD.findall(message[:_MESSAGE_CHARACTERS_COMPARED]):
        follows_label = bool(kept) and kept[-1].lower() in ("http", "status")
        if not _DIGIT.search(word) or (follows_label and _HTTP_STATUS.fullmatch(word)):
            kept.append(word)
    return " ".join(kept)
