"""Bounds the messages that receives hold in memory, between the store and the client."""

import asyncio
from collections.abc import Sequence
from weakref import WeakValueDictionary

from keepq.base.errors import ServiceUnavailable
from keepq.store.records import StoredMessage

CLAIMS_MAX = 64
FULL_CLAIMS_MAX = 2
PARTIAL_CLAIM_BYTES = 512 * 1024
_WAITING_PER_QUEUE = 16
_HEAVY_CLAIM_BYTES = 64 * 1024


class ReceiveLimiter:
    """A claim's size is known only afterwards, so few at a time may be of any size.

    The rest stop at `PARTIAL_CLAIM_BYTES`, which a batch of small messages never reaches. While
    clients are behind with their reading, only queues that turn out large messages wait.
    """

    def __init__(self, wait_s: float) -> None:
        self._wait_s = wait_s
        self._turns = asyncio.Semaphore(CLAIMS_MAX)
        self._queue_turns: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()
        self._full_claims = 0
        self._caught_up = asyncio.Event()
        self._caught_up.set()
        self._heavy_queue_ids: set[int] = set()

    def set_clients_behind(self, behind: bool) -> None:
        if behind:
            self._caught_up.clear()
        else:
            self._heavy_queue_ids.clear()
            self._caught_up.set()

    async def enter(self, queue_id: int) -> int | None:
        """The claim's `max_bytes`, which `leave` takes back. Raises ServiceUnavailable."""
        if self._turns.locked() or queue_id in self._heavy_queue_ids:
            await self._wait_for_turn(queue_id)
        else:
            await self._turns.acquire()
        if self._full_claims < FULL_CLAIMS_MAX and self._caught_up.is_set():
            self._full_claims += 1
            return None
        return PARTIAL_CLAIM_BYTES

    def leave(self, queue_id: int, max_bytes: int | None, claimed: Sequence[StoredMessage]) -> None:
        if not self._caught_up.is_set():
            claimed_bytes = sum(len(message.payload.data) for message in claimed)
            if claimed_bytes > _HEAVY_CLAIM_BYTES:
                self._heavy_queue_ids.add(queue_id)
        if max_bytes is None:
            self._full_claims -= 1
        self._turns.release()

    async def _wait_for_turn(self, queue_id: int) -> None:
        # Few of a queue's receives stand in the common line, so other queues get past the rest.
        places = self._queue_turns.setdefault(queue_id, asyncio.Semaphore(_WAITING_PER_QUEUE))
        try:
            async with asyncio.timeout(self._wait_s), places:
                await self._turns.acquire()
                while queue_id in self._heavy_queue_ids:
                    self._turns.release()
                    await self._caught_up.wait()
                    await self._turns.acquire()
        except TimeoutError:
            raise ServiceUnavailable("The server is busy with other receives. Try again.") from None
