"""What the clients saw. Times are seconds on their own steady clock, which no fault touches."""

import math
import time
from typing import Literal

from msgspec import Struct

Action = Literal["send", "receive", "delete", "release", "purge", "redrive", "replay", "rotate"]
Outcome = Literal["succeeded", "failed", "unknown"]
"""A failed call surely had no effect. An unknown one may take effect at any later time."""


class Message(Struct, frozen=True, gc=False):
    number: int
    """Unique in a run, and written in the body. It rises within a FIFO group."""
    checksum: int
    group: str | None = None
    message_id: str | None = None
    """Only of a message that was received."""


class Call(Struct, eq=False, gc=False):
    action: Action
    target: str
    """A lane for a send, and otherwise a queue or a key."""
    began_s: float
    ended_s: float = math.inf
    outcome: Outcome = "unknown"
    messages: tuple[Message, ...] = ()
    hidden_s: float = 0
    """Of a receive: its visibility timeout."""
    receive: "Call | None" = None
    """Of a delete or release: where its handles came from."""
    status: int | None = None

    def __str__(self) -> str:
        numbers = [message.number for message in self.messages]
        status = f" (HTTP {self.status})" if self.status not in (None, 200) else ""
        times = f"{self.began_s:.3f} to {self.ended_s:.3f}"
        return f"{times} {self.action} {self.target} {numbers} {self.outcome}{status}"


class Path(Struct, frozen=True):
    """The queues that one copy of a message may pass through, by dead-letter move and redrive."""

    queues: tuple[str, ...]
    ordered: bool = False
    discards: bool = False
    """Its first queue drops messages, even held ones, and those that are kept go to the second."""


class Lane(Struct, frozen=True):
    """Where messages enter. Each of its paths must get one copy."""

    name: str
    kind: Literal["queue", "topic", "bus", "bucket", "schedule"]
    paths: tuple[Path, ...]

    @property
    def fifo(self) -> bool:
        return self.name.endswith(".fifo")


class History:
    def __init__(self, lanes: tuple[Lane, ...]) -> None:
        self.lanes = lanes
        self.calls: list[Call] = []
        self.faults: list[tuple[float, str]] = []
        self.left_behind: dict[str, int] = {}
        """What the drain could not get out of each queue."""
        self.objects: dict[int, int | None] = {}
        """Each upload's checksum, or None for no object, once it was notified or the run ended."""
        self.rewinds: list[tuple[float, float]] = []
        """From and until when the commits were made that a failover may have lost."""
        self._origin_s = time.monotonic()

    def now_s(self) -> float:
        return time.monotonic() - self._origin_s

    def begin(self, action: Action, target: str, **fields: object) -> Call:
        """Recorded before it is made, so a call that never returns counts as unknown."""
        self.calls.append(Call(action, target, self.now_s(), **fields))
        return self.calls[-1]
