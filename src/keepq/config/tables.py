"""Typed reading of one table's keys."""

import json
from collections.abc import Collection
from typing import Any

from keepq.config.errors import ConfigError, check_table, dotted, nearest, shown, wrong_value


class Table:
    """Each reader gives None for a key that is absent, and raises for a wrong value."""

    def __init__(self, where: str, value: object, keys: Collection[str] = ()) -> None:
        self.where = where
        self.values = check_table(where, value, keys)

    def error(self, key: str, problem: str) -> ConfigError:
        return ConfigError(dotted(self.where, key), problem)

    def wrong(self, key: str, expected: str) -> ConfigError:
        return wrong_value(dotted(self.where, key), self.values[key], expected)

    def whole_number(self, key: str, allowed: range) -> int | None:
        value = self.values.get(key)
        if value is None or (type(value) is int and value in allowed):
            return value
        raise self.wrong(key, f"a whole number from {allowed[0]} to {allowed[-1]}")

    def number(self, key: str, least: float, most: float) -> float | None:
        value = self.values.get(key)
        if value is None or (type(value) in (int, float) and least <= value <= most):
            return value
        raise self.wrong(key, f"a number from {least} to {most}")

    def switch(self, key: str) -> bool | None:
        value = self.values.get(key)
        if value is None or isinstance(value, bool):
            return value
        raise self.wrong(key, "true or false")

    def text(self, key: str, expected: str) -> str | None:
        value = self.values.get(key)
        if value is None or (isinstance(value, str) and value and "\0" not in value):
            return value
        raise self.wrong(key, expected)

    def document(self, key: str) -> str | None:
        value = self.values.get(key)
        return None if value is None else json_text(dotted(self.where, key), value)

    def texts(self, key: str) -> dict[str, str]:
        where = dotted(self.where, key)
        texts = dict(check_table(where, self.values.get(key, {})))
        for name, value in texts.items():
            if not isinstance(value, str):
                raise wrong_value(dotted(where, name), value, "text in quotes")
        return texts

    def reference(self, key: str, kind: str, names: Collection[str]) -> str:
        """The name of a resource that the file declares. The key is required."""
        name = self.text(key, f"the name of a {kind} in this file")
        if name is None:
            raise self.error(key, f"this key is missing. Name a {kind} in this file.")
        if name not in names:
            guess = f", or did you mean {nearest(name, names)}?" if names else "."
            table = dotted("buses" if kind == "bus" else f"{kind}s", name)
            raise self.error(key, f"no {kind} {shown(name)} is in this file. Add [{table}]{guess}")
        return name


def named_table(kind: str, name: str, value: object, keys: Collection[str]) -> Table:
    """The table of a queue or topic, whose name may end in `.fifo`."""
    where = dotted(kind, name)
    if isinstance(check_table(where, value).get("fifo"), dict):
        quoted = dotted(kind, f"{name}.fifo")
        raise ConfigError(f"{where}.fifo", f"a dotted name needs quotes. Write [{quoted}].")
    return Table(where, value, keys)


def given(**values: object) -> dict[str, Any]:
    """The arguments that are not None, so that a struct's own defaults fill in the rest."""
    return {name: value for name, value in values.items() if value is not None}


def json_text(where: str, document: object) -> str:
    """TOML has no null, so a document may also be JSON text."""
    if isinstance(document, str):
        return document
    try:
        return json.dumps(document, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        raise wrong_value(where, document, "quotes around dates, times, nan and inf") from None


def attribute_name(key: str) -> str:
    """AWS's name for a key in snake case."""
    return key.title().replace("_", "")
