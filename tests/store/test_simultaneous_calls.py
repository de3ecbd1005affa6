"""Both stores serve simultaneous calls with shared statements. No caller may be able to tell."""

import asyncio

from keepq.store.records import Outcome
from tests.support.store import Queue, bodies

ROOM_BYTES = 1000


def take_together(queue, callers, limit, max_bytes=ROOM_BYTES, **options):
    claims = (queue.claim(limit, max_bytes=max_bytes, **options) for _ in range(callers))
    return asyncio.gather(*claims)


def taken(claims):
    return sorted(bodies(claim.messages) for claim in claims)


async def test_each_sender_gets_its_own_answers(standard):
    sends = [[standard.message(f"{n}") for _ in range(n % 4)] for n in range(300)]
    answers = await asyncio.gather(
        *(standard.store.send([(standard.storage, each) for each in send]) for send in sends)
    )
    assert [[each.message_id for each in answer] for answer in answers] == [
        [each.message_id for each in send] for send in sends
    ]
    assert await standard.counts() == (450, 0, 0)


async def test_duplicates_are_found_in_either_scope(fifo):
    def send(body, group_id, *, in_group):
        return fifo.send(
            body, group_id=group_id, deduplication_key="k", deduplicate_in_group=in_group
        )

    [a], [b], [b_again], [anywhere] = await asyncio.gather(
        send("a", "1", in_group=True),
        send("b", "2", in_group=True),
        send("b again", "2", in_group=True),
        send("anywhere", "3", in_group=False),
    )
    assert [each.duplicate for each in (a, b, b_again, anywhere)] == [False, False, True, True]
    assert b_again.message_id == b.message_id
    assert bodies(await fifo.contents()) == ["a", "b"]


async def test_receivers_split_a_standard_storage(standard):
    await standard.send(*"abcdefg")
    claims = await take_together(standard, callers=4, limit=3)
    assert taken(claims) == [[], ["a", "b", "c"], ["d", "e", "f"], ["g"]]
    assert await standard.counts() == (0, 7, 0)


async def test_what_one_receiver_has_no_room_for_goes_to_the_next(standard):
    await standard.send("a" * 600, "b" * 600, "c", "d" * 2000, "e")
    claims = await take_together(standard, callers=3, limit=10)
    assert taken(claims) == [["a" * 600], ["b" * 600, "c"], ["d" * 2000]]
    assert await standard.counts() == (1, 4, 0)


async def test_receivers_never_share_a_group(fifo):
    for group_id, count in (("a", 5), ("b", 1), ("c", 4)):
        await fifo.send(*(f"{group_id}{n}" for n in range(count)), group_id=group_id)
    claims = await take_together(fifo, callers=3, limit=3)
    assert taken(claims) == [[], ["a0", "a1", "a2"], ["b0", "c0", "c1"]]


async def test_group_that_did_not_fit_goes_to_the_next_receiver(fifo):
    await fifo.send("a" * 600, group_id="a")
    await fifo.send("b" * 600, "c", group_id="b")
    claims = await take_together(fifo, callers=2, limit=10)
    assert taken(claims) == [["a" * 600], ["b" * 600, "c"]]


async def test_dead_letters_are_moved_and_reported_once(store, standard):
    dead = await Queue.create(store, "dead")
    await standard.send("x", "y")
    await standard.take(hide_ms=0)
    await standard.send("a", "b", "c")
    claims = await take_together(standard, callers=3, limit=1, dead_letter=dead.route())
    assert taken(claims) == [["a"], ["b"], ["c"]]
    assert sum(claim.dead_lettered for claim in claims) == 2
    assert bodies(await dead.contents()) == ["x", "y"]


async def test_receivers_that_hide_nothing_all_see_the_message(standard):
    await standard.send("a")
    assert taken(await take_together(standard, callers=3, limit=1, hide_ms=0)) == [["a"]] * 3


async def test_limit_in_flight_binds_the_receivers_together(standard):
    await standard.send(*"abcdef")
    claims = await take_together(standard, callers=3, limit=2, max_in_flight=3)
    assert taken(claims) == [[], ["a", "b"], ["c"]]


async def test_message_that_two_delete_is_counted_once(standard):
    await standard.send("a", "b")
    a, _ = await standard.take()
    outcomes = await asyncio.gather(standard.delete(a), standard.delete(a))
    assert outcomes == [[Outcome.DONE], [Outcome.GONE]]
    assert await standard.counts() == (0, 1, 0)


async def test_deletes_spare_the_messages_in_between(store, standard):
    other = await Queue.create(store, "other")
    for number in range(8):
        await (other if number == 3 else standard).send(str(number))
    held = await standard.take()
    await asyncio.gather(*(standard.delete(each) for each in held if each is not held[5]))
    assert bodies(await standard.contents() + await other.contents()) == ["6", "3"]
