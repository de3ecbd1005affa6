"""The server's settings and limits: flags, variables and keepq.toml, checked and made one value."""

import os
import re
import secrets
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from msgspec.inspect import IntType, type_info

from keepq.base.limits import LIKE_AWS, Limits, Misbehaviour
from keepq.config.errors import ConfigError, check_table, wrong_value
from keepq.config.file import DECLARATION_TABLES, errors_in, read_tables
from keepq.config.settings import ServerSettings, from_environment, from_flags, from_table, merge
from keepq.config.tables import Table, given
from keepq.resources.plans import Specs

# These come from variables only, which no other user of the machine can read.
ID_VARIABLE = "KEEPQ_ADMIN_ACCESS_KEY_ID"
SECRET_VARIABLE = "KEEPQ_ADMIN_SECRET_ACCESS_KEY"
TOKEN_VARIABLE = "KEEPQ_METRICS_TOKEN"

_SECRET_PARAMETER = re.compile(r"\b(?:passfile|sslkey)='?([^&\s']+)")
_SECRET_VARIABLES = ("PGPASSFILE", "PGSSLKEY", "PGSERVICEFILE")
_LIMIT_TYPES = {field.name: field.type for field in msgspec.structs.fields(Limits)}
_RATES = ("duplicates", "reordering", "empty_polls")
_SEEDS = range(2**63 - 1)
_DRAWN_SEEDS = 1_000_000
"""Few enough digits to type."""


TEMPLATE_NAMES = ("template.yaml", "template.yml", "template.json")


class TemplateFile(Struct, frozen=True, kw_only=True):
    stack_name: str
    path: Path
    text: str
    project_folder: Path
    region: str | None = None
    """If its app names one."""
    parameters: dict[str, str] = {}
    tags: dict[str, str] = {}
    other_files: tuple[Path, ...] = ()
    """Those that the rest was read from."""


class Config(Struct, frozen=True, kw_only=True):
    server: ServerSettings
    limits: Limits
    misbehaviour: Misbehaviour | None
    misbehaviour_keys: dict[str, float]
    """As they were given, so without a seed that was drawn."""
    admin_key: tuple[str, str] | None
    """An access key's id and secret."""
    metrics_token: str | None
    file: Path | None
    file_is_empty: bool = False
    file_names_database: bool = False
    """So it may hold a password."""
    tables: dict[str, Any]
    """Those of the file that declare resources, as they were written."""
    specs: Specs | None = None
    """What `keepq.declarations.toml` has made of them. None without a file."""
    templates: tuple[TemplateFile, ...] = ()
    """The stacks at `server.template`."""
    endpoint_variables: dict[str, str] = {}
    """What it has made of `[endpoints]`."""

    def secret_paths(self) -> list[Path]:
        """The files and folders that hold the server's data or secrets."""
        server = self.server
        paths = [server.master_key_file, server.tls_key]
        if server.database is not None:
            paths += [Path(unquote(each)) for each in _SECRET_PARAMETER.findall(server.database)]
            paths += [Path(os.environ[name]) for name in _SECRET_VARIABLES if os.environ.get(name)]
        elif not server.ephemeral:
            paths.append(server.data)
        if self.file_names_database:
            paths.append(self.file)
        return [path.absolute() for path in paths if path is not None]


