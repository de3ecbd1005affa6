"""How a group's events and streams lie in the store's items. All of it is a storage format.

A chunk is what one write added to one second of one group. Its key is that second and then its
id, so a query reads only the seconds that it asks about.

An event's position is one number that orders it in its group: its time, its chunk's id, its run's
place in the chunk, and its own place in the run. It is also the event's id, and what tokens hold.
"""

import secrets
import time
from enum import IntEnum

from msgspec import Struct, msgpack

from keepq.base.address import Address
from keepq.telemetry.invocation_records import EventSource

PARTITIONS = "logs/"
EVENT_OVERHEAD_BYTES = 26
"""What AWS counts for each event besides its text."""

_SECOND_BYTES = 5
_RUN_SHIFT = 20
_CHUNK_SHIFT = 40
_TIME_SHIFT = 136
TIME_MS_MAX = 2**44
POSITION_MAX = TIME_MS_MAX << _TIME_SHIFT


class Form(IntEnum):
    PRINTED = 0
    """Lines, of which each is an event."""
    PLATFORM = 1
    """Lambda's own lines, such as START."""
    PUT = 2
    """One event, whatever it holds."""


class Writer(Struct, frozen=True, array_like=True):
    """What decides who may read a run. A client's events have only a stream."""

    stream: str
    function: Address | None = None
    function_id: int = 0
    sources: tuple[EventSource, ...] = ()


class Run(Struct, frozen=True, array_like=True):
    """Events that came at once."""

    at_ms: int
    writer: int
    """Its place among the chunk's."""
    request_id: str
    form: Form
    data: bytes


class Chunk(Struct, frozen=True, array_like=True):
    ingested_at_ms: int
    writers: list[Writer]
    runs: list[Run]


class StreamInfo(Struct, array_like=True):
    created_at_ms: int
    made_by_output: bool = False
    """Such a stream goes with its last event."""
    first_event_ms: int | None = None
    last_event_ms: int | None = None
    last_ingested_ms: int | None = None


encode = msgpack.Encoder().encode
decode_chunk = msgpack.Decoder(Chunk).decode
decode_stream = msgpack.Decoder(StreamInfo).decode


def events_of(group_id: int) -> str:
    return f"{PARTITIONS}{group_id}/events"


def streams_of(group_id: int) -> str:
    return f"{PARTITIONS}{group_id}/streams"


def group_id_of(partition: str) -> int:
    return int(partition.split("/")[1])


def second_key(at_ms: int) -> bytes:
    """It sorts before the chunks of that time's second."""
    return (max(0, at_ms) // 1000).to_bytes(_SECOND_BYTES)


def second_ms(key: bytes) -> int:
    return int.from_bytes(key[:_SECOND_BYTES]) * 1000


def position_at(at_ms: int) -> int:
    """It comes before all events of that millisecond."""
    return min(max(0, at_ms), TIME_MS_MAX) << _TIME_SHIFT


def time_ms(position: int) -> int:
    return position >> _TIME_SHIFT


def run_position(key: bytes, index: int, at_ms: int) -> int:
    chunk_id = int.from_bytes(key[_SECOND_BYTES:])
    return position_at(at_ms) | chunk_id << _CHUNK_SHIFT | index << _RUN_SHIFT


def run_end(position: int) -> int:
    return position + (1 << _RUN_SHIFT)


class ChunkKeys:
    """They rise on one node, and never meet another node's."""

    def __init__(self) -> None:
        self._node = secrets.token_bytes(4)
        self._last_ns = 0

    def new(self, at_ms: int) -> bytes:
        self._last_ns = max(time.time_ns(), self._last_ns + 1)
        return second_key(at_ms) + self._last_ns.to_bytes(8) + self._node
