"""The server's socket, and the rule on where it may listen."""

import errno
import ipaddress
import socket
import sys

from keepq.config.settings import ServerSettings
from keepq.model.errors import StartupError

_BACKLOG = 4096
_FIXES = {
    errno.EADDRINUSE: "Stop the program that holds the port, or choose another with --port.",
    errno.EACCES: "Choose a port above 1023 with --port.",
}
_HOST_FIX = "Give --host an address of this machine, such as 127.0.0.1."


def listen(settings: ServerSettings) -> socket.socket:
    host = settings.host.removeprefix("[").removesuffix("]")
    try:
        found = socket.getaddrinfo(host, settings.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise StartupError(f"cannot find the host {settings.host}. {_HOST_FIX}") from None
    # Of a name's addresses IPv4 comes first, because every client of `localhost` tries it.
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    ip = ipaddress.ip_address(address[0])
    if not ip.is_loopback and not settings.no_auth:
        raise StartupError(
            f"listening on {settings.host} would let in anyone who can reach it, and this version "
            "has no access keys (KEEPQ_ADMIN_ACCESS_KEY_ID). Use --host 127.0.0.1, or add "
            "--no-auth if the network is private."
        )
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


class SharedPort:
    """One port for several processes.

    On Linux each gets a socket of its own, and the kernel deals connections evenly to those that
    listen, which a worker does only while it is ready. Elsewhere they accept from one socket.
    """

    def __init__(self, settings: ServerSettings) -> None:
        # An ordinary socket comes first, so that another server's port is refused, not shared.
        self._held = first = listen(settings)
        self.url = url_of(first)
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


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def local_url_of(listener: socket.socket) -> str:
    """Where a program on this machine reaches the server, even if it listens on every address."""
    return url_of(listener).replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
