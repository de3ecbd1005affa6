"""S3's parts, and what other services ask of it."""

import asyncio
from collections.abc import Iterator

from keepq.base.address import Caller
from keepq.resources.core import Core
from keepq.services.fanout.routes import Source
from keepq.services.fanout.service import Fanout
from keepq.services.s3 import notifications
from keepq.services.s3.buckets import BucketEntry, Buckets
from keepq.services.s3.contents import Contents
from keepq.services.s3.documents import OBJECTS, DeletedBucket, StoredObject
from keepq.services.s3.errors import EntityTooLarge, NoSuchKey
from keepq.services.s3.objects import Objects, decode_object
from keepq.services.s3.rules import checked_key
from keepq.store.catalog import retried
from keepq.store.items import KeyRange, RemoveItem


class S3:
    def __init__(self, core: Core, fanout: Fanout) -> None:
        self.core = core
        self.catalog = core.catalog
        self.fanout = fanout
        self.buckets = Buckets(core)
        self.contents = Contents(core)
        self.objects = Objects(core, fanout, self.contents)
        self._deleted = core.catalog.collection("deleted-bucket", DeletedBucket)
        self._has_work = asyncio.Event()
        self._deleted.watch(lambda *_: self._has_work.set())
        core.tasks.start("Erasing the objects of deleted buckets", self._erase_deleted)

    async def find_object(
        self, caller: Caller, name: str, key: str, action: str = "GetObject"
    ) -> tuple[BucketEntry, StoredObject]:
        bucket = await self.buckets.open(caller, name, action, key)
        stored = (await self.objects.slot(bucket, key)).stored
        if stored is None:
            # Only who may list the keys is told that this one is missing.
            self.buckets.check(caller, bucket.address, "ListBucket", {"s3:prefix": [key]})
            raise NoSuchKey(key)
        return bucket, stored

    async def read(self, caller: Caller, bucket: str, key: str, max_bytes: int) -> bytes:
        """A whole object. Raises AccessDenied, NoSuchBucket, NoSuchKey and EntityTooLarge."""
        _, stored = await self.find_object(caller, bucket, checked_key(key))
        if stored.size_bytes > max_bytes:
            raise EntityTooLarge(f"The object {key} has more than {max_bytes} bytes.")
        chunks = self.contents.read(stored.segments, range(stored.size_bytes))
        return b"".join([chunk async for chunk in chunks])

    def sources(self, caller: Caller | None) -> Iterator[Source]:
        for bucket in self.buckets:
            routes = notifications.routes(bucket)
            if routes and (
                caller is None
                or (
                    bucket.address.account == caller.account
                    and self.buckets.permits(caller, bucket.address, "GetBucketNotification")
                )
            ):
                yield Source("bucket", bucket, routes)

    async def _erase_deleted(self) -> None:
        while True:
            await self._erase_all()
            await self.core.clock.wait(self._has_work, None)

    @retried
    async def _erase_all(self) -> None:
        for deleted in list(self._deleted):
            partition = f"{OBJECTS}{deleted.value.bucket_id}"
            while items := [
                each async for each in self.core.items.scan(KeyRange(partition), limit=100)
            ]:
                segments = [each for item in items for each in decode_object(item.data).segments]
                removals = [RemoveItem(partition, item.key) for item in items]
                await self.core.store.write([*removals, *self.contents.drop(segments)])
            await self.catalog.write(deleted.removed())
