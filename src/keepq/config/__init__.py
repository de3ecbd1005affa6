"""Flags, variables and keepq.toml, checked whole and made into one value."""

from collections import abc
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from keepq.base.limits import LIKE_AWS, Limits, Misbehaviour
from keepq.config.admin_key import ID_VARIABLE, admin_key_in
from keepq.config.errors import ConfigError
from keepq.config.file import errors_in, read_tables
from keepq.config.limits import override_limits
from keepq.config.metrics_token import metrics_token_in
from keepq.config.misbehaviour import misbehaviour_keys, misbehaviour_of
from keepq.config.settings import ServerSettings, from_environment, from_flags, from_table, merge
from keepq.services.events.documents import BusDeclaration
from keepq.services.lambda_.documents import EventSourceMapping, FunctionDeclaration
from keepq.services.sns.documents import TopicDeclaration
from keepq.services.sqs.documents import QueueDeclaration


class Config(Struct, frozen=True, kw_only=True):
    server: ServerSettings
    limits: Limits
    queues: tuple[QueueDeclaration, ...] = ()
    functions: tuple[FunctionDeclaration, ...] = ()
    mappings: tuple[EventSourceMapping, ...] = ()
    topics: tuple[TopicDeclaration, ...] = ()
    buses: tuple[BusDeclaration, ...] = ()
    misbehaviour: Misbehaviour | None
    has_file: bool
    admin_key: tuple[str, str] | None
    """An access key's id and secret."""
    metrics_token: str | None


def load_config(
    flags: abc.Mapping[str, object],
    environment: abc.Mapping[str, str],
    default_file: Path | None = None,
    limits: abc.Mapping[str, int | bool] | None = None,
    misbehaviour: abc.Mapping[str, float] | None = None,
    not_from_file: abc.Container[str] = (),
) -> Config:
    """Raises StartupError for the first mistake.

    A flag that is None was not given. The keys in `limits` and `misbehaviour` beat the file's.
    """
    above_file = from_environment(environment), from_flags(flags)
    path = merge(*above_file).config or default_file
    directory = path.parent if path else Path()
    with errors_in(path):
        tables = read_tables(path) if path else {}
        in_file = from_table(tables.get("server", {}), directory)
        in_file = {key: value for key, value in in_file.items() if key not in not_from_file}
        server = merge(in_file, *above_file)
        base_limits = LIKE_AWS if server.like_aws else Limits()
        file_limits = override_limits(base_limits, tables.get("limits", {}))
        file_misbehaviour = misbehaviour_keys(tables.get("misbehaviour", {}))
    if server.workers > 1 and server.database is None:
        raise ConfigError(
            "workers",
            "the embedded SQLite store belongs to one process, so several cannot share it. "
            "Use --database postgresql://..., or leave out --workers.",
        )
    if (server.tls_cert is None) != (server.tls_key is None):
        raise ConfigError("--tls-cert and --tls-key", "only one is set. Set both, or neither.")
    if server.database is not None and server.master_key_file is None:
        raise ConfigError(
            "--database",
            "a cluster needs --master-key-file, with the same key on every node. "
            "Make one with: openssl rand -base64 32 > master.key",
        )
    admin_key = admin_key_in(environment)
    if admin_key and server.no_auth:
        raise ConfigError(
            f"--no-auth and {ID_VARIABLE}",
            "one lets anyone in, and the other only those with a key. Keep only one.",
        )
    in_force = override_limits(file_limits, limits or {})
    config = Config(
        server=server,
        limits=in_force,
        misbehaviour=misbehaviour_of(file_misbehaviour | misbehaviour_keys(misbehaviour or {})),
        has_file=path is not None,
        admin_key=admin_key,
        metrics_token=metrics_token_in(environment),
    )
    with errors_in(path):
        return _with_declarations(config, tables, directory)


def _with_declarations(config: Config, tables: abc.Mapping[str, Any], directory: Path) -> Config:
    """The reader of a table is loaded only if the file has that table."""
    server, limits = config.server, config.limits
    if "queues" in tables:
        from keepq.declarations.toml.queues import declare_queues

        config = structs.replace(config, queues=declare_queues(tables["queues"], server, limits))
    queues = config.queues
    if "functions" in tables:
        from keepq.declarations.toml.functions import declare_functions

        functions = declare_functions(tables["functions"], directory)
        config = structs.replace(config, functions=functions)
    if "mappings" in tables:
        from keepq.declarations.toml.mappings import declare_mappings

        mappings = declare_mappings(tables["mappings"], queues, config.functions, server, limits)
        config = structs.replace(config, mappings=mappings)
    if "topics" in tables:
        from keepq.declarations.toml.topics import declare_topics

        config = structs.replace(config, topics=declare_topics(tables["topics"], queues))
    if "buses" in tables:
        from keepq.declarations.toml.buses import declare_buses

        config = structs.replace(config, buses=declare_buses(tables["buses"], queues, server))
    return config
