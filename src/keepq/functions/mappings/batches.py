"""A batch while it fills. Pure: time comes in as an argument."""

from keepq.functions.mappings.events import EMPTY_EVENT_BYTES, event_of
from keepq.model.functions import PAYLOAD_BYTES_MAX
from keepq.model.mappings import Mapping
from keepq.queues.consumers import Held

_FIFO_BATCH_SIZE_MAX = 10


class Batch:
    """It closes on its size, its payload or its window, which opens with the first message."""

    def __init__(self, mapping: Mapping, *, fifo: bool, window_ms: int) -> None:
        self.messages: list[Held] = []
        self._records: list[bytes] = []
        self._size = min(mapping.batch_size, _FIFO_BATCH_SIZE_MAX) if fifo else mapping.batch_size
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
        if self.messages and needed_bytes > self.free_bytes:
            self._overflowed = True
        if self._overflowed:
            return False
        if self._closes_at_ms is None:
            self._closes_at_ms = now_ms + self._window_ms
        self.messages.append(message)
        self._records.append(encoded_record)
        self.free_bytes -= needed_bytes
        return True

    def event(self) -> bytes:
        return event_of(self._records)
