"""Reads a connection string as people paste it. No error here repeats a part of a password.

As in libpq, each parameter comes from the string, or else the service file, or else its variable.
All of that is settled here, since the driver's own rules are weaker.
"""

import difflib
import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from keepq.store.postgres.libpq import (
    VARIABLES,
    VERSIONS,
    home_file,
    refusal,
    service_pairs,
    settled_mode,
    stored_password,
    system_user,
    unescaped,
)

DEFAULT_PORT = 5432
_CONNECT_TIMEOUT_S = 5
_FREE_TEXT = {
    *("host", "hostaddr", "port", "connect_timeout", "user", "password", "passfile", "dbname"),
    *("service", "krbsrvname", "application_name", "options"),
    *("sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslcrldir"),
}
_BEYOND_THE_DRIVER = {"require_auth", "requirepeer"}
_WITHOUT_EFFECT = {
    # keepq watches its connections itself, speaks UTF-8, and has only one server to choose.
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "client_encoding", "load_balance_hosts", "sslcompression"),
    *("fallback_application_name", "gssdelegation", "max_protocol_version"),
    # What providers add for other drivers' pools. A pooler is detected, and the schema is fixed.
    *("pgbouncer", "pool_mode", "supa", "schema", "currentschema", "connection_limit"),
    *("pool_timeout", "pool_max_conns", "pool_min_conns", "socket_timeout", "preparethreshold"),
    *("statement_cache_size", "prepared_statement_cache_size", "default_query_exec_mode"),
}
_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer", "require"),
    "target_session_attrs": ("any", "primary", "read-write"),
    "gssencmode": ("disable", "prefer"),
    "gsslib": ("gssapi", "sspi"),
    "sslsni": ("1",),
    "sslcertmode": ("disable", "allow"),
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": tuple(VERSIONS),
    "ssl_max_protocol_version": tuple(VERSIONS),
    "min_protocol_version": ("3.0",),
}
_ALIASES = {
    "database": "dbname",
    "ssl": "sslmode",
    "requiressl": "sslmode",
    "applicationname": "application_name",
}
_SSL_SWITCH = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
_KEYS = {*_FREE_TEXT, *_BEYOND_THE_DRIVER, *_WITHOUT_EFFECT, *_CHOICES, *_ALIASES}

_SCHEME = re.compile(r"(jdbc:)?postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_FIRST_PARAMETER = re.compile(rf"[?&]({'|'.join(_KEYS)})=", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]*))(?::(\d*))?")
_PAIR = re.compile(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))\s*", re.DOTALL)


class Host(NamedTuple):
    name: str | None
    """None stands for the usual socket directories, and then localhost."""
    port: int | None

    def __str__(self) -> str:
        name = self.name or "the default host"
        return f"{name} port {self.port}" if self.port else name


@dataclass(frozen=True)
class DatabaseAddress:
    hosts: tuple[Host, ...]
    connect_timeout_s: int
    parameters: dict[str, str] = field(repr=False)
    """By libpq's names. `user`, `dbname` and `sslmode` are always there."""

    def password_for(self, host: Host) -> str:
        """The password file is read anew each time, since passwords are rotated."""
        given = self.parameters
        if "password" in given:
            return given["password"]
        # With hostaddr, the file goes by the host's name.
        named = dict(zip(self.hosts, given.get("host", "").split(","), strict=False))
        name = named.get(host) or host.name or "localhost"
        return stored_password(
            given.get("passfile") or home_file(".pgpass"),
            {name, "localhost"} if name.startswith("/") else {name},
            host.port or DEFAULT_PORT,
            given["dbname"],
            given["user"],
        )


def parse_address(text: str) -> DatabaseAddress:
    text = text.strip()
    if re.search(r"[\ud800-\udfff]", text):  # How Python reads such bytes from the environment.
        raise refusal("it holds bytes that are not UTF-8.")
    scheme = _SCHEME.match(text)
    given = _checked(_pairs_of_url(text[scheme.end() :]) if scheme else _pairs_of_words(text))
    if service := given.get("service") or os.environ.get("PGSERVICE"):
        given = _checked(service_pairs(service), " in the service file") | given
    for variable, key in VARIABLES.items():
        if key not in given:
            given |= _checked([(key, os.environ.get(variable, ""))], f" from {variable}")
    if os.environ.get("PGREQUIRESSL", "").startswith("1"):
        given.setdefault("sslmode", "require")
    given["sslmode"] = settled_mode(given)
    given["user"] = given.get("user") or system_user()
    given.setdefault("dbname", given["user"])
    timeout = given.get("connect_timeout", "0").strip()
    if not re.fullmatch(r"[-+]?[0-9]{1,6}", timeout):
        raise refusal("connect_timeout must be a whole number of seconds.")
    timeout_s = int(timeout) if int(timeout) > 0 else _CONNECT_TIMEOUT_S
    return DatabaseAddress(_hosts(given), timeout_s, given)


