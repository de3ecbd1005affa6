"""Remembers deduplication keys, at a cost that is the same for random keys as for rising ones.

An index on random keys rewrites a page for each. So keys are appended to a log, and memory holds
nine bytes for each: a fingerprint, and the row of the log. A match is confirmed from that row, so
a fingerprint that outlives a rollback does no harm.

The indexed table takes the rest: a key whose fingerprint is taken, as by the same key in another
group, and all keys while memory is at its bound.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import apsw
import msgspec

from keepq.store.records import DEDUPLICATION_MS, Accepted, NewMessage, QueueStorage
from keepq.store.sqlite.disk import Failures
from keepq.store.sqlite.rows import SLICE_ROWS, insert_rows

FINGERPRINTS_MAX = 10_000_000
_BUCKETS = 2**14
_BUCKETS_PER_SLICE = 1024
_FINGERPRINT_BYTES, _ID_BYTES = 4, 5
_SLOT_BYTES = _FINGERPRINT_BYTES + _ID_BYTES
_ENTRIES_PER_ROW = 40

_FIRST_IN_QUEUE = """SELECT ?1, message_id, sequence FROM deduplication
                     WHERE backlog_id = ?2 AND key = ?3 AND expires_at > ?4 LIMIT 1"""
_FIRST_IN_GROUP = """SELECT ?1, message_id, sequence FROM deduplication
                     WHERE backlog_id = ?2 AND key = ?3 AND expires_at > ?4 AND group_id = ?5"""

Entry = tuple[int, str, str, str, int]
"""A storage format: the storage's id, the key, the group, and the message's id and sequence."""
Keyed = tuple[int, int, str, NewMessage]
"""A message's place in its call, its storage's id, and its key."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Entry]).decode


class Deduplication:
    def __init__(self, cursor: apsw.Cursor, failures: Failures, now_ms: int) -> None:
        self._cursor = cursor
        self._failures = failures
        self._buckets: dict[int, bytearray] = defaultdict(bytearray)
        """Each has its slots in the order of the log."""
        self._fingerprints = 0
        self._unpruned: list[int] = []
        self._last_id = self._pruned_before_id = 0
        try:
            self._last_id = cursor.execute("SELECT max(id) FROM deduplication_log").get or 0
            for row_id, _, entries in _unexpired(cursor.connection, failures, now_ms):
                self._index(row_id, [_locate(each[0], each[1]) for each in entries])
        except apsw.CorruptError:
            failures.note_damage()

    def mark_duplicates(
        self,
        messages: Sequence[tuple[QueueStorage, NewMessage]],
        accepted: list[Accepted],
        now_ms: int,
    ) -> None:
        """In `accepted`, put the first message with its key in the place of each duplicate."""
        keyed = [
            (place, storage.id, message.deduplication_key, message)
            for place, (storage, message) in enumerate(messages)
            if message.deduplication_key is not None
        ]
        if not keyed:
            return
        stored = self._firsts_in_table(keyed, now_ms)
        has_room = self._fingerprints < FINGERPRINTS_MAX
        may_repeat = len({key for _, _, key, _ in keyed}) < len(keyed)
        in_call: dict[tuple[object, ...], Accepted] = {}
        logged: list[Entry] = []
        locations, indexed = [], []
        for place, backlog_id, key, message in keyed:
            group_id, new = message.group_id or "", accepted[place]
            location = number, fingerprint = _locate(backlog_id, key)
            is_taken = self._buckets[number].find(fingerprint) >= 0
            if is_taken or may_repeat or place in stored:
                in_queue, in_group = (backlog_id, key), (backlog_id, key, group_id)
                scope = in_group if message.deduplicate_in_group else in_queue
                first = stored.get(place) or in_call.get(scope)
                if first := first or self._first_in_log(location, scope, now_ms):
                    accepted[place] = Accepted(first.message_id, first.sequence, duplicate=True)
                    continue
                in_call[in_group] = new
                is_taken |= in_call.setdefault(in_queue, new) is not new
            if has_room and not is_taken:
                logged.append((backlog_id, key, group_id, new.message_id, new.sequence))
                locations.append(location)
            else:
                expires_at_ms = now_ms + DEDUPLICATION_MS
                indexed.append(
                    (backlog_id, key, group_id, expires_at_ms, new.message_id, new.sequence)
                )
        insert_rows(self._cursor, "deduplication", indexed, on_conflict="REPLACE")
        for start in range(0, len(logged), _ENTRIES_PER_ROW):
            some = slice(start, start + _ENTRIES_PER_ROW)
            self._last_id += 1
            self._cursor.execute(
                "INSERT OR FAIL INTO deduplication_log VALUES (?, ?, ?)",
                (self._last_id, now_ms + DEDUPLICATION_MS, _encode(logged[some])),
            )
            self._index(self._last_id, locations[some])

    def sweep(self, now_ms: int) -> bool:
        """Forget a slice of the log's expired keys. True if there may be more.

        A fingerprint stays until its row has expired, so it is right even if this is rolled back.
        """
        execute = self._cursor.execute
        first_id = execute("SELECT min(id) FROM deduplication_log").get or self._last_id + 1
        execute(
            "DELETE FROM deduplication_log WHERE id < ? AND expires_at NOT BETWEEN ? AND ?",
            # A row with a damaged time would otherwise hold up all that follow.
            (first_id + SLICE_ROWS, now_ms + 1, now_ms + 2 * DEDUPLICATION_MS),
        )
        if self._cursor.connection.changes():
            return True
        if first_id > self._pruned_before_id and not self._unpruned:
            self._pruned_before_id, self._unpruned = first_id, [*self._buckets]
        self._prune(self._pruned_before_id)
        return bool(self._unpruned)

    def _index(self, row_id: int, locations: list[tuple[int, bytes]]) -> None:
        buckets, id_bytes = self._buckets, (row_id % 256**_ID_BYTES).to_bytes(_ID_BYTES)
        for number, fingerprint in locations:
            buckets[number] += fingerprint + id_bytes
        self._fingerprints += len(locations)

    def _prune(self, first_id: int) -> None:
        """Drop the fingerprints of deleted rows from a slice of the buckets."""
        for number in self._unpruned[-_BUCKETS_PER_SLICE:]:
            bucket = self._buckets[number]
            slots = range(0, len(bucket), _SLOT_BYTES)
            spent = bisect_left(slots, first_id, key=partial(_row_id, bucket))
            del bucket[: spent * _SLOT_BYTES]
            self._fingerprints -= spent
            if not bucket:
                del self._buckets[number]
        del self._unpruned[-_BUCKETS_PER_SLICE:]

    def _first_in_log(
        self, location: tuple[int, bytes], scope: tuple[object, ...], now_ms: int
    ) -> Accepted | None:
        number, fingerprint = location
        bucket, at = self._buckets[number], -1
        while (at := bucket.find(fingerprint, at + 1)) >= 0:
            encoded = self._cursor.execute(
                """SELECT CAST(entries AS BLOB) FROM deduplication_log
                   WHERE id = ? AND expires_at > ?""",
                (_row_id(bucket, at), now_ms),
            ).get
            for entry in _entries(encoded, self._failures) if encoded else ():
                if entry[: len(scope)] == scope:
                    return Accepted(entry[3], entry[4], duplicate=True)
        return None

    def _firsts_in_table(self, keyed: list[Keyed], now_ms: int) -> dict[int, Accepted]:
        """By the place of the message that repeats it."""
        having = self._cursor.executemany(
            "SELECT backlog_id FROM deduplication WHERE backlog_id = ? LIMIT 1",
            {(each[1],) for each in keyed},
        ).fetchall()
        if not having:
            return {}
        in_queue, in_group = [], []
        for place, backlog_id, key, message in keyed:
            if message.deduplicate_in_group:
                in_group.append((place, backlog_id, key, now_ms, message.group_id or ""))
            else:
                in_queue.append((place, backlog_id, key, now_ms))
        return {
            place: Accepted(message_id, sequence, duplicate=True)
            for query, bindings in ((_FIRST_IN_QUEUE, in_queue), (_FIRST_IN_GROUP, in_group))
            for place, message_id, sequence in self._cursor.executemany(query, bindings)
        }


