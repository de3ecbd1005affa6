"""Discarded messages, below the commands and the console."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from keepq.base.errors import AccessDenied, InvalidParameterValue
from keepq.base.ids import new_id
from keepq.base.messages import Content
from keepq.services.sqs import janitor
from keepq.services.sqs.documents import QueueDeclaration
from keepq.services.sqs.move_tasks import SOURCE_ACTIONS
from keepq.services.sqs.polls import Poll
from keepq.services.sqs.repair.criteria import Criteria, Sequences
from keepq.store.records import Discard, DocumentKey, NewDiscard, NewMessage, PublishedMessage
from tests.services.sqs.repair.support import ACCOUNT, OWNER, at, key_allowing, last, raised
from tests.support.declarations import declare
from tests.support.waiting import PATIENCE_S, until

TOPIC = DocumentKey("topic", at("news"))


def of(queue):
    return DocumentKey("queue", at(queue))


async def discarded(site, source, caller=OWNER):
    steps = site.sqs.inspection.search(caller, source, Criteria())
    return [match async for step in steps for match in step.matches]


async def bodies(site, source, caller=OWNER):
    return [each.content and each.content.body for each in await discarded(site, source, caller)]


async def redrive(site, source, to=None, caller=OWNER):
    return await last(site.sqs.repairs.redrive(caller, source, Criteria(), to=to and at(to)))


async def drop_copy(site, body, queue):
    payloads, message_id = site.sqs.payloads, new_id()
    payload = payloads.encrypt(payloads.vault.managed_key_id, message_id, Content(body, {}, "sns"))
    discard = Discard("undeliverable", target_arn=queue and at(queue).arn("sqs"))
    dropped = NewDiscard(TOPIC, NewMessage(message_id, payload), discard)
    await site.store.publish([PublishedMessage(None, [], discards=[dropped])])


async def test_expired_messages_are_kept_logged_and_redriven_in_order(site, caplog):
    await site.create("q.fifo", MessageRetentionPeriod="60", KmsMasterKeyId="alias/k")
    sent = [str(n) for n in range(200)]
    await site.send("q.fifo", *sent, group_id="g")
    site.clock.advance(60_000)
    await site.sqs.core.keyring.rotate(ACCOUNT, "alias/k")

    assert await bodies(site, of("q.fifo")) == sent
    assert site.sqs.drops.totals == {("queue", "expired"): 200}
    assert caplog.text.count("q.fifo --discarded") == 1
    await site.lock("alias/k")
    assert (await redrive(site, of("q.fifo"))).skipped == {"locked": 200}
    await site.sqs.core.keyring.set_enabled(ACCOUNT, "alias/k", enabled=True)
    assert (await redrive(site, of("q.fifo"))).done == 200
    assert await site.bodies("q.fifo") == sent
    assert await bodies(site, of("q.fifo")) == []


async def test_an_expired_dead_letter_comes_back_with_its_error_and_source(site):
    await site.create("dead", MessageRetentionPeriod="60")
    await site.create("jobs", dead="dead")
    await site.kill("jobs", {"a": raised("KeyError", "price")})
    site.clock.advance(60_000)
    assert (await redrive(site, of("dead"))).done == 1
    assert await site.bodies("dead", text="KeyError") == ["a"]
    await site.redrive("dead")
    assert await site.bodies("jobs") == ["a"]


@pytest.mark.parametrize("way", ["api", "file"])
async def test_what_a_cut_drops_is_kept_for_the_retention_before_it(site, way):
    async def retain(seconds):
        attributes = {"MessageRetentionPeriod": str(seconds)}
        if way == "api" and site.sqs.directory.get(at("q")):
            await site.sqs.queues.set_attributes(OWNER, at("q"), attributes)
        else:
            await declare(site, QueueDeclaration(name="q", attributes=attributes))

    await retain(3600)
    await site.send("q", "old")
    site.clock.advance(600_000)
    await retain(60)
    await site.send("q", "new")
    site.clock.advance(60_000)
    assert await bodies(site, of("q")) == ["old", "new"]
    for seconds, left in [(61, ["old"]), (3600, [])]:
        site.clock.advance(seconds * 1000)
        await site.sqs.janitor.sweep()
        assert await bodies(site, of("q")) == left


async def test_a_purge_or_a_deletion_erases_them(site):
    for erase in (site.sqs.queues.purge, site.sqs.queues.delete):
        await site.create("q", MessageRetentionPeriod="60")
        await site.send("q", "secret")
        site.clock.advance(60_000)
        assert await bodies(site, of("q")) == ["secret"]
        await erase(OWNER, at("q"))
        await site.create("q", MessageRetentionPeriod="60")
        assert await bodies(site, of("q")) == []


async def test_each_message_is_guarded_by_its_own_queue_or_needs_an_admin(site):
    for queue in ("mine", "theirs"):
        await site.create(queue)
    for queue in ("mine", "theirs", "gone", None):
        await drop_copy(site, f"for {queue}", queue)
    reader = key_allowing("ReceiveMessage", queue="mine")

    assert await bodies(site, TOPIC, reader) == ["for mine"]
    assert await bodies(site, TOPIC, key_allowing()) == ["for mine", "for theirs"]
    assert len(await bodies(site, TOPIC, key_allowing(admin=True))) == 4
    for stranger in (key_allowing("SendMessage"), key_allowing(account="111111111111")):
        assert await site.sqs.discards.counts(stranger) == []
        for source in (TOPIC, of("mine")):
            with pytest.raises(AccessDenied):
                await bodies(site, source, stranger)
    with pytest.raises(AccessDenied):
        await redrive(site, TOPIC, caller=reader)

    mover = key_allowing(*SOURCE_ACTIONS, "SendMessage", queue="mine")
    progress = await redrive(site, TOPIC, caller=mover)
    assert (progress.done, progress.withheld) == (1, 3)
    assert (await redrive(site, TOPIC)).skipped == {"target-gone": 1, "no-target": 1}
    assert await site.bodies("theirs") == ["for theirs"]


async def test_a_copy_is_redriven_only_to_a_queue_that_takes_it(site):
    await site.create("small", MaximumMessageSize="1024")
    await site.create("q.fifo")
    await site.create("large")
    await drop_copy(site, "x" * 1_048_600, "small")
    assert (await redrive(site, TOPIC)).skipped == {"refused": 1}
    assert (await redrive(site, TOPIC, to="small")).skipped == {"refused": 1}
    assert (await redrive(site, TOPIC, to="q.fifo")).skipped == {"no-group": 1}
    assert (await redrive(site, TOPIC, to="large")).done == 1
    assert await site.bodies("large") == ["x" * 1_048_600]


@pytest.mark.parametrize("limit", [1, 0], ids=["poll", "mapping"])
async def test_the_message_behind_an_expired_head_is_served_without_the_janitor(site, limit):
    await site.create("q.fifo", MessageRetentionPeriod="60", VisibilityTimeout="600")
    await site.send("q.fifo", "head", group_id="g")
    await site.take("q.fifo")
    site.clock.advance(30_000)
    await site.send("q.fifo", "behind", group_id="g")
    poll = Poll(limit=limit, wait_ms=3_600_000, abandoned=None)
    taking = asyncio.create_task(site.sqs.consumers.take(OWNER, at("q.fifo"), poll))
    await until(site.sqs.waiters.awaited_storages)
    site.clock.advance(30_000)
    [held] = (await asyncio.wait_for(taking, PATIENCE_S)).messages or await site.take("q.fifo")
    assert held.content.body == "behind"
    assert site.sqs.drops.totals == {("queue", "expired"): 1}


async def test_many_busy_queues_do_not_put_off_the_expiry_of_another(site, monkeypatch):
    monkeypatch.setattr(janitor, "_QUEUES_PER_PAUSE", 0.01)  # One queue stands for 100,000.
    await site.create("busy")
    await site.send("busy", "a")
    looks = AsyncMock(wraps=site.store.oldest_ages_ms)
    monkeypatch.setattr(site.store, "oldest_ages_ms", looks)
    await site.sqs.start()
    await until(lambda: looks.call_count)
    await site.create("brief", MessageRetentionPeriod="60")
    await site.send("brief", "b")
    site.clock.advance(60_000)
    await until(lambda: site.sqs.drops.totals)
    await site.sqs.stop()


def test_sequences_survive_a_form():
    found = Sequences()
    for sequence in (3, 4, 2**40):
        found.add(sequence)
    read = Sequences.unpacked(found.packed())
    assert [each for each in (2, 3, 4, 5, 2**40, 2**41) if each in read] == [3, 4, 2**40]
    for damaged in ("", "é", found.packed()[:8]):
        with pytest.raises(InvalidParameterValue):
            Sequences.unpacked(damaged)
