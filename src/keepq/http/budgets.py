"""What all connections together may hold in memory, and who gives way when it runs short."""

import asyncio
from collections.abc import Sequence
from typing import Protocol
from weakref import WeakValueDictionary

from keepq.base.errors import ServiceUnavailable
from keepq.http.settings import HttpSettings
from keepq.store.records import StoredMessage

UNCOUNTED_BYTES = 8 * 1024
"""For each connection and direction, so that a small request touches no budget."""
STREAM_BYTES = 1024 * 1024
_REPLIES_OVERDRAFT = 3

CLAIMS_MAX = 64
FULL_CLAIMS_MAX = 2
PARTIAL_CLAIM_BYTES = 512 * 1024
_WAITING_PER_QUEUE = 16
_HEAVY_CLAIM_BYTES = 64 * 1024


class MemoryUser(Protocol):
    @property
    def is_being_served(self) -> bool: ...

    def body_admitted(self) -> None: ...

    def check_sending(self, *, others_wait: bool) -> None: ...

    def check_reading(self, *, others_wait: bool) -> None: ...

    def shed(self) -> None: ...


class ByteCounter:
    """Bytes by user, in the order in which they joined."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.total_bytes = 0
        self.users: dict[MemoryUser, int] = {}

    def set(self, user: MemoryUser, size_bytes: int) -> None:
        self.total_bytes += size_bytes - self.users.get(user, 0)
        if size_bytes:
            self.users[user] = size_bytes
        else:
            self.users.pop(user, None)


class BodyAdmission:
    """Admits large bodies in order. Each gets all its room at once, so none can block another.

    A body that is larger than the limit has the room to itself.
    """

    def __init__(self, limit_bytes: int) -> None:
        self.admitted = ByteCounter(limit_bytes)
        self.waiting: dict[MemoryUser, int] = {}

    def join(self, user: MemoryUser, size_bytes: int) -> None:
        self.waiting[user] = min(size_bytes, self.admitted.limit_bytes)
        self._admit()

    def leave(self, user: MemoryUser) -> None:
        self.waiting.pop(user, None)
        self.admitted.set(user, 0)
        self._admit()

    def _admit(self) -> None:
        while self.waiting:
            user, size_bytes = next(iter(self.waiting.items()))
            if self.admitted.total_bytes + size_bytes > self.admitted.limit_bytes:
                return
            del self.waiting[user]
            self.admitted.set(user, size_bytes)
            user.body_admitted()


class ReceiveLimiter:
    """A claim's size is known only afterwards, so few at a time may be of any size.

    The rest stop at `PARTIAL_CLAIM_BYTES`, which a batch of small messages never reaches. While
    clients are behind with their reading, only queues that turn out large messages wait.
    """

    def __init__(self, wait_s: float) -> None:
        self._wait_s = wait_s
        self._slots = asyncio.Semaphore(CLAIMS_MAX)
        self._queue_slots: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()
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
        if self._slots.locked() or queue_id in self._heavy_queue_ids:
            await self._wait_for_slot(queue_id)
        else:
            await self._slots.acquire()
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
        self._slots.release()

    async def _wait_for_slot(self, queue_id: int) -> None:
        # Few of a queue's receives stand in the common line, so other queues get past the rest.
        places = self._queue_slots.setdefault(queue_id, asyncio.Semaphore(_WAITING_PER_QUEUE))
        try:
            async with asyncio.timeout(self._wait_s), places:
                await self._slots.acquire()
                while queue_id in self._heavy_queue_ids:
                    self._slots.release()
                    await self._caught_up.wait()
                    await self._slots.acquire()
        except TimeoutError:
            raise ServiceUnavailable("The server is busy with other receives. Try again.") from None


class Budgets:
    def __init__(self, settings: HttpSettings) -> None:
        self._check_interval_s = settings.pace_check_s
        self.receive_limiter = ReceiveLimiter(settings.room_timeout_s)
        # An Invoke holds its payload while its function runs, and that function may send messages.
        self._admissions = {
            "shape": BodyAdmission(settings.bodies_bytes),
            "zip": BodyAdmission(settings.bodies_bytes),
            "raw": BodyAdmission(settings.payloads_bytes),
            "stream": BodyAdmission(settings.streams_bytes),
        }
        self._input = ByteCounter(settings.input_bytes)
        self._replies = ByteCounter(settings.replies_bytes)
        self._timer: asyncio.TimerHandle | None = None

    def admission(self, body_kind: str) -> BodyAdmission:
        self._watch()
        return self._admissions[body_kind]

    def hold_input(self, user: MemoryUser, size_bytes: int) -> None:
        """For what was read without admission. It cannot be unread, so the oldest user goes."""
        counter = self._input
        counter.set(user, size_bytes)
        while counter.total_bytes > counter.limit_bytes:
            loser = next((each for each in counter.users if not each.is_being_served), user)
            counter.set(loser, 0)
            loser.shed()

    def hold_reply(self, user: MemoryUser, size_bytes: int) -> None:
        """Each call is a sign of life, so the first user is the one that has stalled longest."""
        counter = self._replies
        counter.set(user, 0)
        counter.set(user, size_bytes)
        # Receives hold back well before this. Other replies cannot.
        while (
            counter.total_bytes > _REPLIES_OVERDRAFT * counter.limit_bytes
            and len(counter.users) > 1
        ):
            loser = next(iter(counter.users))
            counter.set(loser, 0)
            loser.shed()
        self.receive_limiter.set_clients_behind(counter.total_bytes > counter.limit_bytes)
        if size_bytes:
            self._watch()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _watch(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._check_interval_s, self._check)

    def _check(self) -> None:
        """Paces are judged by checks, not seconds, so that the server's own pauses cost nobody."""
        self._timer = None
        for admission in self._admissions.values():
            for user in [*admission.admitted.users, *admission.waiting]:
                user.check_sending(others_wait=bool(admission.waiting))
        behind = self._replies.total_bytes > self._replies.limit_bytes
        for user in list(self._replies.users):
            user.check_reading(others_wait=behind)
        if self._replies.users or any(
            admission.admitted.users for admission in self._admissions.values()
        ):
            self._watch()