def copy_log_to_table(connection: apsw.Connection, failures: Failures) -> None:
    """For a reader that knows only the table. Of a key's two entries, the later one counts."""
    for _, expires_at_ms, entries in _unexpired(connection, failures, 0):
        connection.executemany(
            """INSERT INTO deduplication VALUES (?1, ?2, ?3, ?6, ?4, ?5) ON CONFLICT
               DO UPDATE SET expires_at = ?6, message_id = ?4, sequence = ?5
               WHERE expires_at < ?6""",
            [(*entry, expires_at_ms) for entry in entries],
        )


def _unexpired(
    connection: apsw.Connection, failures: Failures, now_ms: int
) -> Iterator[tuple[int, int, list[Entry]]]:
    for row_id, expires_at_ms, encoded in connection.execute(
        "SELECT id, expires_at, CAST(entries AS BLOB) FROM deduplication_log"
        " WHERE expires_at > ? AND id > 0",
        (now_ms,),
    ):
        yield row_id, expires_at_ms, _entries(encoded, failures)


def _entries(encoded: Any, failures: Failures) -> list[Entry]:
    try:
        return _decode(encoded or b"")
    except (msgspec.DecodeError, UnicodeDecodeError):
        failures.report("Some deduplication ids are damaged, so repeats of them get in")
        return []


def _locate(backlog_id: int, key: str) -> tuple[int, bytes]:
    """A bucket's number and a fingerprint. Python salts the hash, so no sender can aim at one."""
    hashed = hash((backlog_id, key))
    return hashed % _BUCKETS, (hashed >> 24 & 0xFFFFFFFF).to_bytes(_FINGERPRINT_BYTES)


def _row_id(bucket: bytearray, slot_at: int) -> int:
    return int.from_bytes(bucket[slot_at + _FINGERPRINT_BYTES : slot_at + _SLOT_BYTES])
