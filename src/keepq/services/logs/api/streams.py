"""The actions on log streams and their events."""

import re
from bisect import bisect_left, bisect_right

from keepq.http.service import Call
from keepq.services.logs import chunks, shapes
from keepq.services.logs.api.groups import address_of, bad_token
from keepq.services.logs.archive import NewRun
from keepq.services.logs.chunks import POSITION_MAX, TIME_MS_MAX, Form, StreamInfo, Writer
from keepq.services.logs.groups import (
    DAY_MS,
    GroupEntry,
    InvalidParameterException,
    LimitExceededException,
    ResourceAlreadyExistsException,
    ResourceNotFoundException,
    group_arn,
)
from keepq.services.logs.patterns import compile_pattern
from keepq.services.logs.reader import EVENTS_MAX, Event, Query
from keepq.services.logs.service import Logs
from keepq.store.catalog import retried
from keepq.store.items import ABSENT, KeyRange
from keepq.wire.paging import page

_STREAMS_MAX = 20_000
_BATCH_BYTES_MAX = 1_048_576
_AGE_MS_MAX = 14 * DAY_MS
_AHEAD_MS_MAX = 2 * 3_600_000
_TOKEN = re.compile(r"([fb])/([0-9]{56})")
_SEQUENCE_TOKEN = "0" * 56
"""AWS ignores them too, but older clients expect one."""


class StreamActions:
    def __init__(self, logs: Logs) -> None:
        self.catalog = logs.core.catalog
        self._core = logs.core
        self._logs = logs

    @retried
    async def create(self, call: Call, request: shapes.CreateLogStream) -> None:
        core, address = self._core, call.caller.address(request.log_group_name)
        group = await self._logs.groups.find(call.caller, address, "CreateLogStream")
        partition, key = chunks.streams_of(group.id), request.log_stream_name.encode()
        is_declared = request.log_stream_name in group.value.declared_streams
        if is_declared or await core.items.get(partition, key) is not None:
            raise ResourceAlreadyExistsException("The specified log stream already exists")
        size = (await core.store.partition_sizes(partition)).get(partition)
        if size and size.item_count >= _STREAMS_MAX:
            raise LimitExceededException(f"A log group can have {_STREAMS_MAX} streams.")
        info = chunks.encode(StreamInfo(core.clock.now_ms()))
        put = core.items.put(partition, key, info, expected_version=ABSENT)
        await core.store.write([put], bulk=True)

    async def describe(self, call: Call, request: shapes.DescribeLogStreams) -> shapes.Streams:
        group = await self._find(call, request, "DescribeLogStreams")
        prefix, by_time = request.log_stream_name_prefix or "", request.order_by == "LastEventTime"
        if prefix and by_time:
            raise InvalidParameterException(
                "Cannot order by LastEventTime with a logStreamNamePrefix."
            )
        keys = KeyRange.of_prefix(chunks.streams_of(group.id), prefix.encode())
        declared = (name for name in group.value.declared_streams if name.startswith(prefix))
        infos = dict.fromkeys(declared, StreamInfo(group.value.created_at_ms))
        async for item in self._core.items.scan(keys):
            infos[item.key.decode()] = chunks.decode_stream(item.data)
        streams = [_described(group, name, info) for name, info in infos.items()]

        def order(stream: shapes.Stream) -> str:
            at_ms = (stream.last_event_timestamp or 0) if by_time else 0
            return f"{at_ms:015}{stream.log_stream_name}"

        size = request.limit or shapes.PAGE_MAX
        found, token = page(
            streams, order, request.next_token, size, bad_token(), descending=request.descending
        )
        return shapes.Streams(found, token)

    async def put(self, call: Call, request: shapes.PutLogEvents) -> shapes.Accepted:
        archive, address = self._logs.archive, call.caller.address(request.log_group_name)
        group = await self._logs.groups.find(call.caller, address, "PutLogEvents")
        await self._stream(group, request.log_stream_name)
        writer = Writer(request.log_stream_name)
        runs = [
            NewRun(event.timestamp, writer, "", Form.PUT, event.message.encode())
            for event in request.log_events
        ]
        _check_batch(runs)
        times, now_ms = [run.at_ms for run in runs], self._core.clock.now_ms()
        too_old = bisect_left(times, now_ms - _AGE_MS_MAX)
        expired = bisect_left(times, archive.kept_from_ms(group))
        too_new = bisect_right(times, now_ms + _AHEAD_MS_MAX)
        accepted = runs[max(too_old, expired) : too_new]
        if accepted:
            if accepted[-1].at_ms - accepted[0].at_ms > DAY_MS:
                raise InvalidParameterException(
                    "The batch of log events in a single PutLogEvents request cannot span more"
                    " than 24 hours."
                )
            await archive.write(group, archive.pack(accepted))
        rejected = shapes.Rejected(
            too_new_log_event_start_index=too_new if too_new < len(runs) else None,
            too_old_log_event_end_index=too_old or None,
            expired_log_event_end_index=expired if expired > too_old else None,
        )
        return shapes.Accepted(_SEQUENCE_TOKEN, rejected if len(accepted) < len(runs) else None)

    async def get(self, call: Call, request: shapes.GetLogEvents) -> shapes.StreamEvents:
        group = await self._find(call, request, "GetLogEvents")
        self._logs.check_reader(call.caller, group)
        info = await self._stream(group, request.log_stream_name)
        start = chunks.position_at(request.start_time or 0)
        end = POSITION_MAX if request.end_time is None else chunks.position_at(request.end_time)
        # A stream is short, and its group may not be.
        start = max(start, chunks.position_at(info.first_event_ms or 0))
        end = min(end, chunks.position_at((info.last_event_ms or 0) + 1))
        descending = not request.start_from_head
        # A token is a boundary: forward from it, or backward from before it.
        boundary = end if descending else start
        if request.next_token:
            descending, boundary = _parse_token(request.next_token)
            start, end = (start, min(end, boundary)) if descending else (max(start, boundary), end)
        query = Query(
            start=start,
            end=end,
            descending=descending,
            limit=request.limit or EVENTS_MAX,
            from_writer=lambda writer: writer.stream == request.log_stream_name,
        )
        events, reached = await self._logs.reader.read(call.caller, group, query)
        events.sort()
        backward = events[0].position if events else boundary
        forward = events[-1].position + 1 if events else boundary
        if reached is not None:
            backward, forward = (reached, forward) if descending else (backward, reached + 1)
        return shapes.StreamEvents(
            [
                shapes.OutputEvent(each.at_ms, _message(each), each.ingested_at_ms)
                for each in events
            ],
            next_forward_token=f"f/{forward:056}",
            next_backward_token=f"b/{backward:056}",
        )

    async def filter(self, call: Call, request: shapes.FilterLogEvents) -> shapes.FilteredEvents:
        group = await self._find(call, request, "FilterLogEvents")
        self._logs.check_reader(call.caller, group)
        names, prefix = set(request.log_stream_names or ()), request.log_stream_name_prefix or ""
        if names and prefix:
            raise InvalidParameterException(
                "logStreamNames and logStreamNamePrefix are mutually exclusive parameters."
            )
        start = chunks.position_at(request.start_time or 0)
        end = chunks.position_at(TIME_MS_MAX if request.end_time is None else request.end_time + 1)
        descending = not request.start_from_head
        if request.next_token:
            descending, boundary = _parse_token(request.next_token)
            start, end = (start, min(end, boundary)) if descending else (max(start, boundary), end)
        query = Query(
            start=start,
            end=end,
            descending=descending,
            limit=request.limit or EVENTS_MAX,
            from_writer=lambda by: by.stream in names if names else by.stream.startswith(prefix),
            matches=compile_pattern(request.filter_pattern or ""),
        )
        events, reached = await self._logs.reader.read(call.caller, group, query)
        token = None
        if reached is not None:
            token = f"b/{reached:056}" if descending else f"f/{reached + 1:056}"
        return shapes.FilteredEvents(list(map(_filtered, events)), [], token)

    async def _find(self, call: Call, request: shapes.OnNameOrArn, action: str) -> GroupEntry:
        name, identifier = request.log_group_name, request.log_group_identifier
        if (name is None) == (identifier is None):
            raise InvalidParameterException(
                "Exactly one of logGroupName and logGroupIdentifier must be specified."
            )
        address = address_of(call.caller, name or identifier or "")
        return await self._logs.groups.find(call.caller, address, action)

    async def _stream(self, group: GroupEntry, name: str) -> StreamInfo:
        item = await self._core.items.get(chunks.streams_of(group.id), name.encode())
        if item is None and name in group.value.declared_streams:
            return StreamInfo(group.value.created_at_ms)
        if item is None:
            raise ResourceNotFoundException("The specified log stream does not exist.")
        return chunks.decode_stream(item.data)


