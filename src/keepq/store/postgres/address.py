"""Reads a connection string as people paste it. No error here repeats a part of a password."""

import difflib
import re
import ssl
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote, urlencode

from keepq.model.errors import StartupError

_CONNECT_TIMEOUT_S = 5
_FOR_THE_DRIVER = {
    *("user", "password", "passfile", "dbname", "service", "krbsrvname", "gsslib"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "application_name", "options"),
}
_WITHOUT_EFFECT = {
    # keepq watches its connections itself, speaks UTF-8, and has only one server to choose.
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "client_encoding", "load_balance_hosts", "sslcompression"),
    *("fallback_application_name", "gssdelegation"),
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
    "sslsni": ("1",),
}
_ALIASES = {"database": "dbname", "ssl": "sslmode", "applicationname": "application_name"}
_SSL_SWITCH = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
_KEYS = {
    *("host", "hostaddr", "port", "connect_timeout"),
    *(*_FOR_THE_DRIVER, *_WITHOUT_EFFECT, *_CHOICES, *_ALIASES),
}

_SCHEME = re.compile(r"(jdbc:)?postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_FIRST_PARAMETER = re.compile(rf"[?&]({'|'.join(_KEYS)})=", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]*))(?::(\d*))?")
_PAIR = re.compile(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))\s*", re.DOTALL)


class Host(NamedTuple):
    name: str | None
    """None leaves the choice to the driver, which reads PGHOST and its kin."""
    port: int | None

    def __str__(self) -> str:
        name = self.name or "the default host"
        return f"{name} port {self.port}" if self.port else name


@dataclass(frozen=True)
class DatabaseAddress:
    hosts: tuple[Host, ...]
    connect_timeout_s: int
    dsn: str = field(repr=False)
    """All but the hosts, in the one form that asyncpg reads without surprises."""
    lacks_channel_binding: bool
    """It was required, and no check of the server's certificate stands in for it."""


def parse_address(text: str) -> DatabaseAddress:
    text = text.strip()
    if re.search(r"[\ud800-\udfff]", text):  # How Python reads such bytes from the environment.
        raise _refusal("it holds bytes that are not UTF-8.")
    scheme = _SCHEME.match(text)
    given = _checked(_pairs_of_url(text[scheme.end() :]) if scheme else _pairs_of_words(text))
    _settle_tls(given)
    timeout = given.get("connect_timeout", "0")
    if not re.fullmatch(r"-?[0-9]{1,6}", timeout):
        raise _refusal("connect_timeout must be a whole number of seconds.")
    passed = {"application_name": "keepq"} | {
        key: value for key, value in given.items() if key in _FOR_THE_DRIVER
    }
    return DatabaseAddress(
        hosts=_hosts(given),
        connect_timeout_s=int(timeout) if int(timeout) > 0 else _CONNECT_TIMEOUT_S,
        dsn="postgresql://?" + urlencode(passed),
        lacks_channel_binding=given.get("channel_binding") == "require"
        and given["sslmode"] != "verify-full",
    )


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
            raise _refusal("write each host as name, name:port or [IPv6 address]:port.")
        names.append(found[1] or found[2])
        ports.append(found[3] or "")
    pairs = [("user", user), ("dbname", name), ("host", ",".join(names)), ("port", ",".join(ports))]
    for item in filter(None, query.split("&")):
        key, equals, value = item.partition("=")
        if not equals:
            raise _refusal("write each parameter as name=value, and & in a value as %26.")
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
            raise _refusal(
                "write postgresql://user:password@host/name, or host=... dbname=... with single"
                " quotes round a value that holds a space."
            )
        pairs.append((found[1], re.sub(r"\\(.)", r"\1", found[2] or found[3] or "")))
        position = found.end()
    return pairs


def _checked(pairs: list[tuple[str, str]]) -> dict[str, str]:
    given: dict[str, str] = {}
    for spelling, value in pairs:
        key = _ALIASES.get(spelling.lower(), spelling.lower())
        if key not in _KEYS:
            # What follows a password may be the rest of it.
            name = "a parameter after the password" if "password" in given else spelling[:40]
            nearest = difflib.get_close_matches(key[:40], _KEYS, n=1)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            raise _refusal(f"keepq cannot honour {name}. Remove it.{hint}")
        if key == "sslmode":
            value = _SSL_SWITCH.get(value, value)
        if value and key in _CHOICES and value not in _CHOICES[key]:
            raise _refusal(f"keepq can honour {key} only as {', '.join(_CHOICES[key])}.")
        if value:
            given[key] = value
    return given


def _settle_tls(given: dict[str, str]) -> None:
    if given.get("sslrootcert") == "system":
        bundle = ssl.get_default_verify_paths().cafile
        if bundle is None:
            raise _refusal("this system has no certificate bundle. Give sslrootcert a file.")
        given |= {"sslrootcert": bundle, "sslmode": "verify-full"}
    if given.get("channel_binding") == "require":
        if given.get("sslmode") == "disable":
            raise _refusal("channel_binding=require needs TLS, so remove it or sslmode=disable.")
        if given.get("sslmode", "prefer") in ("allow", "prefer"):
            given["sslmode"] = "require"


def _hosts(given: dict[str, str]) -> tuple[Host, ...]:
    if "hostaddr" in given and given.get("sslmode") == "verify-full":
        raise _refusal("keepq cannot check a certificate's name with hostaddr. Give only host.")
    names = given.get("hostaddr", given.get("host", "")).split(",")
    ports = given.get("port", "").split(",")
    if len(ports) == 1:
        ports *= len(names)
    if len(ports) != len(names):
        raise _refusal("give one port, or as many as there are hosts.")
    if not all(re.fullmatch(r"[0-9]{0,5}", port) and int(port or 1) < 65536 for port in ports):
        raise _refusal("a port must be a number up to 65535.")
    return tuple(
        Host(name or None, int(port) if port else None)
        for name, port in zip(names, ports, strict=True)
    )


def _refusal(problem: str) -> StartupError:
    return StartupError(f"the database's connection string is not usable: {problem}")