def _pairs_of_url(text: str) -> list[tuple[str, str]]:
    # People leave @ / ? and # unescaped in passwords, so the last @ before the query ends it.
    parameter = _FIRST_PARAMETER.search(text)
    at = text.rfind("@", 0, parameter.start() if parameter else len(text))
    user, _, password = text[: max(at, 0)].partition(":")
    location, _, query = text[at + 1 :].partition("?")
    authority, _, name = location.partition("/")
    names, ports = [], []
    for host in authority.split(","):
        found = _HOST_AND_PORT.fullmatch(host)
        if found is None or "@" in host:
            raise refusal("write each host as name, name:port or [IPv6 address]:port.")
        names.append(found[1] or found[2])
        ports.append(found[3] or "")
    pairs = [("user", user), ("dbname", name), ("host", ",".join(names)), ("port", ",".join(ports))]
    for item in filter(None, query.split("&")):
        key, equals, value = item.partition("=")
        if not equals:
            raise refusal("write each parameter as name=value, and & in a value as %26.")
        pairs.append((key, value))
    if not any(key == "password" for key, _ in pairs):
        pairs.append(("password", password))
    return [(key, unquote(value)) for key, value in pairs]


def _pairs_of_words(text: str) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    position = 0
    while position < len(text) or not pairs:
        found = _PAIR.match(text, position)
        if found is None:
            raise refusal(
                "write postgresql://user:password@host/name, or host=... dbname=... with single"
                " quotes round a value that holds a space."
            )
        pairs.append((found[1], unescaped(found[2] or found[3] or "")))
        position = found.end()
    return pairs


def _checked(pairs: list[tuple[str, str]], origin: str = "") -> dict[str, str]:
    given: dict[str, str] = {}
    for spelling, value in pairs:
        key = _ALIASES.get(spelling.lower(), spelling.lower())
        if key not in _KEYS:
            # What follows a password may be the rest of it.
            name = "a parameter after the password" if "password" in given else spelling[:40]
            nearest = difflib.get_close_matches(key[:40], _KEYS, n=1)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            raise refusal(f"keepq cannot honour {name}{origin}. Remove it.{hint}")
        if value and key in _BEYOND_THE_DRIVER:
            raise refusal(
                f"keepq cannot honour {key}{origin}. Remove it, and prove who the server is with"
                " sslmode=verify-full."
            )
        if key == "sslmode":
            value = _SSL_SWITCH.get(value, value)
            if spelling.lower() != key and given.get(key, "").startswith("verify"):
                continue  # A mere switch takes no check away.
            if spelling.lower() == "requiressl" and value == "disable":
                value = "prefer"
        if value and key in _CHOICES and value not in _CHOICES[key]:
            raise refusal(f"keepq can honour {key}{origin} only as {', '.join(_CHOICES[key])}.")
        if value:
            given[key] = value
    return given


def _hosts(given: dict[str, str]) -> tuple[Host, ...]:
    names = given.get("host", "").split(",")
    if "hostaddr" in given:
        if given["sslmode"] == "verify-full":
            raise refusal("keepq cannot check a certificate's name with hostaddr. Give only host.")
        addresses = given["hostaddr"].split(",")
        if "host" not in given:
            names = addresses
        if len(names) != len(addresses):
            raise refusal("give as many values of hostaddr as of host.")
        names = [address or name for address, name in zip(addresses, names, strict=True)]
    if given.get("channel_binding") == "require" and any(name[:1] in "/" for name in names):
        raise refusal("channel_binding=require needs TLS, so name a host that is not a socket.")
    ports = given.get("port", "").split(",")
    if len(ports) == 1:
        ports *= len(names)
    if len(ports) != len(names):
        raise refusal("give one port, or as many as there are hosts.")
    if not all(re.fullmatch(r"[0-9]{0,5}", port) and int(port or 1) < 65536 for port in ports):
        raise refusal("a port must be a number up to 65535.")
    return tuple(
        Host(name or None, int(port) if port else None)
        for name, port in zip(names, ports, strict=True)
    )
