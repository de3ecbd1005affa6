"""The server's settings. Each field is a flag, a `KEEPQ_*` variable and a key under `[server]`."""

import re
from collections.abc import Callable, Mapping
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
from msgspec import Meta, Struct

from keepq.config.errors import ConfigError, check_table, dotted, wrong_value
from keepq.telemetry.logs import LogFormat


class Help(NamedTuple):
    text: str
    metavar: str | None = None
    """None for a switch, which takes no value."""
    expected: str = "true or false"


_PUBLIC_URL = (
    r"\Ahttps?://(\[[0-9A-Fa-f:.]+\]|([\w.-]|\{region\})+)(:\d{1,5})?(/([\w./~%-]|\{region\})*)?\Z"
)
_CONNECTION_STRING = re.compile(r"postgres(ql)?(\+\w+)?://|\bpassword\s*=")
_HostName = Annotated[str, Meta(pattern=r"(?a)\A[\w.-]+\Z")]


class ServerSettings(Struct, frozen=True, kw_only=True):
    host: Annotated[
        str,
        Meta(pattern=r"\A[\w.:%\[\]-]+\Z"),
        Help("Address to listen on.", "ADDRESS", "an IP address or a host name"),
    ] = "127.0.0.1"
    port: Annotated[
        int,
        Meta(ge=0, le=65535),
        Help("Port to listen on; 0 picks a free one.", "PORT", "a number from 0 to 65535"),
    ] = 9324
    config: Annotated[
        Path | None,
        Help("Configuration file; by default ./keepq.toml, if it exists.", "FILE", "a path"),
    ] = None
    template: Annotated[
        Path | None,
        Help("CloudFormation or SAM template, or cdk.out folder, to run.", "PATH", "a path"),
    ] = None
    parameter: Annotated[
        tuple[str, ...],
        Help("A parameter of the template. May be repeated.", "NAME=VALUE", '["NAME=VALUE"]'),
    ] = ()
    data: Annotated[
        Path,
        Help("Directory that holds queues and messages.", "DIR", "a path"),
    ] = Path("keepq-data")
    database: Annotated[
        Annotated[str, Meta(pattern=r"\S")] | None,
        Help("PostgreSQL database that the nodes of a cluster share.", "URL", "postgresql://..."),
    ] = None
    ephemeral: Annotated[
        bool,
        Help("Keep everything in memory, and lose it on exit."),
    ] = False
    test_controls: Annotated[
        bool,
        Help("With --ephemeral, let tests move the clock, wait and reset over HTTP."),
    ] = False
    account_id: Annotated[
        str,
        Meta(pattern=r"\A[0-9]{12}\Z"),
        Help("Account in queue URLs and ARNs.", "ID", '12 digits as text, such as "000000000000"'),
    ] = "000000000000"
    region: Annotated[
        str,
        Meta(pattern=r"\A[a-z0-9][a-z0-9-]{0,62}\Z"),
        Help("Region of requests that name none.", "REGION", "a name such as us-east-1"),
    ] = "us-east-1"
    public_url: Annotated[
        Annotated[str, Meta(pattern="(?a)" + _PUBLIC_URL)] | None,
        Help(
            "Base of queue URLs, which may hold {region}; by default the request's own.",
            "URL",
            "a URL such as https://sqs.{region}.example.com",
        ),
    ] = None
    like_aws: Annotated[
        bool,
        Help("Turn on AWS's quotas and traps."),
    ] = False
    tls_cert: Annotated[
        Path | None,
        Help("Serve HTTPS with this certificate chain, in PEM.", "FILE", "a path"),
    ] = None
    tls_key: Annotated[
        Path | None,
        Help("The certificate's private key, in PEM.", "FILE", "a path"),
    ] = None
    trusted_proxy: Annotated[
        tuple[str, ...],
        Help(
            "A proxy whose forwarded headers are believed. May be repeated.",
            "ADDRESS",
            "IP addresses or networks, such as 10.0.0.7 or 10.0.0.0/8",
        ),
    ] = ()
    master_key_file: Annotated[
        Path | None,
        Help(
            "The key that encrypts stored data; by default one in the data directory.",
            "FILE",
            "a path",
        ),
    ] = None
    no_auth: Annotated[
        bool,
        Help("Let in anyone who can reach the port. For private networks only."),
    ] = False
    allow_host: Annotated[
        tuple[_HostName, ...],
        Help(
            "With --no-auth, a dotted host name that clients use. May be repeated.",
            "NAME",
            "host names without scheme or port, such as queue.example.com",
        ),
    ] = ()
    allow_code_upload: Annotated[
        bool,
        Help("Let callers create and change functions, which run as the server's user."),
    ] = False
    workers: Annotated[
        int,
        Meta(ge=1, le=256),
        Help("With --database, how many nodes to run on the port.", "N", "a number from 1 to 256"),
    ] = 1
    log_format: Annotated[
        LogFormat,
        Help("Write the log as text, or as one JSON object a line.", "FORMAT", "text or json"),
    ] = "text"
    log_function_output: Annotated[
        bool,
        Help("Also write what functions print to this log. It may quote messages."),
    ] = False


