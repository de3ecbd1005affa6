"""Reading keepq.toml."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keepq.base.errors import StartupError
from keepq.config.errors import ConfigError, check_table
from keepq.config.settings import SETTINGS

_TABLES = ("server", "limits", "queues", "functions", "mappings", "topics", "buses", "misbehaviour")
_FILE_BYTES_MAX = 16 * 1024 * 1024


@contextmanager
def errors_in(path: Path | None) -> Iterator[None]:
    """Put the file's name before any mistake that is found in the block."""
    try:
        yield
    except StartupError as error:
        raise ConfigError(str(path), str(error)) from None


def read_tables(path: Path) -> Mapping[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_FILE_BYTES_MAX + 1)
    except OSError as error:
        raise StartupError(f"{error.strerror}. Give --config a file that you can read.") from None
    if len(content) > _FILE_BYTES_MAX:
        raise StartupError("the file is over 16 MiB. Check that --config names the right one.")
    try:
        tables = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise StartupError("the file is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        reason = re.sub(r"\(at (.*)\)$", r"at \1", str(error))
        raise StartupError(f"this is not valid TOML: {reason}. Correct it there.") from None
    for key in tables.keys() & SETTINGS.keys():
        raise ConfigError(key, "unknown key. Move it under [server].")
    return check_table("", tables, _TABLES)
