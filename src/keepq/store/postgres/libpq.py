"""What libpq does beyond the connection string: its variables, its files and its TLS checks."""

import getpass
import logging
import os
import re
import ssl
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from keepq.base.errors import StartupError

VARIABLES = {
    "PGDATABASE": "dbname",
    "PGAPPNAME": "application_name",
    "PGCONNECT_TIMEOUT": "connect_timeout",
} | {
    "PG" + key.replace("_", "").upper(): key
    for key in (
        *("host", "hostaddr", "port", "user", "password", "passfile", "options"),
        *("require_auth", "requirepeer", "channel_binding", "target_session_attrs"),
        *("sslmode", "sslnegotiation", "sslcert", "sslkey", "sslcertmode", "sslsni"),
        *("sslrootcert", "sslcrl", "sslcrldir"),
        *("ssl_min_protocol_version", "ssl_max_protocol_version", "min_protocol_version"),
        *("gssencmode", "krbsrvname", "gsslib"),
    )
}
_SYSTEM_DIRECTORY = "/etc/postgresql-common"
"""libpq's is chosen when it is built. This is Debian's."""
_FIELD = r"((?:[^:\\]|\\.)*)"
_PASSWORD_LINE = re.compile(":".join([_FIELD] * 5))

VERSIONS = {
    "TLSv1": ssl.TLSVersion.TLSv1,
    "TLSv1.1": ssl.TLSVersion.TLSv1_1,
    "TLSv1.2": ssl.TLSVersion.TLSv1_2,
    "TLSv1.3": ssl.TLSVersion.TLSv1_3,
}
_OPTIONAL = ("disable", "allow", "prefer")

logger = logging.getLogger(__name__)


def refusal(problem: str) -> StartupError:
    return StartupError(f"the database's connection string is not usable: {problem}")


def home_file(name: str) -> str | None:
    """None if there is no such file, or the home directory cannot be entered."""
    return _if_found(Path("~", name))


def _if_found(path: Path) -> str | None:
    with suppress(OSError, RuntimeError):  # The second is for a user without a home.
        if path.expanduser().exists():
            return str(path.expanduser())
    return None


def system_user() -> str:
    try:
        if sys.platform == "win32":
            return getpass.getuser()
        import pwd

        return pwd.getpwuid(os.geteuid()).pw_name
    except (KeyError, OSError):
        raise refusal("it names no user, and this process's user has no name.") from None


def service_pairs(service: str) -> list[tuple[str, str]]:
    """From the first file that defines the service."""
    own = os.environ.get("PGSERVICEFILE") or home_file(".pg_service.conf")
    shared = Path(os.environ.get("PGSYSCONFDIR", _SYSTEM_DIRECTORY), "pg_service.conf")
    for file in filter(None, [own, _if_found(shared)]):
        try:
            lines = [line.strip() for line in Path(file).read_text("utf-8-sig").split("\n")]
        except (OSError, UnicodeDecodeError):
            raise refusal(f"the service file {file} cannot be read as UTF-8 text.") from None
        for number, line in enumerate(lines, 1):
            if line.startswith(f"[{service}]"):
                return _section(file, lines, number)
    raise refusal(f"no service file defines the service {service[:40]}. Check PGSERVICEFILE.")


def _section(file: str, lines: list[str], heading_number: int) -> list[tuple[str, str]]:
    pairs: dict[str, str] = {}
    for number, line in enumerate(lines[heading_number:], heading_number + 1):
        if line.startswith("["):
            break
        if line and not line.startswith("#"):
            key, equals, value = (part.strip() for part in line.partition("="))
            if not equals or key == "service":
                raise refusal(f"line {number} of {file} must be a parameter, as name=value.")
            pairs.setdefault(key, value)
    return list(pairs.items())


