"""How a mistake in the configuration is put to the person who made it."""

import difflib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from keepq.base.errors import StartupError

_SHOWN_CHARACTERS_MAX = 60
_NAME_CHARACTERS_MAX = 300
"""More than any valid name has, so that two of them never look the same."""


class ConfigError(StartupError):
    def __init__(self, where: str, problem: str) -> None:
        super().__init__(f"{where}: {problem}")


def wrong_value(where: str, value: object, expected: str) -> ConfigError:
    return ConfigError(where, f"{shown(value)} is not valid. Use {expected}.")


def shown(value: object) -> str:
    """A value roughly as TOML spells it, on one short line."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _SHOWN_CHARACTERS_MAX else text[:_SHOWN_CHARACTERS_MAX] + "..."


def dotted(table: str, key: str) -> str:
    """The full name of a key, such as `queues."jobs.fifo"`."""
    name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
    if len(name) > _NAME_CHARACTERS_MAX:
        name = name[:_NAME_CHARACTERS_MAX] + "..."
    return f"{table}.{name}" if table else name


def nearest(name: str, candidates: Collection[str]) -> str:
    candidates = [each[:_NAME_CHARACTERS_MAX] for each in candidates]
    return difflib.get_close_matches(name[:100].lower(), candidates, n=1, cutoff=0)[0]


def check_table(where: str, value: object, keys: Collection[str] = ()) -> Mapping[str, Any]:
    """The value, if it is a table. If `keys` are given, it may hold no others."""
    if not isinstance(value, Mapping):
        raise wrong_value(where, value, "a table")
    for key in value:
        if keys and key not in keys:
            raise ConfigError(
                dotted(where, key), f"unknown key. Did you mean {nearest(key, keys)}?"
            )
    return value
