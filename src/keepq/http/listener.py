"""The server's socket and certificate, and the rule on where it may listen."""

import errno
import ipaddress
import os
import socket
import ssl
import sys
from pathlib import Path
from typing import NoReturn

from keepq.base.errors import StartupError
from keepq.config import Config
from keepq.config.settings import ServerSettings
from keepq.store.sqlite.files import FILE_NAME

_BACKLOG = 4096
_FIXES = {
    errno.EADDRINUSE: "Stop the program that holds the port, or choose another with --port.",
    errno.EACCES: "Choose a port above 1023 with --port.",
}
_HOST_FIX = "Give --host an address of this machine, such as 127.0.0.1."


def listen(config: Config) -> socket.socket:
    """A store that exists may hold keys. Whoever opens it and finds none calls `check_reach`."""
    settings = config.server
    has_store = settings.database or (
        not settings.ephemeral and os.path.lexists(settings.data / FILE_NAME)
    )
    host = settings.host.removeprefix("[").removesuffix("]")
    try:
        found = socket.getaddrinfo(host, settings.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise StartupError(f"cannot find the host {settings.host}. {_HOST_FIX}") from None
    # Of a name's addresses IPv4 comes first, because every client of `localhost` tries it.
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    ip = ipaddress.ip_address(address[0])
    if not has_store and config.admin_key is None:
        check_reach(str(ip), settings)
    both_families = ip.version == 6 and ip.is_unspecified and socket.has_dualstack_ipv6()
    try:
        # This sets SO_REUSEADDR, so a killed server's connections do not hold the port.
        listener = socket.create_server(
            address, family=family, backlog=_BACKLOG, dualstack_ipv6=both_families
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        fix = _FIXES.get(error.errno or 0, _HOST_FIX)
        raise StartupError(
            f"cannot listen on {host} port {settings.port}: {cause}. {fix}"
        ) from None
    # Connections inherit this. Plain asyncio sets it only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def check_reach(ip: str, settings: ServerSettings) -> None:
    """For a server without access keys."""
    if not ipaddress.ip_address(ip).is_loopback and not settings.no_auth:
        raise StartupError(
            f"listening on {settings.host} would let in anyone who can reach it. Set "
            "KEEPQ_ADMIN_ACCESS_KEY_ID and KEEPQ_ADMIN_SECRET_ACCESS_KEY, or add --no-auth if the "
            "network is private. For this machine alone, use --host 127.0.0.1."
        )


def listen_for_handlers() -> socket.socket:
    """Handlers' SDKs trust no private authority, and a public certificate is not for loopback."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class SharedPort:
    """One port for several processes.

    On Linux each gets a socket of its own, and the kernel deals connections evenly to those that
    listen, which a node does only while it is ready. Elsewhere they accept from one socket.
    """

    def __init__(self, config: Config) -> None:
        # An ordinary socket comes first, so that another server's port is refused, not shared.
        self._held = first = listen(config)
        self.url = url_of(first, secure=config.server.tls_cert is not None)
        self._family, self._address = first.family, first.getsockname()
        if sys.platform == "linux":
            first.close()
            self._held = self.share()

    def share(self) -> socket.socket:
        if sys.platform != "linux":
            return self._held.dup()
        shared = socket.socket(self._family)
        shared.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        shared.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        shared.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._family == socket.AF_INET6:
            shared.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        shared.bind(self._address)
        return shared

    def close(self) -> None:
        self._held.close()


def url_of(listener: socket.socket, *, secure: bool = False) -> str:
    host, port = listener.getsockname()[:2]
    scheme = "https" if secure else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def local_url_of(listener: socket.socket) -> str:
    """Where a program on this machine reaches the server, even if it listens on every address."""
    return url_of(listener).replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")


def load_certificate(certificate: Path, key: Path) -> ssl.SSLContext:
    for flag, path in (("--tls-cert", certificate), ("--tls-key", key)):
        try:
            path.open("rb").close()
        except OSError as error:
            raise StartupError(
                f"{flag} {path}: {error.strerror}. Name a file that you can read."
            ) from None

    def refuse_passphrase() -> NoReturn:
        # OpenSSL would otherwise wait for one at the terminal.
        raise StartupError(f"--tls-key {key} has a passphrase. Remove it with openssl pkey.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except ssl.SSLError as error:
        raise StartupError(_why_unusable(error, certificate, key)) from None
    return context


def _why_unusable(error: ssl.SSLError, certificate: Path, key: Path) -> str:
    if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
        return (
            f"--tls-key {key} is not the key of the first certificate in {certificate}. "
            "Give a matching pair, with the server's own certificate first."
        )
    if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
        return f"--tls-cert {certificate} is too weak. Use SHA-256, and RSA of 2,048 bits or EC."
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
    except ssl.SSLError:
        return f"--tls-cert {certificate} holds no certificate. Give a PEM file in UTF-8."
    return f"--tls-key {key} holds no private key. Give a PEM file in UTF-8."
