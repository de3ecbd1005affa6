"""Checks on a request besides its signature.

Without access keys, reaching the port is the only credential, so most of these keep a browser or
a proxy from lending its reach to a stranger.
"""

import re
from functools import lru_cache
from ipaddress import ip_address

from keepq.base.address import Caller
from keepq.base.errors import AccessDenied
from keepq.http.messages import Request
from keepq.http.settings import HttpSettings

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]{1,254}?)\.?)(?::[0-9]{0,5})?")
_OWN_SITE = (b"", b"none", b"same-origin")


def check_host_and_origin(request: Request, settings: HttpSettings) -> None:
    """For every path: refuse foreign host names, other sites' pages and, locally, proxies."""
    _check_host(request.host, settings.mode, settings.allowed_hosts)
    if is_from_another_site(request):
        raise AccessDenied("Requests from another site's web page are refused.")
    _check_not_proxied(request, settings)


def check_bucket_host(request: Request, settings: HttpSettings) -> None:
    """For S3, which refuses other sites itself, unless a bucket's CORS rules name them."""
    if not _checked_host_name(request.host).endswith(".localhost"):
        _check_host(request.host, settings.mode, settings.allowed_hosts)
    _check_not_proxied(request, settings)


def is_from_another_site(request: Request) -> bool:
    origin = request.headers.get(b"origin")
    if origin and origin.decode("latin-1").partition("://")[2].lower() != request.host.lower():
        return True
    return request.headers.get(b"sec-fetch-site", b"") not in _OWN_SITE


def _check_not_proxied(request: Request, settings: HttpSettings) -> None:
    headers = request.headers
    names = b"\n" + b"\n".join(headers)
    if settings.mode == "local" and (b"forwarded" in headers or names.count(b"\nx-forwarded-")):
        raise AccessDenied(
            "This server is for its own machine, so it refuses proxied requests. "
            "Set up an access key or, to let anyone in, start it with --no-auth."
        )


def check_browser_signed(request: Request, *, signed: bool) -> None:
    """For AWS's routes, where a mere link or image could otherwise send or purge."""
    headers = request.headers
    if b"origin" in headers or b"sec-fetch-site" in headers:
        admitted = signed
    else:
        # Over plain HTTP a browser may not say which site sent it. Any page can forge a
        # presigned URL, but it cannot set a header without our consent.
        agent = headers.get(b"user-agent", b"")
        is_browser = agent.startswith(b"Mozilla/") and b"PowerShell/" not in agent
        admitted = not is_browser or (signed and b"authorization" in headers)
    if not admitted:
        raise AccessDenied("Requests from a web browser must be signed.")


def check_host(request: Request) -> None:
    """With keys any name will do, but it goes into queue URLs."""
    _checked_host_name(request.host)


def check_code_upload(settings: HttpSettings, caller: Caller | None = None) -> None:
    if caller is not None and not caller.stems_from_admin:
        raise AccessDenied(
            "Creating or changing a function runs the caller's code on this server, "
            "so it needs an admin key."
        )
    if not settings.allow_code_upload:
        raise AccessDenied(
            "Creating or changing a function over the API runs the caller's code on this server. "
            "To allow it, start the server with --allow-code-upload."
        )


@lru_cache(maxsize=64)
def _check_host(host: str, mode: str, allowed_hosts: tuple[str, ...]) -> None:
    """A stranger can point a public name at this server, and then count as the same site."""
    name = _checked_host_name(host)
    try:
        address = ip_address(name)
    except ValueError:
        address = None
    if mode == "local":
        if not (address.is_loopback if address else f".{name}".endswith(".localhost")):
            raise AccessDenied(
                f"This server answers only to localhost and loopback addresses, not to {name}. "
                f"To let anyone in by that name, start it with --no-auth --allow-host {name}."
            )
    elif not address and "." in name and name not in map(_host_name, allowed_hosts):
        raise AccessDenied(
            f"This server does not answer to {name}. Start it with --allow-host {name}."
        )


@lru_cache(maxsize=64)
def _checked_host_name(host: str) -> str:
    name = _host_name(host)
    if name is None:
        raise AccessDenied("The Host header is not a host name.")
    return name


def _host_name(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2]) if found else None
