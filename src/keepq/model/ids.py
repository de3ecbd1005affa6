"""Ids for what is made by the thousand."""

import os

_VARIANT_DIGITS = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))


def new_id() -> str:
    """The same as `str(uuid.uuid4())`, in a third of the time."""
    digits = os.urandom(16).hex()
    variant = _VARIANT_DIGITS[digits[16]]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
