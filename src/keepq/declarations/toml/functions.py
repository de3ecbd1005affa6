"""The `[functions.NAME]` tables."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from keepq.config.errors import ConfigError, check_table, dotted, shown, wrong_value
from keepq.config.tables import Table, given
from keepq.services.lambda_.documents import (
    Code,
    Command,
    Endpoint,
    FunctionDeclaration,
    Handler,
    Program,
)
from keepq.services.lambda_.rules import MEMORY_MB, TIMEOUT_S

_KEYS_OF_KIND = {
    "handler": ("code", "runtime", "memory", "environment"),
    "command": ("code", "memory", "environment"),
    "url": (),
}
_COMMON_KEYS = ("timeout", "reserved_concurrency")
_KEYS = (*_KEYS_OF_KIND, *_KEYS_OF_KIND["handler"], *_COMMON_KEYS)
_RESERVED_CONCURRENCY = range(2**31)
# Unlike the API, the file may set a region and credentials: nothing else can give a handler any.
_SET_BY_KEEPQ = re.compile(
    r"AWS_LAMBDA_(RUNTIME_API|INITIALIZATION_TYPE|FUNCTION_\w+|LOG_(GROUP|STREAM)_NAME)"
    r"|LAMBDA_(TASK_ROOT|RUNTIME_DIR)"
)


def declare_functions(tables: object, directory: Path) -> tuple[FunctionDeclaration, ...]:
    return tuple(
        _declare(name, Table(dotted("functions", name), table, _KEYS), directory)
        for name, table in check_table("functions", tables).items()
    )


def _declare(name: str, table: Table, directory: Path) -> FunctionDeclaration:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        expected = "a name of up to 64 letters, digits, hyphens and underscores"
        raise wrong_value(table.where, name, expected)
    program = Program(
        code=_code(table, directory),
        environment=_environment(table),
        **given(
            timeout_s=table.whole_number("timeout", TIMEOUT_S),
            memory_mb=table.whole_number("memory", MEMORY_MB),
        ),
    )
    reserved = table.whole_number("reserved_concurrency", _RESERVED_CONCURRENCY)
    return FunctionDeclaration(name=name, program=program, reserved_concurrency=reserved)


def _code(table: Table, directory: Path) -> Code:
    kinds = [key for key in _KEYS_OF_KIND if key in table.values]
    if not kinds:
        raise ConfigError(
            table.where, "it has nothing to run. Set one of handler, command and url."
        )
    kind = kinds[0]
    for key in table.values:
        if key not in (kind, *_KEYS_OF_KIND[kind], *_COMMON_KEYS):
            raise table.mistake(key, f"it does not go with {kind}. Remove one of the two.")
    if kind == "url":
        return Endpoint(_url(table))
    if kind == "command":
        return Command(_arguments(table), _folder(table, directory))
    runtime = table.values.get("runtime", "python")
    if runtime not in ("python", "node"):
        raise table.wrong("runtime", '"python" or "node"')
    expected = 'a module and a function in it, such as "app.handler"'
    handler = table.text("handler", expected) or ""
    if not re.fullmatch(r"\S+\.[^\s.]+", handler):
        raise table.wrong("handler", expected)
    return Handler(runtime, handler, _folder(table, directory))


def _folder(table: Table, directory: Path) -> str:
    text = table.text("code", "the path of a folder") or "."
    with suppress(OSError, RuntimeError):  # pathlib raises the second for ~nobody.
        folder = (directory / Path(text).expanduser()).absolute()
        if folder.is_dir():
            return str(folder)
    raise table.mistake(
        "code", f"there is no folder {shown(text)}. Name one, relative to this file."
    )


def _arguments(table: Table) -> tuple[str, ...]:
    command = table.values["command"]
    try:
        arguments = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise table.mistake("command", f"{error}. Correct it, or use a list.") from None
    if (
        not isinstance(arguments, list)
        or not all(isinstance(each, str) and "\0" not in each for each in arguments)
        or not (arguments and arguments[0])
    ):
        # An argument may be a password, so none is quoted.
        expected = 'text or a list of texts, such as ["./bootstrap", "--fast"]'
        raise table.mistake("command", f"it is not valid. Use {expected}.")
    return tuple(arguments)


def _url(table: Table) -> str:
    url = table.values["url"]
    if not _is_http_url(url):
        # A URL may hold a token, so it is not quoted.
        raise table.mistake("url", 'it is not valid. Use a URL such as "http://127.0.0.1:8000/".')
    return str(url)


def _is_http_url(url: object) -> bool:
    if not isinstance(url, str) or not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _environment(table: Table) -> dict[str, str]:
    """Values may be secrets, so no mistake quotes them."""
    variables = table.values.get("environment", {})
    if not isinstance(variables, dict):
        raise table.mistake("environment", 'it is not a table. Write { NAME = "value" }.')
    where = f"{table.where}.environment"
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ConfigError(
                where, f"{shown(name)} is not valid. Use letters, digits and _ in names."
            )
        if _SET_BY_KEEPQ.fullmatch(name):
            raise ConfigError(dotted(where, name), "keepq sets this variable. Remove it.")
        if not isinstance(value, str) or "\0" in value:
            raise ConfigError(dotted(where, name), "its value is not valid. Use text in quotes.")
    return variables