def _check_batch(runs: list[NewRun]) -> None:
    size_bytes = sum(len(run.data) + chunks.EVENT_OVERHEAD_BYTES for run in runs)
    if size_bytes > _BATCH_BYTES_MAX:
        raise InvalidParameterException(
            f"Upload too large: {size_bytes} bytes exceeds limit of {_BATCH_BYTES_MAX}"
        )
    if runs != sorted(runs, key=lambda run: run.at_ms):
        raise InvalidParameterException(
            "Log events in a single PutLogEvents request must be in chronological order."
        )


def _parse_token(token: str) -> tuple[bool, int]:
    """Whether it goes backward, and from where."""
    found = _TOKEN.fullmatch(token)
    if found is None or int(found[2]) > POSITION_MAX:
        raise bad_token()
    return found[1] == "b", int(found[2])


def _message(event: Event) -> str:
    """On AWS a function's events keep their line ends, and tools rely on that."""
    return event.text if event.writer.function is None else event.text + "\n"


def _filtered(event: Event) -> shapes.FilteredEvent:
    return shapes.FilteredEvent(
        log_stream_name=event.writer.stream,
        timestamp=event.at_ms,
        message=_message(event),
        ingestion_time=event.ingested_at_ms,
        event_id=f"{event.position:056}",
    )


def _described(group: GroupEntry, name: str, info: StreamInfo) -> shapes.Stream:
    return shapes.Stream(
        log_stream_name=name,
        creation_time=info.created_at_ms,
        arn=f"{group_arn(group.address)}:log-stream:{name}",
        stored_bytes=0,  # As on AWS.
        first_event_timestamp=info.first_event_ms,
        last_event_timestamp=info.last_event_ms,
        last_ingestion_time=info.last_ingested_ms,
    )
