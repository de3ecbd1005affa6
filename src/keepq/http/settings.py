"""The settings of the HTTP server."""

from typing import Literal

from msgspec import Struct

_MIB = 1024 * 1024


class HttpSettings(Struct, frozen=True, kw_only=True):
    """Timeouts run on real time, so that moving a test's clock drops no connection."""

    account_id: str = "000000000000"
    region: str = "us-east-1"
    public_url: str | None = None
    """The base of queue URLs. It may hold `{region}`."""
    mode: Literal["local", "open", "keys"] = "local"
    """At the start. A store's first access key puts its servers in Keys mode."""
    trusted_proxies: tuple[str, ...] = ()
    """Networks."""
    allowed_hosts: tuple[str, ...] = ()
    """Further names by which an open server may be reached."""
    allow_code_upload: bool = False
    metrics_token: str | None = None
    head_timeout_s: float = 10
    """A TLS handshake gets as long again."""
    body_timeout_s: float = 20
    """The longest pause in the middle of a body."""
    reply_timeout_s: float = 60
    """The longest that a client may leave a reply unread."""
    keep_alive_s: float = 75
    """Longer than a long poll, and than the 60 s for which load balancers keep a connection."""
    room_timeout_s: float = 50
    """The longest wait for room in a budget. SDKs give up after 60 s."""
    pace_check_s: float = 1
    stop_timeout_s: float = 5
    bodies_bytes: int = 32 * _MIB
    """Large bodies. A handler makes several copies of one."""
    payloads_bytes: int = 96 * _MIB
    """Large payloads of Invoke."""
    streams_bytes: int = 32 * _MIB
    """Bodies that are streamed, each of which counts as at most `STREAM_BYTES`."""
    input_bytes: int = 96 * _MIB
    """All else that has been read: heads, pipelines, small bodies and the starts of large ones."""
    replies_bytes: int = 48 * _MIB
