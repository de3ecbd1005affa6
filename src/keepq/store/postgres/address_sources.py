"""Where libpq looks for what a connection string leaves out: its variables and its files."""

import getpass
import logging
import os
import re
import stat
import sys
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
