"""Flags, variables and keepq.toml, checked whole and made into one value."""

from collections import abc
from pathlib import Path

from msgspec import Struct

from keepq.config.file import mistakes_in, read_tables
from keepq.config.functions import declare_functions
from keepq.config.limits import override_limits
from keepq.config.mappings import declare_mappings
from keepq.config.mistakes import Mistake
from keepq.config.queues import declare_queues
from keepq.config.settings import ServerSettings, from_environment, from_flags, from_table, merge
from keepq.model.functions import FunctionDeclaration
from keepq.model.limits import LIKE_AWS, Limits
from keepq.model.mappings import Mapping
from keepq.model.queues import QueueDeclaration


class Config(Struct, frozen=True):
    server: ServerSettings
    limits: Limits
    queues: tuple[QueueDeclaration, ...]
    functions: tuple[FunctionDeclaration, ...]
    mappings: tuple[Mapping, ...]
    has_file: bool


def load_config(
    flags: abc.Mapping[str, object],
    environment: abc.Mapping[str, str],
    default_file: Path | None = None,
    limits: abc.Mapping[str, int | bool] | None = None,
) -> Config:
    """Raises StartupError for the first mistake.

    A flag that is None was not given. `limits` holds keys that beat those of `[limits]`.
    """
    above_file = from_environment(environment), from_flags(flags)
    path = merge(*above_file).config or default_file
    directory = path.parent if path else Path()
    with mistakes_in(path):
        tables = read_tables(path) if path else {}
        server = merge(from_table(tables.get("server", {}), directory), *above_file)
        base_limits = LIKE_AWS if server.like_aws else Limits()
        file_limits = override_limits(base_limits, tables.get("limits", {}))
    if server.workers > 1 and server.database is None:
        raise Mistake(
            "workers",
            "the embedded SQLite store belongs to one process, so several cannot share it. "
            "Use --database postgresql://..., or leave out --workers.",
        )
    in_force = override_limits(file_limits, limits or {})
    with mistakes_in(path):
        queues = declare_queues(tables.get("queues", {}), server, in_force)
        functions = declare_functions(tables.get("functions", {}), directory)
        mappings = declare_mappings(tables.get("mappings", []), queues, functions, server, in_force)
    return Config(server, in_force, queues, functions, mappings, has_file=path is not None)
