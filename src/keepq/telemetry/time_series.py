"""Rows of figures by minute and by hour, in the store's items.

A row exists only for a step in which something happened. Each node writes rows of its own, which
readers add up, so nodes never contend for one. A node changes its rows in memory and saves them
every few seconds. Its own reads see them at once.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import msgspec

from keepq.base.clock import Clock
from keepq.encryption.items import Items
from keepq.store.items import KeyRange, PutItem
from keepq.telemetry.summaries import Figures, add_figures

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
KEPT_MS = 14 * 24 * HOUR_MS

_SUBJECTS = "metrics/subjects"
_HASH_BYTES = 16
_TIME_BYTES = 6
_ROWS_PER_STEP_MAX = 64
"""Of one subject, from all nodes, when looking back for its latest."""

T = TypeVar("T")
Dimensions = tuple[tuple[str, str], ...]
"""Names and values, sorted."""


class Subject(NamedTuple):
    """What figures are about, as CloudWatch names it. So they outlast a resource, as on AWS."""

    account: str
    region: str
    namespace: str
    dimensions: Dimensions = ()
    metric_name: str = ""
    """Only of a custom metric. A resource has all its figures in one row."""


def floor_ms(at_ms: int, step_ms: int = MINUTE_MS) -> int:
    return at_ms - at_ms % step_ms


class _Place(NamedTuple):
    subject: Subject
    step_ms: int
    start_ms: int


class Rows(Generic[T]):
    """The rows of one type."""

    def __init__(
        self, items: Items, clock: Clock, name: str, row_type: type[T], keep_ms: int
    ) -> None:
        self._items = items
        self._clock = clock
        self._name = name
        self._new_row: Callable[[], T] = row_type
        self._decode = msgspec.msgpack.Decoder(row_type).decode
        self._keep_ms = keep_ms
        self._in_memory: dict[Subject, dict[_Place, tuple[bytes, T]]] = {}
        self._is_refused = False
        self.unsaved: dict[_Place, None] = {}
        """The longest waiting first."""

    def to_change(self, subject: Subject, at_ms: int) -> Iterator[T]:
        """This node's rows for the minute and for the hour."""
        own = self._in_memory.setdefault(subject, {})
        for step_ms in (MINUTE_MS, HOUR_MS):
            place = _Place(subject, step_ms, floor_ms(at_ms, step_ms))
            if place not in own:
                key = _key(subject, place.start_ms) + secrets.token_bytes(8)
                own[place] = key, self._new_row()
            self.unsaved[place] = None
            yield own[place][1]

    async def read(
        self, subject: Subject, step_ms: int, start_ms: int, end_ms: int
    ) -> list[tuple[int, T]]:
        """The rows of all nodes, each with the start of its step, oldest first."""
        keys = KeyRange(self._partition(step_ms), _key(subject, start_ms), _key(subject, end_ms))
        return await self._read(subject, step_ms, keys, None)

    async def last_before(self, subject: Subject, step_ms: int, end_ms: int) -> list[T]:
        """The rows of the latest step that has any."""
        partition, start, end = self._partition(step_ms), _key(subject, 0), _key(subject, end_ms)
        # Only a key at first, so that the cost is the same however much lies before it.
        latest = self._items.scan(KeyRange(partition, start, end, True), limit=1, values=False)
        async for item in latest:
            start = item.key[: _HASH_BYTES + _TIME_BYTES]
        keys = KeyRange(partition, start, end)
        rows = await self._read(subject, step_ms, keys, _ROWS_PER_STEP_MAX)
        return [row for start_ms, row in rows if start_ms == rows[-1][0]]

    @contextmanager
    def saving(self, count: int) -> Iterator[list[PutItem]]:
        """The writes of some unsaved rows, which stay unsaved if the block fails."""
        places, puts = list(islice(self.unsaved, count)), []
        for place in places:
            del self.unsaved[place]
            key, row = self._in_memory[place.subject][place]
            partition, data = self._partition(place.step_ms), msgspec.msgpack.encode(row)
            keep_ms = max(1, place.start_ms + place.step_ms + self._keep_ms - self._clock.now_ms())
            puts.append(self._items.put(partition, key, data, keep_ms=keep_ms, expendable=True))
        try:
            yield puts
        except BaseException:
            self.unsaved |= dict.fromkeys(places)
            self._is_refused = True
            raise
        self._is_refused = False

    def forget_old(self) -> int:
        """Free the rows of steps that have ended. Returns how many the store would not take."""
        now_ms, lost = self._clock.now_ms(), 0
        for subject, own in list(self._in_memory.items()):
            for place in list(own):
                is_unsaved = place in self.unsaved
                if is_unsaved and not self._is_refused:
                    continue
                if now_ms > place.start_ms + place.step_ms + (HOUR_MS if is_unsaved else MINUTE_MS):
                    del own[place]
                    self.unsaved.pop(place, None)
                    lost += is_unsaved
            if not own:
                del self._in_memory[subject]
        return lost

    async def _read(
        self, subject: Subject, step_ms: int, keys: KeyRange, limit: int | None
    ) -> list[tuple[int, T]]:
        assert keys.end is not None
        rows = {
            key: row
            for place, (key, row) in self._in_memory.get(subject, {}).items()
            if place.step_ms == step_ms and keys.start <= key < keys.end
        }
        async for item in self._items.scan(keys, limit=limit):
            if item.key not in rows:
                rows[item.key] = self._decode(item.data)
        times = slice(_HASH_BYTES, _HASH_BYTES + _TIME_BYTES)
        return [(int.from_bytes(key[times]), rows[key]) for key in sorted(rows)]

    def _partition(self, step_ms: int) -> str:
        return f"metrics/{self._name}/{step_ms // MINUTE_MS}"


