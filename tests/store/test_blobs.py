import random

from keepq.store.records import BLOB_KEPT_MS, Put, Remove
from tests.support.store import documents, key, sweep

FUNCTION = key("resize", kind="function")
LARGE = random.Random(1).randbytes(2_500_000)


async def test_blobs_of_any_size_read_back_after_reopening(store, reopen):
    await store.blob_write("large", LARGE)
    await store.blob_write("large", LARGE)
    await store.blob_write("empty", b"")
    store = await reopen()
    assert await store.blob_read("large") == LARGE
    assert await store.blob_read("empty") == b""
    assert await store.blob_read("other") is None


async def test_a_blob_goes_an_hour_after_its_last_need(store, clock):
    await store.blob_write("needed", LARGE)
    await store.blob_write("stray", b"x")
    await store.catalog_write([Put(FUNCTION, None, b"", blobs=("needed",))])
    await store.catalog_write([Put(FUNCTION, (await documents(store))[FUNCTION].version, b"2")])
    clock.advance(BLOB_KEPT_MS)
    await sweep(store)
    assert await store.blob_read("stray") is None

    await store.catalog_write([Remove(FUNCTION, (await documents(store))[FUNCTION].version)])
    clock.advance(BLOB_KEPT_MS - 1)
    await sweep(store)
    assert await store.blob_read("needed") == LARGE
    clock.advance(1)
    await sweep(store)
    assert await store.blob_read("needed") is None
