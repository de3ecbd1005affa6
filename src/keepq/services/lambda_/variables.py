"""Variables that each node reads from its own environment and files, so that none is stored.

Their values are secrets, so no mistake quotes one.
"""

import io
import os
import re
from pathlib import Path

from keepq.services.lambda_.documents import Program, VariableSource

# Unlike the API, the file may set a region and credentials: nothing else can give a handler any.
SET_BY_KEEPQ = re.compile(
    r"AWS_LAMBDA_(RUNTIME_API|INITIALIZATION_TYPE|FUNCTION_\w+|LOG_(GROUP|STREAM)_NAME)"
    r"|LAMBDA_(TASK_ROOT|RUNTIME_DIR)"
)
_FILE_BYTES_MAX = 128_000
"""Linux starts no program with a variable of 128 KiB."""
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_REFERENCE = re.compile(r"\$\{(\w+)\}")


class VariableError(Exception):
    pass


def read_variables(program: Program, given: dict[str, str]) -> dict[str, str]:
    """`given` has those that are written out, which beat the `env_file`."""
    from_file = read_env_file(program.env_file) if program.env_file else {}
    named = {name: read_source(source) for name, source in program.variable_sources.items()}
    return from_file | given | named


def read_source(source: VariableSource) -> str:
    if source.file:
        return _text_of(source.file).rstrip("\r\n")
    if source.env not in os.environ:
        raise VariableError(f"the server has no variable {source.env}. Set it, and start again.")
    return os.environ[source.env]


def read_env_file(path: str) -> dict[str, str]:
    # The parser itself, since `dotenv_values` skips wrong lines and reads the server's variables.
    from dotenv.parser import parse_stream

    variables: dict[str, str] = {}
    for name, value, (text, first_line), is_wrong in parse_stream(
        io.StringIO(_text_of(path), newline=None)
    ):
        blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
        where = f"line {first_line + blank_lines} of {path}"
        if name is None and not is_wrong:
            continue
        if name is None or value is None or not _NAME.fullmatch(name):
            raise VariableError(f"{where} is not valid. Write NAME=value, and close any quotes.")
        if SET_BY_KEEPQ.fullmatch(name):
            raise VariableError(f"{where} has {name}, which keepq sets. Remove it.")
        is_literal = text.partition("=")[2].lstrip().startswith("'")
        variables[name] = value if is_literal else _expanded(value, variables, where)
    return variables


def _expanded(value: str, earlier: dict[str, str], where: str) -> str:
    added = sum(len(earlier.get(name, "")) for name in _REFERENCE.findall(value))
    if added and added + sum(map(len, earlier.values())) > _FILE_BYTES_MAX:
        raise VariableError(f"{where} takes the values past {_FILE_BYTES_MAX:,} characters.")
    return _REFERENCE.sub(lambda found: earlier.get(found[1], found[0]), value)


def _text_of(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(_FILE_BYTES_MAX + 1)
    except OSError as error:
        raise VariableError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > _FILE_BYTES_MAX:
        raise VariableError(f"{path} is over {_FILE_BYTES_MAX:,} bytes. Give its path instead.")
    not_text = VariableError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if b"\0" in content:
        raise not_text
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_text from None