class Activity(msgspec.Struct, omit_defaults=True):
    """What a subject did in a step, on one node. The names of its figures are stored."""

    figures: Figures = {}
    running: int = 0
    running_at_ms: int = 0
    """When that many invocations were running."""


class Activities(Rows[Activity]):
    """It also keeps a list of its subjects."""

    def __init__(self, items: Items, clock: Clock) -> None:
        super().__init__(items, clock, "activity", Activity, KEPT_MS)
        self._active_this_hour: dict[Subject, int] = {}
        self._unlisted: dict[Subject, int] = {}

    def add(self, subject: Subject, at_ms: int, figures: Figures) -> None:
        for row in self.to_change(subject, at_ms):
            add_figures(row.figures, figures)
        hour_ms = floor_ms(self._clock.now_ms(), HOUR_MS)
        if self._active_this_hour.get(subject) != hour_ms:
            self._active_this_hour[subject] = self._unlisted[subject] = hour_ms

    async def subjects(self, account: str, region: str) -> dict[Subject, int]:
        """Those that have rows, each with the start of the hour in which it was last added to."""
        found = {s: ms for s, ms in self._unlisted.items() if s[:2] == (account, region)}
        keys = KeyRange.of_prefix(_SUBJECTS, _hash((account, region)))
        async for item in self._items.scan(keys):
            found.setdefault(*msgspec.msgpack.decode(item.data, type=tuple[Subject, int]))
        return found

    @contextmanager
    def saving(self, count: int) -> Iterator[list[PutItem]]:
        listed = list(islice(self._unlisted.items(), count))
        with super().saving(count) as puts:
            for subject, hour_ms in listed:
                key = _hash(subject[:2]) + _hash(subject)
                data = msgspec.msgpack.encode((subject, hour_ms))
                keep_ms = max(1, hour_ms + HOUR_MS + KEPT_MS - self._clock.now_ms())
                puts.append(self._items.put(_SUBJECTS, key, data, keep_ms=keep_ms, expendable=True))
            yield puts
        for subject, hour_ms in listed:
            if self._unlisted[subject] == hour_ms:
                del self._unlisted[subject]

    def forget_old(self) -> int:
        hour_ms = floor_ms(self._clock.now_ms(), HOUR_MS)
        self._active_this_hour = {s: h for s, h in self._active_this_hour.items() if h == hour_ms}
        return super().forget_old()


def _key(subject: Subject, at_ms: int) -> bytes:
    return _hash(subject) + max(0, at_ms).to_bytes(_TIME_BYTES)


@lru_cache(maxsize=1024)
def _hash(names: tuple[object, ...]) -> bytes:
    """Keys are stored in the clear, and a custom metric's dimensions are its user's text."""
    return hashlib.sha256(msgspec.json.encode(names)).digest()[:_HASH_BYTES]
