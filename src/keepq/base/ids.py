"""Ids for what is made by the thousand."""

import os

_DRAWN_AT_ONCE = 256
_TEMPLATE = b"xxxxxxxx-xxxx-4xxx-xxxx-xxxxxxxxxxxx "
_VARIANT_AT = 19
_AS_VARIANT = bytes.maketrans(b"0123456789abcdef", b"89ab" * 4)

_unused: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unused.clear)


def new_id() -> str:
    """The same as `str(uuid.uuid4())`, in a tenth of the time."""
    try:
        return _unused.pop()
    except IndexError:
        first, *rest = _draw_ids()
        _unused.extend(rest)
        return first


def _draw_ids() -> list[str]:
    """Fills in one column of all the ids at a time."""
    width = len(_TEMPLATE)
    digits = os.urandom(16 * _DRAWN_AT_ONCE).hex().encode()
    text = bytearray(_TEMPLATE * _DRAWN_AT_ONCE)
    columns = [column for column, mark in enumerate(_TEMPLATE) if mark == ord("x")]
    for digit, column in enumerate(columns):
        text[column::width] = digits[digit::32]
    text[_VARIANT_AT::width] = text[_VARIANT_AT::width].translate(_AS_VARIANT)
    return text.decode().split()
