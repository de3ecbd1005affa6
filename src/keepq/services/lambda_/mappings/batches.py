"""A batch while it fills. Pure: time comes in as an argument."""

import math
from collections.abc import Callable

from keepq.services.lambda_.documents import PAYLOAD_BYTES_MAX
from keepq.services.lambda_.mappings.documents import EventSourceMapping
from keepq.services.lambda_.mappings.events import EMPTY_EVENT_BYTES, event_of
from keepq.services.sqs.consumers import Held

_FIFO_BATCH_SIZE_MAX = 10
_FIRST_LONE_ATTEMPT = 4


def size_on_attempt(attempt: int, batch_size: int, *, max_receives: int | None) -> int:
    """The largest batch that a message may be in, so that it does not die of another's fault.

    It runs alone on its last attempt, and on attempts 4, 8, 16 and so on. The attempt before each
    of those is in a small batch, which frees most healthy messages at a fraction of the cost. The
    rest are in full batches, which keeps a long outage cheap. Only the stored count of receives
    decides, so it holds after a restart and on every node.
    """

    def is_alone(number: int) -> bool:
        return number == max_receives or (number >= _FIRST_LONE_ATTEMPT and number.bit_count() == 1)

    if attempt <= 1:
        return batch_size
    if is_alone(attempt):
        return 1
    return math.ceil(math.sqrt(batch_size)) if is_alone(attempt + 1) else batch_size


class Batch:
    """It closes on its size, its payload or its window, which opens with the first message."""

    def __init__(
        self,
        mapping: EventSourceMapping,
        *,
        fifo: bool,
        window_ms: int,
        size_for: Callable[[int, int], int],
    ) -> None:
        """`size_for` takes a message's attempt and the full size, like `size_on_attempt`."""
        self.messages: list[Held] = []
        self._records: list[bytes] = []
        self._size = min(mapping.batch_size, _FIFO_BATCH_SIZE_MAX) if fifo else mapping.batch_size
        self._full_size = self._size
        self._size_for = size_for
        self.next_size = self._size
        """What the next batch is likely to hold, since retries come back together."""
        max_bytes = mapping.max_batch_kb * 1024 if mapping.max_batch_kb else PAYLOAD_BYTES_MAX
        self.free_bytes = min(max_bytes, PAYLOAD_BYTES_MAX) - EMPTY_EVENT_BYTES
        self._window_ms = window_ms
        self._closes_at_ms: float | None = None
        self._overflowed = False

    @property
    def free_places(self) -> int:
        return 0 if self._overflowed or self.free_bytes <= 0 else self._size - len(self.messages)

    def window_left_ms(self, now_ms: float) -> int:
        return 0 if self._closes_at_ms is None else max(0, int(self._closes_at_ms - now_ms))

    def add(self, message: Held, encoded_record: bytes, now_ms: float) -> bool:
        """False if it has to wait for the next batch. The first message always fits."""
        needed_bytes = len(encoded_record) + (1 if self.messages else 0)  # With its comma.
        if self._overflowed:
            return False  # Even if it fits: on a FIFO queue it would overtake.
        self.next_size = self._size_for(message.attempt, self._full_size)
        size = min(self._size, self.next_size)
        if self.messages and (needed_bytes > self.free_bytes or len(self.messages) >= size):
            self._overflowed = True
            return False
        self._size = size
        if self._closes_at_ms is None:
            self._closes_at_ms = now_ms + self._window_ms
        self.messages.append(message)
        self._records.append(encoded_record)
        self.free_bytes -= needed_bytes
        return True

    def event(self) -> bytes:
        return event_of(self._records)
