"""Typed reading of one table's keys."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from keepq.base.errors import AwsError
from keepq.config.errors import ConfigError, check_table, dotted, nearest, shown, wrong_value
from keepq.declarations.toml.documents import json_text


class Table:
    """Each reader gives None for a key that is absent, and raises `Mistake` for a wrong value."""

    def __init__(self, where: str, value: object, keys: Collection[str] = ()) -> None:
        self.where = where
        self.values = check_table(where, value, keys)

    def mistake(self, key: str, problem: str) -> ConfigError:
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

    def routes(self, key: str, keys: Collection[str]) -> Iterator["Table"]:
        """A list of tables that each name a queue. A bare name stands for `{ queue = NAME }`."""
        routes = self.values.get(key, [])
        if not isinstance(routes, list):
            raise self.wrong(key, 'a list such as ["NAME"] or [{ queue = "NAME" }]')
        for number, route in enumerate(routes, 1):
            table = {"queue": route} if isinstance(route, str) else route
            yield Table(f"{dotted(self.where, key)}[{number}]", table, keys)

    def dead_letter_queue(self, names: Collection[str]) -> str | None:
        """Of one of the `routes`."""
        if "dead_letter" not in self.values:
            return None
        name = self.reference("dead_letter", "queue", names)
        if name == self.values["queue"]:
            raise self.mistake("dead_letter", "it is the route's own queue. Name another.")
        return name

    @contextmanager
    def blaming(self, key: str | None, expected: str) -> Iterator[None]:
        """Turn a refusal by one of the API's rules into a mistake in a key, or in the table."""
        try:
            yield
        except AwsError as error:
            where = dotted(self.where, key) if key else self.where
            reason = error.message.replace("Invalid parameter: ", "").rstrip(".")
            raise ConfigError(where, f"{reason}. Use {expected}.") from None

    def reference(self, key: str, kind: str, names: Collection[str]) -> str:
        """The name of a queue or function that the file declares. The key is required."""
        name = self.text(key, f"the name of a {kind} in this file")
        if name is None:
            raise self.mistake(key, f"this key is missing. Name a {kind} in this file.")
        if name not in names:
            guess = f", or did you mean {nearest(name, names)}?" if names else "."
            table = dotted(f"{kind}s", name)
            raise self.mistake(
                key, f"no {kind} {shown(name)} is in this file. Add [{table}]{guess}"
            )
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