class Setting(NamedTuple):
    """One field of ServerSettings, under its three names."""

    key: str
    type: Any
    default: Any
    help: Help

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def variable(self) -> str:
        return "KEEPQ_" + self.key.upper()

    @property
    def repeats(self) -> bool:
        return isinstance(self.default, tuple)

    def parse(self, value: object, where: str, *, base: Path, strict: bool) -> object:
        def to_path(_: object, text: Any) -> Path:
            if not text or "\0" in str(text):
                raise ValueError
            return base / Path(text).expanduser()

        if self.key == "parameter":  # Its values may be secrets, and have commas and spaces.
            pairs = re.split(r",\s*(?=[\w:-]+=)", value) if isinstance(value, str) else value
            if not isinstance(pairs, list) or not all(isinstance(each, str) for each in pairs):
                raise ConfigError(where, f"use a list such as {self.help.expected}")
            return tuple(pairs)
        if self.key != "database" and _CONNECTION_STRING.search(str(value)):
            raise ConfigError(where, "this is a connection string. Give it to --database.")
        given = value
        if self.repeats and isinstance(value, str | list):
            names = value.split(",") if isinstance(value, str) else value
            given = [name.strip() if isinstance(name, str) else name for name in names]
        try:
            parsed = msgspec.convert(given, self.type, strict=strict, dec_hook=to_path)
            if self.key == "trusted_proxy":
                return tuple(str(ip_network(each)) for each in parsed)
            return parsed
        except (ValueError, RuntimeError):  # pathlib raises the second for ~nobody.
            if self.key == "database":  # The value may hold a password.
                raise ConfigError(where, f"use text such as {self.help.expected}") from None
            raise wrong_value(where, value, self.help.expected) from None


SETTINGS = {
    field.name: Setting(field.name, field.type, field.default, get_args(field.type)[-1])
    for field in msgspec.structs.fields(ServerSettings)
}
_STORES = ("data", "database", "ephemeral")

Level = dict[str, Any]
"""The checked settings that one source gives."""


def from_flags(flags: Mapping[str, object]) -> Level:
    given = {key: value for key, value in flags.items() if value is not None}
    return _level(given, lambda setting: setting.flag, base=Path(), strict=False)


def from_environment(environment: Mapping[str, str]) -> Level:
    # Compose files and systemd units leave a variable empty to mean that it is not set.
    given = {key: environment.get(setting.variable) for key, setting in SETTINGS.items()}
    given = {key: value for key, value in given.items() if value}
    if (given.get("port") or "").startswith("tcp://"):
        del given["port"]  # Kubernetes sets it so in each pod beside a Service named keepq.
    return _level(given, lambda setting: setting.variable, base=Path(), strict=False)


def from_table(table: object, directory: Path) -> Level:
    given: dict[str, object] = {}
    for spelling, value in check_table("server", table).items():
        key = spelling.replace("-", "_")
        if key in given:
            raise ConfigError(dotted("server", spelling), f"{key} is set twice. Remove one.")
        given[key] = value
    if "config" in given:
        raise ConfigError("server.config", "one file cannot name another. Use --config instead.")
    check_table("server", given, SETTINGS.keys() - {"config"})
    return _level(given, lambda setting: f"server.{setting.key}", base=directory, strict=True)


def _level(
    given: Mapping[str, object], name: Callable[[Setting], str], *, base: Path, strict: bool
) -> Level:
    level = {
        key: SETTINGS[key].parse(value, name(SETTINGS[key]), base=base, strict=strict)
        for key, value in given.items()
    }
    stores = [name(SETTINGS[key]) for key in _STORES if level.get(key)]
    if len(stores) > 1:
        raise ConfigError(" and ".join(stores), "each chooses a store. Keep only one.")
    return level


def merge(*lowest_first: Level) -> ServerSettings:
    merged: Level = {}
    for level in lowest_first:
        if any(level.get(key) for key in _STORES):
            merged = {key: value for key, value in merged.items() if key not in _STORES}
        merged |= level
    return ServerSettings(**merged)
