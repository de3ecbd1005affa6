"""Keeps a database's password out of the process list, which handlers and other users can read."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

_ARG_START_FIELD = 48
"""Of /proc/self/stat, which counts from 1, and whose second field may hold spaces."""


def hide_argument(text: str) -> None:
    """Only Linux says where the arguments are. `sys.argv` is a copy, and stays whole."""
    secret = os.fsencode(text)
    with suppress(OSError):
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        start, end = map(int, fields[_ARG_START_FIELD - 3 :][:2])
        if start:
            masked = ctypes.string_at(start, end - start).replace(secret, b"*" * len(secret))
            ctypes.memmove(start, masked, len(masked))
