"""The `[functions.NAME]` and `[[mappings]]` tables."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from keepq.base.address import Address
from keepq.config.errors import ConfigError, check_table, dotted, shown
from keepq.config.tables import Table, given, json_text
from keepq.resources.plans import Owner
from keepq.services.lambda_.documents import (
    PAYLOAD_BYTES_MAX,
    Backoff,
    Code,
    Command,
    Endpoint,
    EventSourceMapping,
    FunctionDeclaration,
    Handler,
    Pollers,
    Program,
    VariableSource,
)
from keepq.services.lambda_.mappings import rules
from keepq.services.lambda_.rules import MEMORY_MB, TIMEOUT_S
from keepq.services.lambda_.variables import SET_BY_KEEPQ, VariableError, read_env_file, read_source
from keepq.store.records import VISIBILITY_S_MAX

_PROCESS_KEYS = ("memory", "environment", "env_file", "shared_tmp")
_KEYS_OF_KIND = {
    "handler": ("code", "runtime", "python", *_PROCESS_KEYS),
    "command": ("code", *_PROCESS_KEYS),
    "url": (),
}
_COMMON_KEYS = ("timeout", "policy", "reserved_concurrency")
_FUNCTION_KEYS = (*_KEYS_OF_KIND, *_KEYS_OF_KIND["handler"], *_COMMON_KEYS)
_RESERVED_CONCURRENCY = range(2**31)
_COMMAND_CHARACTERS_MAX = 100_000
"""Of a command that is given as text. The time to split it grows with the square of its length."""

_MAPPING_KEYS = (
    "queue",
    "function",
    "enabled",
    "batch_size",
    "batch_window",
    "max_batch_kb",
    "max_concurrency",
    "provisioned_pollers",
    "report_batch_item_failures",
    "retry_backoff",
    "filters",
    "filtered_to",
)
_MAX_CONCURRENCY = range(1, rules.MAX_CONCURRENCY.stop)
_MAX_BATCH_KB = range(1, PAYLOAD_BYTES_MAX // 1024 + 1)
_BACKOFF_MULTIPLIER_MAX = 100


def read_functions(tables: object, directory: Path) -> dict[str, FunctionDeclaration]:
    specs = {}
    for name, value in check_table("functions", tables).items():
        table = Table(dotted("functions", name), value, _FUNCTION_KEYS)
        code = _code(table, directory)
        variables, sources = _environment(table, directory)
        program = Program(
            code=code,
            environment=variables,
            variable_sources=sources,
            env_file=_env_file(table, directory),
            **given(
                shared_tmp=table.switch("shared_tmp"),
                timeout_s=table.whole_number("timeout", TIMEOUT_S),
                memory_mb=table.whole_number("memory", MEMORY_MB),
            ),
        )
        reserved = table.whole_number("reserved_concurrency", _RESERVED_CONCURRENCY)
        specs[table.where] = FunctionDeclaration(name, program, reserved)
    return specs


def _code(table: Table, directory: Path) -> Code:
    kinds = [key for key in _KEYS_OF_KIND if key in table.values]
    if not kinds:
        raise ConfigError(
            table.where, "it has nothing to run. Set one of handler, command and url."
        )
    kind = kinds[0]
    for key in table.values:
        if key not in (kind, *_KEYS_OF_KIND[kind], *_COMMON_KEYS):
            raise table.error(key, f"it does not go with {kind}. Remove one of the two.")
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
    if runtime != "python" and "python" in table.values:
        raise table.error("python", 'it does not go with runtime = "node". Remove one of the two.')
    folder, project = _folder(table, directory), str(directory.absolute())
    python = _python(table, directory)
    return Handler(runtime, handler, folder, python, "" if project == folder else project)


def _python(table: Table, directory: Path) -> str:
    text = table.text("python", 'the path of an interpreter, such as ".venv/bin/python"')
    if text is None:
        return ""
    with suppress(OSError, RuntimeError, ValueError):
        # Not resolved, since a virtualenv's interpreter is a link to one outside it.
        path = (directory / Path(text).expanduser()).absolute()
        if found := shutil.which(path / "bin/python" if path.is_dir() else path):
            return str(found)
        if "/" not in text and shutil.which(text):
            return text
    advice = "Name an interpreter or a virtualenv, relative to this file, or a command on the PATH."
    raise table.error("python", f"there is no Python at {shown(text)}. {advice}")


def _folder(table: Table, directory: Path) -> str:
    text = table.text("code", "the path of a folder") or "."
    with suppress(OSError, RuntimeError):  # pathlib raises the second for ~nobody.
        folder = (directory / Path(text).expanduser()).absolute()
        if folder.is_dir():
            return str(folder)
    raise table.error("code", f"there is no folder {shown(text)}. Name one, relative to this file.")


def _arguments(table: Table) -> tuple[str, ...]:
    command = table.values["command"]
    if isinstance(command, str) and len(command) > _COMMAND_CHARACTERS_MAX:
        raise table.error(
            "command", f"it is over {_COMMAND_CHARACTERS_MAX} characters. Use a list."
        )
    try:
        arguments = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise table.error("command", f"{error}. Correct it, or use a list.") from None
    if (
        not isinstance(arguments, list)
        or not all(isinstance(each, str) and "\0" not in each for each in arguments)
        or not (arguments and arguments[0])
    ):
        # An argument may be a password, so none is quoted.
        expected = 'text or a list of texts, such as ["./bootstrap", "--fast"]'
        raise table.error("command", f"it is not valid. Use {expected}.")
    return tuple(arguments)


def _url(table: Table) -> str:
    url = table.values["url"]
    if not is_http_url(url):
        # A URL may hold a token, so it is not quoted.
        raise table.error("url", 'it is not valid. Use a URL such as "http://127.0.0.1:8000/".')
    return str(url)


def is_http_url(url: object) -> bool:
    if not isinstance(url, str) or not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _environment(table: Table, directory: Path) -> tuple[dict[str, str], dict[str, VariableSource]]:
    """Values may be secrets, so no mistake quotes them."""
    variables = table.values.get("environment", {})
    if not isinstance(variables, dict):
        raise table.error("environment", 'it is not a table. Write { NAME = "value" }.')
    where = f"{table.where}.environment"
    sources = {}
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ConfigError(
                where, f"{shown(name)} is not valid. Use letters, digits and _ in names."
            )
        if SET_BY_KEEPQ.fullmatch(name):
            raise ConfigError(dotted(where, name), "keepq sets this variable. Remove it.")
        if isinstance(value, dict):
            sources[name] = _variable_source(dotted(where, name), value, directory)
        elif not isinstance(value, str) or "\0" in value:
            raise ConfigError(dotted(where, name), "its value is not valid. Use text in quotes.")
    return {name: value for name, value in variables.items() if name not in sources}, sources


def _variable_source(where: str, value: object, directory: Path) -> VariableSource:
    match value:
        case {"env": str(name), **others} if name and "\0" not in name and not others:
            source = VariableSource(env=name)
        case {"file": str(file), **others} if file and "\0" not in file and not others:
            source = VariableSource(file=_file(file, directory))
        case _:
            expected = 'text in quotes, { env = "NAME" } or { file = "PATH" }'
            raise ConfigError(where, f"its value is not valid. Use {expected}.")
    try:
        read_source(source)
    except VariableError as error:
        raise ConfigError(where, str(error)) from None
    return source


def _env_file(table: Table, directory: Path) -> str:
    text = table.text("env_file", 'the path of a file, such as ".env"')
    if text is None:
        return ""
    path = _file(text, directory)
    try:
        read_env_file(path)
    except VariableError as error:
        raise table.error("env_file", str(error)) from None
    return path


def _file(text: str, directory: Path) -> str:
    # Unlike pathlib's, this leaves ~nobody as it is.
    return str((directory / os.path.expanduser(text)).absolute())  # noqa: PTH111


def read_mappings(
    tables: object, owner: Owner, queues: Collection[str], functions: Collection[str]
) -> dict[str, EventSourceMapping]:
    def arn(service: str, name: str) -> str:
        return Address(owner.account, owner.region, name).arn(service)

    if not isinstance(tables, list):
        raise ConfigError("mappings", "it is not a list. Start each mapping with [[mappings]].")
    specs = {}
    for number, value in enumerate(tables, 1):
        table = Table(f"mappings[{number}]", value, _MAPPING_KEYS)
        queue = table.reference("queue", "queue", queues)
        function = table.reference("function", "function", functions)
        filtered_to_arn = None
        if "filtered_to" in table.values:
            filtered_to_arn = arn("sqs", table.reference("filtered_to", "queue", queues))
        specs[table.where] = EventSourceMapping(
            queue_arn=arn("sqs", queue),
            function_arn=arn("lambda", f"function:{function}"),
            filters=_filters(table),
            filtered_to_arn=filtered_to_arn,
            pollers=_pollers(table),
            retry_backoff=_backoff(table),
            **given(
                enabled=table.switch("enabled"),
                batch_size=table.whole_number("batch_size", rules.BATCH_SIZE),
                batch_window_s=table.whole_number("batch_window", rules.BATCH_WINDOW_S),
                max_batch_kb=table.whole_number("max_batch_kb", _MAX_BATCH_KB),
                max_concurrency=table.whole_number("max_concurrency", _MAX_CONCURRENCY),
                report_batch_item_failures=table.switch("report_batch_item_failures"),
            ),
        )
    return specs


def _filters(table: Table) -> tuple[str, ...]:
    patterns = table.values.get("filters", [])
    if not isinstance(patterns, list):
        raise table.wrong("filters", 'a list such as [{ body = { kind = ["photo"] } }]')
    return tuple(
        _pattern_text(f"{table.where}.filters[{number}]", pattern)
        for number, pattern in enumerate(patterns, 1)
    )


def _pattern_text(where: str, pattern: object) -> str:
    text = json_text(where, pattern)
    if len(text) not in rules.PATTERN_CHARACTERS:
        most = rules.PATTERN_CHARACTERS[-1]
        raise ConfigError(where, f"it is over {most} characters as JSON. Split it into several.")
    return text


def _options(table: Table, key: str, keys: Sequence[str]) -> Table | None:
    """A key that is false, true for the defaults, or a table."""
    value = table.values.get(key, False)
    if value is False:
        return None
    if value is not True and not isinstance(value, dict):
        raise table.wrong(key, f"true, or a table of {', '.join(keys)}")
    return Table(f"{table.where}.{key}", {} if value is True else value, keys)


def _pollers(table: Table) -> Pollers | None:
    options = _options(table, "provisioned_pollers", ("minimum", "maximum"))
    if options is None:
        return None
    return Pollers(
        **given(
            minimum=options.whole_number("minimum", rules.MINIMUM_POLLERS),
            maximum=options.whole_number("maximum", rules.MAXIMUM_POLLERS),
        )
    )


def _backoff(table: Table) -> Backoff | None:
    options = _options(table, "retry_backoff", ("initial", "multiplier", "max"))
    if options is None:
        return None
    backoff = Backoff(
        **given(
            initial_s=options.number("initial", 0.001, VISIBILITY_S_MAX),
            multiplier=options.number("multiplier", 1, _BACKOFF_MULTIPLIER_MAX),
            max_s=options.number("max", 0.001, VISIBILITY_S_MAX),
        )
    )
    if backoff.initial_s > backoff.max_s:
        problem = f"initial is above max ({backoff.max_s}). Lower it, or raise max."
        raise ConfigError(options.where, problem)
    return backoff
