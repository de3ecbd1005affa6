"""Reads and lists a bucket's objects, and commits each change with its notifications."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from keepq.base.tasks import yield_to_requests
from keepq.resources.core import Core
from keepq.services.fanout.routes import Delivery
from keepq.services.fanout.service import Fanout
from keepq.services.s3 import notifications
from keepq.services.s3.buckets import BucketEntry, objects_of
from keepq.services.s3.contents import Contents
from keepq.services.s3.documents import StoredObject
from keepq.services.s3.notifications import Cause, ObjectEvent
from keepq.store.items import ABSENT, Change, CheckDocument, KeyRange, RemoveItem

_PAGE_ITEMS = 200
_PAGE_BYTES = 1024 * 1024
_PAST_ANY_TEXT = b"\xff"

decode_object = msgspec.json.Decoder(StoredObject).decode


class Slot(NamedTuple):
    """What a key holds. A change that rests on it conflicts if it has changed since."""

    key: str
    version: int = ABSENT
    stored: StoredObject | None = None


class Listing(NamedTuple):
    entries: list[tuple[str, StoredObject | None]]
    """In the order of their bytes. A common prefix has no object."""
    is_truncated: bool


class Objects:
    """The caller has checked the rights."""

    def __init__(self, core: Core, fanout: Fanout, contents: Contents) -> None:
        self._core = core
        self._fanout = fanout
        self._contents = contents

    async def slot(self, bucket: BucketEntry, key: str) -> Slot:
        item = await self._core.items.get(objects_of(bucket), key.encode())
        return Slot(key, item.version, decode_object(item.data)) if item else Slot(key)

    async def commit(
        self,
        bucket: BucketEntry,
        event_name: str,
        replacements: Sequence[tuple[Slot, StoredObject | None]],
        cause: Cause,
        also: Sequence[Change] = (),
    ) -> None:
        """One transaction, which conflicts if a slot or the bucket's settings have changed."""
        core, partition = self._core, objects_of(bucket)
        changes: list[Change] = [CheckDocument(bucket.key, bucket.version), *also]
        for slot, stored in replacements:
            key = slot.key.encode()
            if stored is None:
                changes.append(RemoveItem(partition, key, slot.version))
            else:
                data = msgspec.json.encode(stored)
                changes.append(core.items.put(partition, key, data, expected_version=slot.version))
            if slot.stored and (stored is None or stored.segments != slot.stored.segments):
                changes += self._contents.drop(slot.stored.segments)
        deliveries = []
        if bucket.value.notifications or bucket.value.event_bridge:
            # Drawn after the slots were read, so that a key's later change has the higher number.
            sequences = await core.store.draw_sequences(len(replacements))
            for (slot, stored), sequence in zip(replacements, sequences, strict=True):
                event = ObjectEvent(event_name, slot.key, stored, sequence, core.clock.now_ms())
                if copies := list(notifications.copies(bucket, event, cause)):
                    deliveries.append(Delivery(source=bucket.key, copies=copies))
        adds_bytes = event_name.startswith("ObjectCreated:")
        await self._fanout.deliver(deliveries, writes=changes, bulk=adds_bytes)

    async def listing(
        self, bucket: BucketEntry, *, prefix: str, delimiter: str, after: str, limit: int
    ) -> Listing:
        partition, start, last = objects_of(bucket), prefix.encode(), after.encode()
        separator, end = delimiter.encode(), start + _PAST_ANY_TEXT
        entries: list[tuple[str, StoredObject | None]] = []
        keys = KeyRange(partition, max(start, last), end)
        while limit and keys.start < end:
            page = await self._core.store.read_items(
                keys, limit=_PAGE_ITEMS, max_bytes=_PAGE_BYTES, values=True
            )
            resume_at = b""
            for item in page.items:
                found = item.key.find(separator, len(start)) if separator else -1
                name = item.key if found < 0 else item.key[: found + len(separator)]
                resume_at = b"" if found < 0 else name + _PAST_ANY_TEXT
                if name <= last:
                    continue
                if len(entries) == limit:
                    return Listing(entries, is_truncated=True)
                stored, last = None, name
                if found < 0:
                    stored = decode_object((await self._core.items.decrypt(partition, item)).data)
                entries.append((name.decode(), stored))
            if page.rest is None:
                break
            keys = KeyRange(partition, max(page.rest.start, resume_at), end)
            await yield_to_requests()
        return Listing(entries, is_truncated=False)
