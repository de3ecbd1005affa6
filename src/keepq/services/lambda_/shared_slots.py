"""Concurrency slots whose limits hold for all the nodes of a cluster together.

A node leases a share of each limit, and hands out slots within it from memory. One
call to the database renews all its shares, so a busy function costs some calls a second, not one
for each invocation. Leases run in real time, whatever the server's clock says.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from keepq.base.clock import Clock
from keepq.base.errors import ServiceUnavailable
from keepq.services.lambda_.slots import Quota, Slot, Slots
from keepq.store.protocol import LEASE_S, Leases, ShareRequest

_TRUSTED_S = LEASE_S / 2
"""From asking for a renewal. So a node stops using its share well before others may take it."""
_TICK_S = 0.05
"""Between renewals while shares are changing. An unused slot is given back within two."""
_HOLDING_RENEWAL_S = 0.5
_IDLE_RENEWAL_S = 2
_RETRY_S = 0.25
_ANSWER_S = 3
_HANDOVER_RENEWALS = 5
"""A caller who will not wait is refused after these, since a slot may be on its way back."""

logger = logging.getLogger(__name__)


@dataclass
class _Share:
    quota: Quota
    """As it was last asked for."""
    allowed: int = 0
    peak: int = 0
    """The most that was held since the last renewal."""
    refused: bool = False
    """The last renewal gave less than was wanted."""
    held_elsewhere: int = 0


class SharedSlots(Slots):
    """The slots of a node in a cluster."""

    def __init__(self, leases: Leases, clock: Clock) -> None:
        super().__init__(clock)
        self._leases = leases
        self._shares: dict[str, _Share] = {}
        self._impatient: dict[asyncio.Future[bool], int] = {}
        """Waiting callers with a timeout of 0, and how many more renewals each will stay for."""
        self._asked: list[ShareRequest] = []
        self._renewed_at_s = -math.inf
        self._term = 0
        self._lapsed = True
        self._failing = False
        self._needed = asyncio.Event()
        self._renewing: asyncio.Task[None] | None = None

    async def join(self) -> None:
        """Make this node known before it serves, so that nobody migrates data in under it."""
        await self._renew([])

    def start(self) -> None:
        self._renewing = asyncio.create_task(self._keep_renewing())

    async def stop(self) -> None:
        if self._renewing is not None:
            self._renewing.cancel()
            await asyncio.wait([self._renewing])
        with suppress(ServiceUnavailable, TimeoutError):  # Then the lease runs out by itself.
            await asyncio.wait_for(self._leases.leave(), _ANSWER_S)

    async def acquire(
        self,
        quotas: Sequence[Quota],
        *,
        timeout_ms: float | None = None,
        abandoned: asyncio.Future[None] | None = None,
    ) -> Slot | None:
        """With a timeout of 0, raises `ServiceUnavailable` if the database cannot be asked."""
        slot = tuple(quotas)
        shares = [self._share(quota) for quota in slot if not quota.per_node]
        if self._take(slot):
            return slot
        has_room_here = all(map(super()._has_room, slot))
        if has_room_here and not any(share.refused for share in shares):
            self._needed.set()
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        if timeout_ms != 0:
            return await self._wait(slot, granted, timeout_ms, abandoned)
        if not has_room_here:
            return None
        self._impatient[granted] = _HANDOVER_RENEWALS
        try:
            taken = await self._wait(slot, granted, None, abandoned)
        finally:
            del self._impatient[granted]
        if taken is None and self._failing:
            raise ServiceUnavailable("The database is not available.")
        return taken

    def held_elsewhere(self, key: str) -> int:
        return self._shares[key].held_elsewhere if key in self._shares else 0

    def term(self) -> int:
        self._notice_lapse()
        return self._term

    def _share(self, quota: Quota) -> _Share:
        if not self._shares:
            self._needed.set()  # The renewals are at their idle pace.
        share = self._shares.setdefault(quota.key, _Share(quota))
        if _bound(quota) != _bound(share.quota):
            share.allowed, share.refused = 0, False
        share.quota = quota
        return share

    def _take(self, slot: Slot) -> bool:
        self._notice_lapse()
        if not super()._take(slot):
            return False
        for quota in slot:
            if share := self._shares.get(quota.key):
                share.peak = max(share.peak, self._held[quota.key])
        return True

    def _has_room(self, quota: Quota) -> bool:
        if quota.per_node or quota.limit is None:
            return super()._has_room(quota)
        return self._held[quota.key] < min(quota.limit, self._shares[quota.key].allowed)

    def _notice_lapse(self) -> None:
        if not self._lapsed and time.monotonic() > self._renewed_at_s + _TRUSTED_S:
            self._lapsed = True
            self._term += 1
            for share in self._shares.values():
                share.allowed = 0

    async def _keep_renewing(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_S if self._shares else _IDLE_RENEWAL_S):
                    await self._needed.wait()
            self._needed.clear()
            asks = self._asks()
            if not self._is_due(asks):
                continue
            try:
                async with asyncio.timeout(_ANSWER_S):
                    await self._renew(asks)
            except Exception as error:
                self._note_failure(error)
                await asyncio.sleep(_RETRY_S)

    def _asks(self) -> list[ShareRequest]:
        """Also gives up the part of each share that has gone unused."""
        self._notice_lapse()
        waiting = self._waiting_by_key()
        asks = []
        for key, share in list(self._shares.items()):
            held, quota = self._held[key], share.quota
            wanted = held if quota.limit is None else max(share.peak, held + waiting[key])
            share.allowed, share.peak = min(share.allowed, wanted), held
            if wanted:
                kept = max(held, share.allowed)
                asks.append(ShareRequest(key, quota.limit, quota.ceiling, held, kept, wanted))
            elif key not in waiting:
                del self._shares[key]
        return asks

    def _waiting_by_key(self) -> Counter[str]:
        """Has every key that someone waits for, but counts none behind one that is refused.

        Otherwise two nodes could each sit on one of the two slots that both need.
        """
        waiting: Counter[str] = Counter()
        for slot in self._waiting.values():
            blocked = False
            for quota in slot:
                waiting[quota.key] += not blocked
                share = self._shares.get(quota.key)
                blocked |= share is not None and share.refused and not self._has_room(quota)
        return waiting

    def _is_due(self, asks: list[ShareRequest]) -> bool:
        return (
            asks != self._asked
            or self._failing
            or bool(self._impatient)
            or any(_is_short(ask, self._shares[ask.key].allowed) for ask in asks)
            or time.monotonic() >= self._renewed_at_s + _HOLDING_RENEWAL_S
        )

    async def _renew(self, asks: list[ShareRequest]) -> None:
        asked_at_s, impatient = time.monotonic(), list(self._impatient)
        grants = await self._leases.renew(asks)
        self._notice_lapse()
        self._asked, self._renewed_at_s = asks, asked_at_s
        self._lapsed = self._failing = False
        for ask in asks:
            share, grant = self._shares[ask.key], grants[ask.key]
            share.held_elsewhere = grant.held_elsewhere
            if _bound(ask) == _bound(share.quota):
                share.allowed, share.refused = grant.allowed, _is_short(ask, grant.allowed)
        self._serve(self._waiting.items())
        for granted in impatient:
            if not granted.done():
                self._impatient[granted] -= 1
                if not self._impatient[granted]:
                    granted.set_result(False)

    def _note_failure(self, error: Exception) -> None:
        if not self._failing:
            expected = isinstance(error, ServiceUnavailable | TimeoutError)
            logger.warning("This node could not renew its lease", exc_info=not expected)
        self._failing = True
        for granted in self._impatient:
            if not granted.done():
                granted.set_result(False)


def _bound(quota: Quota | ShareRequest) -> int | None:
    """What the cluster must never exceed. A share that was given under another is void."""
    return quota.limit if quota.ceiling is None else quota.ceiling


def _is_short(ask: ShareRequest, allowed: int) -> bool:
    return ask.limit is not None and allowed < min(ask.wanted, ask.limit)
