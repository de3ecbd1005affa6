"""Reading keepq.toml, within limits that keep the parser's time and memory small."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keepq.base.errors import StartupError
from keepq.config.errors import ConfigError, check_table, dotted
from keepq.config.settings import SETTINGS

DECLARATION_TABLES = (
    "endpoints",
    "queues",
    "functions",
    "mappings",
    "topics",
    "buses",
    "buckets",
    "schedules",
)
_TABLES = ("server", "limits", *DECLARATION_TABLES, "misbehaviour")

_FILE_BYTES_MAX = 16 * 1024 * 1024
_DEPTH_MAX = 64
"""Also of one dotted key, for which tomllib needs memory by the square of its length."""
_ITEMS_MAX = 400_000
"""Keys, parts of keys and values."""
_TABLES_MAX = 150_000
"""Tables and lists. Each dot in a key makes one, for which tomllib needs over a kilobyte."""
_WORD_CHARACTERS_MAX = 1_000
"""Of a bare key or a number."""

# A string needs no closing quote here, so that no part of the text is searched twice.
_TOKEN = re.compile(
    r"""(?P<string>"{3}(?:[^"\\]++|\\.?|"(?!""))*+(?:"{3,5})?|"(?:[^"\\\n]++|\\.?)*+"?"""
    r"""|'{3}(?:[^']++|'(?!''))*+(?:'{3,5})?|'[^'\n]*+'?)"""
    r"|(?:\#[^\n]*+\s*+)++"
    r"|(?P<dot>\.)|(?P<mark>[=,\[{])"
    rf"|(?P<word>(?<![\w-])[\w-]{{{_WORD_CHARACTERS_MAX + 1}}})",
    re.DOTALL,
)
_TOO_DEEP = f"keys, tables and lists nest more than {_DEPTH_MAX} deep"


@contextmanager
def errors_in(path: Path | None) -> Iterator[None]:
    """Put the file's name before any mistake that is found in the block."""
    try:
        yield
    except StartupError as error:
        raise ConfigError(str(path), str(error)) from None


def read_tables(path: Path) -> Mapping[str, Any] | None:
    """None if the file is empty, without even a comment."""
    try:
        with path.open("rb") as file:
            content = file.read(_FILE_BYTES_MAX + 1)
    except OSError as error:
        raise StartupError(f"{error.strerror}. Give --config a file that you can read.") from None
    if len(content) > _FILE_BYTES_MAX:
        raise StartupError("the file is over 16 MiB. Check that --config names the right one.")
    try:
        text = content.decode("utf-8-sig")
        _check_size(text)
        tables = tomllib.loads(text)
    except UnicodeDecodeError:
        raise StartupError("the file is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise StartupError(f"{_TOO_DEEP}. Flatten them.") from None
    except ValueError as error:
        reason = re.sub(r"\(at (.*)\)$", r"at \1", str(error))
        raise StartupError(f"this is not valid TOML: {reason}. {_fix(text, reason)}") from None
    _check_depth(tables)
    for key in tables.keys() & SETTINGS.keys():
        raise ConfigError(key, "unknown key. Move it under [server].")
    return check_table("", tables, _TABLES) if text.strip() else None


def _fix(text: str, reason: str) -> str:
    """Names the character to blame, if it is one that cannot be seen or told from the right one."""
    if place := re.search(r"line (\d+), column (\d+)$", reason):
        line, column = map(int, place.groups())
        character = text.replace("\r\n", "\n").split("\n", line)[line - 1][column - 1 : column]
        if character == "\r":
            return "A line ends in a carriage return alone. Save the file with LF or CRLF."
        if not character.isascii():
            return f"Replace the {unicodedata.name(character, 'character').lower()} there."
    return "Correct it there."


def _check_size(text: str) -> None:
    """Refuse what would cost too much to parse. Strings and comments may hold anything."""
    items = tables = dots = 0
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        items += kind in ("dot", "mark")
        dots = 0 if kind == "mark" else dots + (kind == "dot")
        tables += kind == "dot" or token[0] in ("[", "{")
        if dots >= _DEPTH_MAX:
            problem = f"{_TOO_DEEP}, which is the limit. Shorten this dotted key."
        elif kind == "word":
            problem = f"a key or number is over {_WORD_CHARACTERS_MAX:,} characters. Shorten it."
        elif items > _ITEMS_MAX:
            problem = (
                f"the file has more than {_ITEMS_MAX:,} keys and values, which is the limit."
                " Create some of its resources over the API."
            )
        elif tables > _TABLES_MAX:
            problem = (
                f"the file has more than {_TABLES_MAX:,} tables and lists, which is the limit."
                " Create some of its resources over the API."
            )
        else:
            continue
        line = text.count("\n", 0, token.start()) + 1
        raise ConfigError(f"line {line}", problem)


def _check_depth(tables: dict[str, Any]) -> None:
    for name, table in tables.items():
        level = [table]
        for _ in range(_DEPTH_MAX):
            level = [
                child
                for each in level
                if isinstance(each, dict | list)
                for child in (each.values() if isinstance(each, dict) else each)
            ]
            if not level:
                break
        else:
            raise ConfigError(dotted("", name), f"{_TOO_DEEP}. Flatten them.")