def stored_password(file: str | None, hosts: set[str], port: int, dbname: str, user: str) -> str:
    """From the first line of a password file that matches, and empty if none does."""
    try:
        if file is None or not Path(file).is_file():
            return ""
        if sys.platform != "win32" and Path(file).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            logger.warning("%s is not used, since others have access to it. Run chmod 600", file)
            return ""
        lines = Path(file).read_text("utf-8-sig", errors="replace").split("\n")
    except OSError:
        return ""
    wanted = (hosts, {str(port)}, {dbname}, {user})
    for found in filter(None, map(_PASSWORD_LINE.match, lines)):
        *fields, password = found.groups()
        if all(
            field == "*" or unescaped(field) in values
            for field, values in zip(fields, wanted, strict=True)
        ):
            return unescaped(password)
    return ""


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


class TlsFileError(Exception):
    """The text names the file and the fix."""


def settled_mode(given: Mapping[str, str]) -> str:
    """The sslmode that all the parameters together ask for."""
    mode = given.get("sslmode", "prefer")
    # The driver cannot bind the channel. A full check of the certificate proves the server too.
    for key, value in (("sslrootcert", "system"), ("channel_binding", "require")):
        if given.get(key) == value:
            if mode == "disable":
                raise refusal(f"{key}={value} needs TLS, so remove it or sslmode=disable.")
            mode = "verify-full"
    if given.get("sslnegotiation") == "direct" and mode in _OPTIONAL:
        raise refusal("sslnegotiation=direct needs sslmode=require or stricter.")
    return mode


def tls_context(given: Mapping[str, str]) -> ssl.SSLContext:
    """It checks at least as much as libpq would, with the certificates of the moment."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["postgresql"])
    context.minimum_version = VERSIONS[given.get("ssl_min_protocol_version", "TLSv1.2")]
    if highest := given.get("ssl_max_protocol_version"):
        context.maximum_version = VERSIONS[highest]
    context.check_hostname = given["sslmode"] == "verify-full"
    if given["sslmode"] in _OPTIONAL or not _load_authorities(context, given):
        context.verify_mode = ssl.CERT_NONE
    if given.get("sslcertmode") != "disable":
        _load_own_certificate(context, given)
    return context


def _load_authorities(context: ssl.SSLContext, given: Mapping[str, str]) -> bool:
    """False if the server's certificate need not be checked."""
    roots = given.get("sslrootcert") or home_file(".postgresql/root.crt")
    if roots == "system" or (roots is None and given.get("channel_binding") == "require"):
        context.load_default_certs()
    elif roots is not None:
        _load(context, "sslrootcert", roots)
    elif given["sslmode"] == "require":
        return False
    else:
        raise TlsFileError(
            f"sslmode={given['sslmode']} needs the authority that signed the server's certificate."
            " Give sslrootcert its file, or the word system."
        )
    revoked, directory = given.get("sslcrl"), given.get("sslcrldir")
    if revoked is None and directory is None:
        revoked = home_file(".postgresql/root.crl")
    if revoked is not None:
        _load(context, "sslcrl", revoked)
    if directory is not None:
        context.load_verify_locations(capath=directory)
    if revoked or directory:
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    return True


def _load(context: ssl.SSLContext, key: str, file: str) -> None:
    try:
        context.load_verify_locations(cafile=file)
    except OSError as error:
        raise TlsFileError(f"cannot use {file} as {key}: {error.strerror}.") from None


def _load_own_certificate(context: ssl.SSLContext, given: Mapping[str, str]) -> None:
    certificate = given.get("sslcert") or home_file(".postgresql/postgresql.crt")
    if certificate is None:
        return
    key = given.get("sslkey") or home_file(".postgresql/postgresql.key") or certificate
    try:
        context.load_cert_chain(certificate, key, password=lambda: given.get("sslpassword", ""))
        status = Path(key).stat()
    except OSError as error:
        raise TlsFileError(
            f"cannot use {certificate} as sslcert with {key} as sslkey: {error.strerror}."
            " Check the files and sslpassword."
        ) from None
    allowed = stat.S_IRWXU | (stat.S_IRGRP if status.st_uid == 0 else 0)
    if sys.platform != "win32" and stat.S_IMODE(status.st_mode) & ~allowed:
        raise TlsFileError(f"others have access to the private key in {key}. Run chmod 600 on it.")
