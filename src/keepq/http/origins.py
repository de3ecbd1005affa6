"""Where a request came from, seen through the proxies that are trusted."""

import re
from functools import lru_cache
from ipaddress import IPv6Address, ip_address, ip_network

from keepq.base.address import Origin
from keepq.http.messages import Request

_HOP = re.compile(r"\[([0-9A-Fa-f:.]{2,45})\](?::[0-9]+)?|([0-9.]{7,15}):[0-9]+|(.{2,64})")
_HOPS_MAX = 32


def origin_of(request: Request, trusted_proxies: tuple[str, ...]) -> Origin:
    """Only X-Forwarded-For and -Proto count: a proxy that sets them passes `Forwarded` on."""
    scope = request.scope
    peer, scheme = scope["client"], scope["scheme"]
    ip, trusted = _judge(peer[0], trusted_proxies) if peer else (None, False)
    if trusted:
        if schemes := _listed(request, b"x-forwarded-proto"):
            scheme = schemes[-1].lower()
        # Each proxy appends its peer. Left of the first stranger, anything may be made up.
        for hop in reversed(_listed(request, b"x-forwarded-for")[-_HOPS_MAX:]):
            found = _HOP.fullmatch(hop)
            ip, trusted = _judge(found[found.lastindex or 0] if found else "", trusted_proxies)
            if not trusted:
                break
    agent, referer = request.header(b"user-agent"), request.header(b"referer")
    return Origin(scheme == "https", ip, agent or None, referer=referer or None)


def scheme_of(request: Request, trusted_proxies: tuple[str, ...]) -> str:
    if not trusted_proxies:
        return request.scope["scheme"]
    return "https" if origin_of(request, trusted_proxies).secure else "http"


def _listed(request: Request, name: bytes) -> list[str]:
    joined = b",".join(value for each, value in request.header_lines if each == name)
    return [item.strip() for item in joined.decode("latin-1").split(",")] if joined else []


@lru_cache(maxsize=1024)
def _judge(text: str, trusted_proxies: tuple[str, ...]) -> tuple[str | None, bool]:
    """The address in its usual form, and whether it is a trusted proxy's."""
    try:
        address = ip_address(text)
    except ValueError:
        return None, False
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address  # How a dual-stack socket shows IPv4.
    return str(address), any(address in ip_network(each) for each in trusted_proxies)
