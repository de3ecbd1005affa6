"""The characters that SQS accepts, which are those that XML can carry."""

import re

ALLOWED_CHARACTERS = "#x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF"

_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ALLOWED_ASCII = b"\t\n\r" + bytes(range(0x20, 0x80))
_EXCERPT_LENGTH_MAX = 1024


def forbidden_character(text: str) -> str | None:
    """The first character that SQS refuses, if there is one."""
    # For ASCII, deleting the good bytes is several times faster than searching for a bad one.
    if text.isascii() and not text.encode().translate(None, _ALLOWED_ASCII):
        return None
    found = _FORBIDDEN.search(text)
    return found[0] if found else None


def utf8(text: str) -> bytes:
    """Encode text that may not have been checked for lone surrogates yet."""
    return text.encode("utf-8", "surrogatepass")


def size_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(utf8(text))


def excerpt(text: str) -> str:
    """A caller's text, made short and clean enough to quote in an error."""
    shown = _FORBIDDEN.sub("\ufffd", text[:_EXCERPT_LENGTH_MAX])
    return shown + "..." if len(text) > _EXCERPT_LENGTH_MAX else shown
