"""Logs wrong secrets and slows those who send them, without shutting anyone else out.

An address that has sent one is slowed in two ways, and nothing is ever locked.

- Its refusals leave one at a time, however many requests it has open.
- That alone would not stop a guesser who takes a late answer for a no. So a secret that a person
  chose is also checked only at a fixed pace. A connection that has shown the secret skips that
  line, and the newest in it goes first, so a neighbour does not wait behind a guesser.

keepq's own secrets have 240 random bits, so whoever has one of those never waits.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from ipaddress import ip_network
from weakref import WeakKeyDictionary

from msgspec import Struct

from keepq.base.clock import Clock
from keepq.base.errors import AwsError
from keepq.base.log_throttle import LogThrottle

# These are in real time, since a test's clock may stand still.
_BETWEEN_CHECKS_S = 0.05
_BETWEEN_REFUSALS_S = 0.2
_WAIT_S_MAX = 8.0

_PROMPT_REFUSALS = 3
"""Slips of the hand are answered at once."""
_ADDRESSES_MAX = 4_096
_SMALL_BODY_BYTES = 16 * 1024
_LARGE_BODIES_BYTES_MAX = 8 * 1024 * 1024
"""Requests that wait must leave the room for bodies to others."""

logger = logging.getLogger(__name__)


class TooManyWrongSecrets(AwsError):
    """Every AWS SDK retries this code."""

    status = 429
    json_type = "ThrottlingException"
    query_code = "Throttling"

    def __init__(self) -> None:
        super().__init__(
            "Too many wrong secrets come from your address, so yours was not checked. Try again."
        )


class Client(Struct, frozen=True):
    ip: str | None
    disconnected: asyncio.Future[None]
    """It also stands for the connection."""
    body_bytes: int = 0


@dataclass
class _Suspect:
    wrong_secrets: int = 0
    next_check_s: float = 0
    last_refusal_s: float = 0
    line: dict[asyncio.Future[None], None] = field(default_factory=dict)
    timer: asyncio.TimerHandle | None = None

    def call_next(self) -> None:
        self.timer = None
        if self.line:
            if self.next_check_s <= time.monotonic():
                newest, _ = self.line.popitem()
                newest.set_result(None)
                self.next_check_s = time.monotonic() + _BETWEEN_CHECKS_S
            wait_s = self.next_check_s - time.monotonic()
            self.timer = asyncio.get_running_loop().call_later(wait_s, self.call_next)


class Guesses:
    """`secret` is a secret's name as the log gives it, such as `the metrics token`."""

    def __init__(self, clock: Clock) -> None:
        self._throttle = LogThrottle(clock)
        self._suspects: OrderedDict[str, _Suspect] = OrderedDict()
        self._proofs: WeakKeyDictionary[asyncio.Future[None], tuple[str | None, str]]
        self._proofs = WeakKeyDictionary()
        """With the address, since a proxy's connection serves many clients."""
        self._large_bodies_bytes = 0

    async def await_turn(self, client: Client, secret: str) -> None:
        """For a secret that a person chose. Raises `TooManyWrongSecrets`.

        Check the secret and call `accept` or `refuse` before awaiting anything else.
        """
        if not self._suspects or self._proofs.get(client.disconnected) == (client.ip, secret):
            return
        suspect = self._suspects.get(_network_of(client.ip))
        if suspect is None or (not suspect.line and suspect.next_check_s <= time.monotonic()):
            return
        called: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        suspect.line[called] = None
        if suspect.timer is None:
            suspect.call_next()
        try:
            await self._wait(client, _WAIT_S_MAX, called)
        finally:
            suspect.line.pop(called, None)
        if not called.done():
            raise TooManyWrongSecrets

    def accept(self, client: Client, secret: str) -> None:
        self._proofs[client.disconnected] = client.ip, secret

    async def refuse(self, client: Client, secret: str, place: str) -> None:
        """Returns when the client may be told."""
        self._proofs.pop(client.disconnected, None)
        network, now_s = _network_of(client.ip), time.monotonic()
        suspect = self._suspects.setdefault(network, _Suspect())
        self._suspects.move_to_end(network)
        if len(self._suspects) > _ADDRESSES_MAX:
            self._suspects.popitem(last=False)
        suspect.wrong_secrets += 1
        suspect.next_check_s = now_s + _BETWEEN_CHECKS_S
        if self._throttle.take((network, secret, place)):
            logger.warning(
                "Refused a wrong secret for %s %s, from %s. Wrong secrets from there so far: %d",
                secret,
                place,
                client.ip or "an unknown address",
                suspect.wrong_secrets,
            )
        earliest_s = now_s - _PROMPT_REFUSALS * _BETWEEN_REFUSALS_S
        due_s = max(suspect.last_refusal_s, earliest_s) + _BETWEEN_REFUSALS_S
        suspect.last_refusal_s = min(due_s, now_s + _WAIT_S_MAX)
        if due_s > now_s:
            await self._wait(client, suspect.last_refusal_s - now_s)

    async def _wait(self, client: Client, wait_s: float, *ends: asyncio.Future[None]) -> None:
        """It ends early if the client leaves, and at once if there is no room for its body."""
        size_bytes = client.body_bytes if client.body_bytes > _SMALL_BODY_BYTES else 0
        if self._large_bodies_bytes + size_bytes > _LARGE_BODIES_BYTES_MAX:
            return
        self._large_bodies_bytes += size_bytes
        try:
            await asyncio.wait(
                [client.disconnected, *ends], timeout=wait_s, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            self._large_bodies_bytes -= size_bytes


def _network_of(ip: str | None) -> str:
    """One IPv6 host can have a whole /64."""
    if ip is not None and ":" in ip:
        return str(ip_network((ip.partition("%")[0], 64), strict=False))
    return ip or ""
