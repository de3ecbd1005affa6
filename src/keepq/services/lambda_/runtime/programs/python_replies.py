"""A handler's reply as JSON, by the rules of simplejson, which Lambda's runtime uses."""

from __future__ import annotations

import json
import marshal
import sys
from contextlib import suppress


class ReplyEncoder:
    def __init__(self, *, ensure_ascii: bool) -> None:
        self._standard = json.JSONEncoder(ensure_ascii=ensure_ascii).encode

    def encode(self, reply: object) -> bytes:
        # For a lone surrogate, Python's escape is also JSON's.
        return self._whole(reply).encode(errors="backslashreplace")

    def _whole(self, reply: object) -> str:
        with suppress(TypeError, ValueError):
            # json is several times faster, but writes a named tuple as a list. marshal refuses
            # all but the plain built-in types, so it rules those out.
            marshal.dumps(reply)  # type: ignore[arg-type]
            return self._standard(reply)
        return self._value(reply, ())

    def _value(self, value: object, parents: tuple[int, ...]) -> str:
        if isinstance(value, bytes):
            value = value.decode()
        if value is None or isinstance(value, (str, int, float)):
            return self._standard(value)
        if id(value) in parents:
            raise ValueError("Circular reference detected")
        parents += (id(value),)
        if callable(as_dict := getattr(value, "_asdict", None)):
            value = as_dict()
        if isinstance(value, dict):
            pairs = (f"{self._key(k)}: {self._value(v, parents)}" for k, v in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, (list, tuple)):
            return "[" + ", ".join(self._value(each, parents) for each in value) + "]"
        # decimal is slow to import, and whoever made a Decimal has imported it.
        if isinstance(value, getattr(sys.modules.get("decimal"), "Decimal", ())):
            return "NaN" if "NaN" in str(value) else str(value)
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")

    def _key(self, key: object) -> str:
        if isinstance(key, (str, bytes)):
            return self._value(key, ())
        if key is None or isinstance(key, (int, float)):
            return f'"{self._standard(key)}"'
        raise TypeError(f"keys must be str, int, float, bool or None, not {type(key).__name__}")
