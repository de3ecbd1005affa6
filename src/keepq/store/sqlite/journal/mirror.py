"""All the rows of a short queue in memory, where they answer what its indexes otherwise would."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from keepq.store.records import Group, QueueStorage
from keepq.store.sqlite.rows import Row


class Mirror:
    """No row has a tenant. What is not on the path of every message simply scans the rows."""

    def __init__(self, storage: QueueStorage, rows: Sequence[Row]) -> None:
        self.storage = storage
        self.rows: dict[int, Row] = {}
        """By rising sequence, as are those of a group."""
        self._groups: dict[str | None, dict[int, Row]] = {}
        self._line: list[tuple[int, int]] = []
        """Sorted: when each message is visible, and its sequence. Of a FIFO group, its head."""
        self._places: dict[int, tuple[int, int]] = {}
        self.add(rows)

    def add(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self.rows[row.sequence] = row
        if not self.storage.fifo:
            return self._line_up(rows)
        heads = []
        for row in rows:
            if group := self._groups.get(row.group_id):
                group[row.sequence] = row
            else:
                self._groups[row.group_id] = {row.sequence: row}
                heads.append(row)
        return self._line_up(heads)

    def note_changed(self, rows: Sequence[Row]) -> None:
        self._line_up(self._take_from_line(rows))

    def remove(self, rows: Sequence[Row]) -> None:
        in_line = self._take_from_line(rows)
        for row in rows:
            del self.rows[row.sequence]
        if not self.storage.fifo:
            return
        for row in rows:
            del self._groups[row.group_id][row.sequence]
        heads = []
        for row in in_line:
            if group := self._groups[row.group_id]:
                heads.append(next(iter(group.values())))
            else:
                del self._groups[row.group_id]
        self._line_up(heads)

    def longest_visible(
        self, cutoff_ms: int, now_ms: int, limit: int, last_sequence: int
    ) -> list[Row]:
        found: list[Row] = []
        for visible_at, sequence in self._line:
            if visible_at > now_ms or len(found) == limit:
                break
            row = self.rows[sequence]
            if row.enqueued_at > cutoff_ms and sequence <= last_sequence:
                found.append(row)
        return found

    def first_visible_after(self, after_ms: int, cutoff_ms: int) -> int | None:
        if self.storage.fifo:
            times_ms = [row.visible_at or 0 for row in self.live(cutoff_ms)]
            return min([each for each in times_ms if each > after_ms], default=None)
        for visible_at, sequence in self._line:
            if visible_at > after_ms and self.rows[sequence].enqueued_at > cutoff_ms:
                return visible_at
        return None

    def groups_due(
        self, cutoff_ms: int, by_ms: int, limit: int, last_sequence: int
    ) -> list[tuple[int, int, str]]:
        found: list[tuple[int, int, str]] = []
        for due_at, sequence in self._line:
            if due_at > by_ms or len(found) == limit:
                break
            head = self.rows[sequence]
            if (head.visible_at or head.enqueued_at) > cutoff_ms and sequence <= last_sequence:
                found.append((due_at, sequence, head.group_id or ""))
        return found

    def oldest_of_group(self, group_id: str, limit: int, last_sequence: int) -> list[Row]:
        oldest = islice(self._groups[group_id].values(), limit)
        return [row for row in oldest if row.sequence <= last_sequence]

    def groups(self, after: str, limit: int, now_ms: int) -> list[Group]:
        found = []
        for group_id in sorted([each for each in self._groups if each and each > after])[:limit]:
            group = self._groups[group_id]
            due_at, sequence = self._places[next(iter(group))]
            found.append(Group(group_id, len(group), sequence, max(0, due_at - now_ms)))
        return found

    def count_groups_in_flight(self, now_ms: int) -> int:
        return sum([(self.rows[head].visible_at or 0) > now_ms for head in self._places])

    def live(self, cutoff_ms: int) -> list[Row]:
        return [row for row in self.rows.values() if row.enqueued_at > cutoff_ms]

    def after(self, sequence: int) -> Iterator[Row]:
        return (row for row in self.rows.values() if row.sequence > sequence)

    def first_arrival_ms(self) -> int | None:
        if self.storage.fifo:  # Nothing arrives there with an earlier or a later time.
            return next(iter(self.rows.values())).enqueued_at if self.rows else None
        return min([row.enqueued_at for row in self.rows.values()], default=None)

    def _line_up(self, rows: Iterable[Row]) -> None:
        line, places = self._line, self._places
        for row in rows:
            place = (row.visible_at or row.hidden_until(self.storage), row.sequence)
            places[row.sequence] = place
            if line and place < line[-1]:
                insort(line, place)
            else:
                line.append(place)

    def _take_from_line(self, rows: Iterable[Row]) -> list[Row]:
        """Returns those that were in it."""
        line, taken = self._line, []
        at = 0
        for row in rows:
            if place := self._places.pop(row.sequence, None):
                # Messages tend to leave beside the one before.
                if at == len(line) or line[at] is not place:
                    at = bisect_left(line, place)
                del line[at]
                taken.append(row)
        return taken