def load_settings(
    flags: Mapping[str, object],
    environment: Mapping[str, str],
    default_file: Path | None = None,
    limits: Mapping[str, int | bool] | None = None,
    misbehaviour: Mapping[str, float] | None = None,
    not_from_file: Container[str] = (),
    find_template: Callable[[], Path | None] | None = None,
) -> Config:
    """Raises StartupError for the first mistake.

    A flag that is None was not given. The keys in `limits` and `misbehaviour` beat the file's.
    """
    above_file = from_environment(environment), from_flags(flags)
    path = merge(*above_file).config or default_file
    directory = path.parent if path else Path()
    with errors_in(path):
        content = read_tables(path) if path else {}
        tables = content or {}
        in_file = from_table(tables.get("server", {}), directory)
        in_file = {key: value for key, value in in_file.items() if key not in not_from_file}
        server = merge(in_file, *above_file)
        base_limits = LIKE_AWS if server.like_aws else Limits()
        file_limits = _override_limits(base_limits, tables.get("limits", {}))
        file_misbehaviour = _misbehaviour_keys(tables.get("misbehaviour", {}))
    if server.workers > 1 and server.database is None:
        raise ConfigError(
            "workers",
            "the embedded SQLite store belongs to one process, so several cannot share it. "
            "Use --database postgresql://..., or leave out --workers.",
        )
    if server.test_controls and not server.ephemeral:
        raise ConfigError(
            "--test-controls", "it lets callers erase everything, so it needs --ephemeral."
        )
    if server.template is None and find_template and "functions" not in tables:
        server = msgspec.structs.replace(server, template=find_template())
    if server.parameter and server.template is None:
        raise ConfigError("--parameter", "it is for a template. Add --template PATH.")
    if (server.tls_cert is None) != (server.tls_key is None):
        raise ConfigError("--tls-cert and --tls-key", "only one is set. Set both, or neither.")
    if server.database is not None and server.master_key_file is None:
        raise ConfigError(
            "--database",
            "a cluster needs --master-key-file, with the same key on every node. "
            "Make one with: openssl rand -base64 32 > master.key",
        )
    admin_key = _admin_key_in(environment)
    if admin_key and server.no_auth:
        raise ConfigError(
            f"--no-auth and {ID_VARIABLE}",
            "one lets anyone in, and the other only those with a key. Keep only one.",
        )
    in_force = _override_limits(file_limits, limits or {})
    misbehaviour_keys = file_misbehaviour | _misbehaviour_keys(misbehaviour or {})
    return Config(
        server=server,
        limits=in_force,
        misbehaviour=_misbehaviour_of(misbehaviour_keys),
        misbehaviour_keys=misbehaviour_keys,
        file=path,
        file_is_empty=content is None,
        file_names_database="database" in tables.get("server", {}),
        tables={name: tables[name] for name in DECLARATION_TABLES if name in tables},
        admin_key=admin_key,
        metrics_token=_metrics_token_in(environment),
    )


def _override_limits(base: Limits, table: object) -> Limits:
    overrides = check_table("limits", table, _LIMIT_TYPES)
    for key, value in overrides.items():
        try:
            msgspec.convert(value, _LIMIT_TYPES[key])
        except msgspec.ValidationError:
            raise wrong_value(f"limits.{key}", value, _expected_limit(key)) from None
    return msgspec.structs.replace(base, **overrides)


def _expected_limit(key: str) -> str:
    kind = type_info(_LIMIT_TYPES[key])
    if isinstance(kind, IntType):
        return f"a whole number from {kind.ge} to {kind.le}"
    return "true or false"


def _misbehaviour_keys(value: object) -> dict[str, float]:
    """The keys that the table sets, checked."""
    table = Table("misbehaviour", value, ("seed", *_RATES))
    rates = {name: table.number(name, 0, 1) for name in _RATES}
    return given(seed=table.whole_number("seed", _SEEDS), **rates)


def _misbehaviour_of(keys: dict[str, float]) -> Misbehaviour | None:
    rates = {name: keys[name] for name in _RATES if keys.get(name)}
    seed = int(keys.get("seed", secrets.randbelow(_DRAWN_SEEDS)))
    return Misbehaviour(seed=seed, **rates) if rates else None


def _admin_key_in(environment: Mapping[str, str]) -> tuple[str, str] | None:
    """No mistake quotes a value, since the two may have been swapped."""
    # A secret that was mounted from a file often ends in a line break.
    key_id = environment.get(ID_VARIABLE, "").strip()
    secret = environment.get(SECRET_VARIABLE, "").strip()
    if not key_id and not secret:
        return None
    if not key_id or not secret:
        given, missing = (
            (ID_VARIABLE, SECRET_VARIABLE) if key_id else (SECRET_VARIABLE, ID_VARIABLE)
        )
        raise ConfigError(given, f"it is set without {missing}. Set both, or neither.")
    if not re.fullmatch(r"[\w.@+=-]{1,128}", key_id, re.ASCII):
        raise ConfigError(ID_VARIABLE, "it is not valid. Use up to 128 letters, digits and _.@+=-")
    if not secret.isprintable():
        raise ConfigError(SECRET_VARIABLE, "it is not valid. Use printable text on one line.")
    return key_id, secret


def _metrics_token_in(environment: Mapping[str, str]) -> str | None:
    token = environment.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise ConfigError(TOKEN_VARIABLE, "it is not valid. Use printable ASCII without spaces.")
    return token or None
