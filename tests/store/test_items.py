import asyncio
import os

import pytest

from keepq.store.items import (
    ABSENT,
    ITEM_ROW_BYTES,
    KEY_BYTES_MAX,
    CheckCount,
    CheckDocument,
    ExpirePartition,
    KeyRange,
    PutItem,
    RemoveItem,
    RemoveRange,
)
from keepq.store.records import Conflict, Discard, NewDiscard, Payload, PublishedMessage, Put
from tests.support.store import bodies, discarded, documents, key, sweep


def put(item_key, data=b"", partition="p", **options):
    return PutItem(partition, item_key, Payload(0, data), **options)


async def pages(store, keys, limit=100, max_bytes=2**20, **options):
    found = []
    while keys is not None:
        items, keys = await store.read_items(keys, limit=limit, max_bytes=max_bytes, **options)
        found.append(items)
    return found


async def keys_in(store, keys=None, **options):
    found = await pages(store, keys or KeyRange("p"), **options)
    return [item.key for page in found for item in page]


async def test_ranges_are_bytewise_in_both_directions_and_bounded(store, reopen):
    keys = sorted([b"", b"a", b"a\0", b"a\xff", b"B", b"b", b"\xff" * KEY_BYTES_MAX])
    random_key = os.urandom(KEY_BYTES_MAX)
    await store.write([*(put(each, bytes(1000)) for each in keys), put(random_key, partition="q")])
    store = await reopen()
    assert await keys_in(store, limit=2) == keys
    assert await keys_in(store, KeyRange("p", descending=True), limit=2) == keys[::-1]
    assert await keys_in(store, KeyRange.of_prefix("p", b"a")) == [b"a", b"a\0", b"a\xff"]
    assert await keys_in(store, KeyRange("p", b"B", b"a\0", descending=True)) == [b"a", b"B"]
    assert await keys_in(store, KeyRange("q")) == [random_key]
    assert [*map(len, await pages(store, KeyRange("p"), max_bytes=2500))] == [2, 2, 2, 1]
    [page] = await pages(store, KeyRange("p"), max_bytes=1, values=False)
    assert [item.value for item in page] == [None] * len(keys)
    [found] = await store.get_items("p", [b"missing", b"a"])
    assert (found.value.data, found.size_bytes) == (bytes(1000), 1001 + ITEM_ROW_BYTES)
    with pytest.raises(ValueError, match="key"):
        await store.write([put(bytes(KEY_BYTES_MAX + 1))])


async def test_a_version_never_comes_back_and_one_of_rival_writes_wins(store):
    first, _ = await store.write([put(b"k", expected_version=ABSENT)])
    await store.write([RemoveItem("p", b"k", first)])
    assert await store.partition_sizes("") == {}
    rivals = [store.write([put(b"k", expected_version=ABSENT)]) for _ in range(4)]
    results = await asyncio.gather(*rivals, return_exceptions=True)
    [(second, _)] = [each for each in results if not isinstance(each, Conflict)]
    for stale in put(b"k", expected_version=first), RemoveItem("p", b"k", first):
        with pytest.raises(Conflict):
            await store.write([put(b"other"), stale])
    third, _ = await store.write([put(b"k", b"new", expected_version=second)])
    assert [each.version for each in await store.get_items("p", [b"k", b"other"])] == [third]
    assert await store.partition_sizes("p") == {"p": (1, 4 + ITEM_ROW_BYTES)}


async def test_a_write_that_fails_halfway_is_told_only_after_its_rival_has_committed(store):
    async def create(name):
        try:
            await store.write([put(name), put(b"k", expected_version=ABSENT)])
        except Conflict:
            return len(await store.get_items("p", [b"k"]))
        return "won"

    assert set(await asyncio.gather(create(b"a"), create(b"b"))) == {"won", 1}


async def test_what_is_removed_or_expired_is_gone_at_once_and_swept_later(store, clock):
    numbers = [number.to_bytes(2) for number in range(1100)]
    await store.write([put(each, partition=name) for each in numbers for name in ("p", "q")])
    await store.write([RemoveRange("p", numbers[1], numbers[-1]), ExpirePartition("q")])
    await store.write(
        [
            put(numbers[5], expected_version=ABSENT),
            put(b"brief", keep_ms=1000),
            put(b"new", partition="q"),
            put(b"upload", partition="abandoned"),
            ExpirePartition("abandoned", 1000),
            put(b"upload", partition="kept"),
            ExpirePartition("kept", 1000),
        ]
    )
    await store.write([CheckCount("kept", 1), ExpirePartition("kept", None)])
    clock.advance(999)
    assert await store.get_items("p", [b"brief"]) and await keys_in(store, KeyRange("abandoned"))
    clock.advance(1)
    for _ in ("before the sweep", "after it"):
        assert await keys_in(store, limit=500) == [numbers[0], numbers[5], numbers[-1]]
        assert await store.get_items("p", [b"brief", numbers[1]]) == []
        assert await keys_in(store, KeyRange("q")) == [b"new"]
        with pytest.raises(Conflict):
            await store.write([CheckCount("abandoned", 1), ExpirePartition("abandoned", None)])
        await sweep(store)
    sizes = await store.partition_sizes("")
    assert {name: size.item_count for name, size in sizes.items()} == {"p": 3, "q": 1, "kept": 1}
    assert sizes["p"].size_bytes == 3 * (2 + ITEM_ROW_BYTES)


async def test_items_messages_and_documents_commit_together_or_not_at_all(store, standard):
    dropped = NewDiscard(key("bucket"), standard.message("lost"), Discard("undeliverable"))
    copies = [(standard.storage, standard.message("copy"))]
    published = [PublishedMessage(None, copies, None, [dropped])]
    version = standard.storage.version
    changes = [put(b"k"), CheckDocument(standard.key, version), Put(key("new"), None, b"")]
    for stale in (
        put(b"k", expected_version=ABSENT),
        CheckCount("p", 0),
        CheckDocument(standard.key, version + 1),
        CheckDocument(key("missing"), version),
        Put(standard.key, None, b""),
    ):
        with pytest.raises(Conflict):
            await store.write([*changes, stale], published)
    assert await keys_in(store) == await standard.contents() == []
    assert key("new") not in await documents(store)

    _, [outcome] = await store.write(changes, published, bulk=True)
    [stored] = await standard.contents()
    assert [each.sequence for each in outcome.copies] == [stored.receipt.sequence]
    assert bodies(await discarded(store, key("bucket"))) == ["lost"]
    assert await keys_in(store) == [b"k"] and key("new") in await documents(store)
