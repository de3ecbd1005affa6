"""What all connections together may hold in memory, and who gives way when it runs short."""

import asyncio
from typing import Protocol

from keepq.http.settings import HttpSettings
from keepq.services.sqs.receive_limiter import ReceiveLimiter

UNCOUNTED_BYTES = 8 * 1024
"""For each connection and direction, so that a small request touches no budget."""
_REPLIES_OVERDRAFT = 3


class MemoryUser(Protocol):
    @property
    def is_being_served(self) -> bool: ...

    def body_admitted(self) -> None: ...

    def check_sending(self, *, others_wait: bool) -> None: ...

    def check_reading(self, *, others_wait: bool) -> None: ...

    def shed(self) -> None: ...


class ByteCounter:
    """Bytes by holder, in the order in which they joined."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.total_bytes = 0
        self.holders: dict[MemoryUser, int] = {}

    def set(self, holder: MemoryUser, size_bytes: int) -> None:
        self.total_bytes += size_bytes - self.holders.get(holder, 0)
        if size_bytes:
            self.holders[holder] = size_bytes
        else:
            self.holders.pop(holder, None)


class BodyAdmission:
    """Admits large bodies in turn. Each gets all its room at once, so none can block another.

    A body that is larger than the lane has it to itself.
    """

    def __init__(self, limit_bytes: int) -> None:
        self.admitted = ByteCounter(limit_bytes)
        self.waiting: dict[MemoryUser, int] = {}

    def join(self, holder: MemoryUser, size_bytes: int) -> None:
        self.waiting[holder] = min(size_bytes, self.admitted.limit_bytes)
        self._admit()

    def leave(self, holder: MemoryUser) -> None:
        self.waiting.pop(holder, None)
        self.admitted.set(holder, 0)
        self._admit()

    def _admit(self) -> None:
        while self.waiting:
            holder, size_bytes = next(iter(self.waiting.items()))
            if self.admitted.total_bytes + size_bytes > self.admitted.limit_bytes:
                return
            del self.waiting[holder]
            self.admitted.set(holder, size_bytes)
            holder.body_admitted()


class Budgets:
    def __init__(self, settings: HttpSettings) -> None:
        self._check_interval_s = settings.pace_check_s
        self.receive_limiter = ReceiveLimiter(settings.room_timeout_s)
        # An Invoke holds its payload while its function runs, and that function may send messages.
        self._lanes = {
            "shape": BodyAdmission(settings.bodies_bytes),
            "zip": BodyAdmission(settings.bodies_bytes),
            "raw": BodyAdmission(settings.payloads_bytes),
        }
        self._input = ByteCounter(settings.input_bytes)
        self._replies = ByteCounter(settings.replies_bytes)
        self._timer: asyncio.TimerHandle | None = None

    def lane(self, body_kind: str) -> BodyAdmission:
        self._watch()
        return self._lanes[body_kind]

    def hold_input(self, holder: MemoryUser, size_bytes: int) -> None:
        """For what was read outside a lane. It cannot be unread, so the oldest holder has to go."""
        tally = self._input
        tally.set(holder, size_bytes)
        while tally.total_bytes > tally.limit_bytes:
            loser = next((each for each in tally.holders if not each.is_being_served), holder)
            tally.set(loser, 0)
            loser.shed()

    def hold_reply(self, holder: MemoryUser, size_bytes: int) -> None:
        """Each call is a sign of life, so the first holder is the one that has stalled longest."""
        tally = self._replies
        tally.set(holder, 0)
        tally.set(holder, size_bytes)
        # Receives hold back well before this. Other replies cannot.
        while tally.total_bytes > _REPLIES_OVERDRAFT * tally.limit_bytes and len(tally.holders) > 1:
            loser = next(iter(tally.holders))
            tally.set(loser, 0)
            loser.shed()
        self.receive_limiter.set_clients_behind(tally.total_bytes > tally.limit_bytes)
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
        for lane in self._lanes.values():
            for holder in [*lane.admitted.holders, *lane.waiting]:
                holder.check_sending(others_wait=bool(lane.waiting))
        behind = self._replies.total_bytes > self._replies.limit_bytes
        for holder in list(self._replies.holders):
            holder.check_reading(others_wait=behind)
        if self._replies.holders or any(lane.admitted.holders for lane in self._lanes.values()):
            self._watch()
