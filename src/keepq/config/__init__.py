"""Flags, variables and keepq.toml, checked whole and made into one value."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from keepq.config.file import mistakes_in, read_tables
from keepq.config.limits import override_limits
from keepq.config.queues import declare_queues
from keepq.config.settings import ServerSettings, from_environment, from_flags, from_table, merge
from keepq.model.limits import LIKE_AWS, Limits
from keepq.model.queues import QueueDeclaration


class Config(Struct, frozen=True):
    server: ServerSettings
    limits: Limits
    queues: tuple[QueueDeclaration, ...]


def load_config(
    flags: Mapping[str, object], environment: Mapping[str, str], default_file: Path | None = None
) -> Config:
    """Raises StartupError for the first mistake. A flag that is None was not given."""
    above_file = from_environment(environment), from_flags(flags)
    path = merge(*above_file).config or default_file
    with mistakes_in(path):
        tables = read_tables(path) if path else {}
        in_file = from_table(tables.get("server", {}), path.parent) if path else {}
        server = merge(in_file, *above_file)
        base_limits = LIKE_AWS if server.like_aws else Limits()
        limits = override_limits(base_limits, tables.get("limits", {}))
        return Config(server, limits, declare_queues(tables.get("queues", {}), server, limits))
