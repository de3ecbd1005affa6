import asyncio

import pytest

from keepq.base.errors import AccessDenied, AwsError, InvalidParameterValue
from keepq.base.messages import MessageAttribute
from keepq.services.sqs.documents import QueueDeclaration
from keepq.services.sqs.move_tasks import SOURCE_ACTIONS
from keepq.services.sqs.repair.criteria import Criteria
from tests.services.sqs.repair.support import OWNER, at, key_allowing, last, raised
from tests.support.declarations import declare
from tests.support.waiting import until


@pytest.fixture
async def site(site):
    await site.create("dead")
    await site.create("q", dead="dead")
    return site


async def test_matches_go_back_to_their_own_sources_as_new_messages(site):
    await site.create("other", dead="dead")
    await site.kill("q", {"a": raised("Timeout", ""), "b": raised("KeyError", "")})
    await site.kill("other", {"c": raised("Timeout", "")})

    progress = await site.redrive("dead", text="timeout")

    [back] = await site.messages("q")
    assert (progress.scanned, progress.matched, progress.done) == (3, 2, 2)
    assert (back.content.body, back.stored.receive_count, back.failure) == ("a", 0, None)
    assert (await site.bodies("other"), await site.bodies("dead")) == (["c"], ["b"])


async def test_a_redrive_wakes_a_waiting_poll(site):
    await site.kill("q", {"a": None})
    poll = asyncio.create_task(site.sqs.messages.receive(OWNER, at("q"), wait_s=20))
    await until(site.sqs.waiters.awaited_storages)

    await site.redrive("dead")
    assert [each.content.body for each in await poll] == ["a"]


async def test_what_cannot_be_moved_stays_with_its_reason(site):
    await site.create("gone", dead="dead")
    await site.create("closed", dead="dead")
    await site.kill("q", {"held": None, "fine": None})
    await site.take("dead")
    await site.kill("gone", {"orphan": None})
    await site.kill("closed", {"forbidden": None})
    await site.send("dead", "direct")
    await site.sqs.queues.delete(OWNER, at("gone"))
    deny = (
        '{"Statement": [{"Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Resource": "*"}]}'
    )
    await site.sqs.queues.set_attributes(OWNER, at("closed"), {"Policy": deny})

    progress = await site.redrive("dead", caller=key_allowing())

    assert progress.skipped == {"in-flight": 1, "source-gone": 1, "forbidden": 1, "no-source": 1}
    assert await site.bodies("dead") == ["held", "orphan", "forbidden", "direct"]
    assert await site.bodies("q") == ["fine"]


async def test_locked_messages_stay_and_damaged_ones_move_but_both_can_be_deleted(site):
    await site.create("vault", KmsMasterKeyId="alias/k")
    await site.send("vault", "secret")
    await site.send_damaged("vault")
    await site.send("dead", "plain")
    await site.lock("alias/k")

    assert (await site.delete("vault", text="secret")).unreadable == 2
    assert (await site.redrive("dead", to="vault")).skipped == {"locked": 1}
    assert (await site.redrive("vault", to="q")).skipped == {"locked": 1}
    assert [(await site.delete(name)).done for name in ("vault", "q")] == [1, 1]


async def test_a_redrive_that_stops_halfway_loses_and_doubles_nothing(site):
    bodies = [str(n) for n in range(400)]
    await site.create("from.fifo")
    await site.create("to.fifo")
    await site.send("from.fifo", *bodies, group_id="g")

    steps = site.sqs.repairs.redrive(OWNER, at("from.fifo"), Criteria(), to=at("to.fifo"))
    first = await anext(steps)
    await steps.aclose()
    assert 0 < first.done < 400
    assert await site.bodies("from.fifo") == bodies[first.done :]

    await site.redrive("from.fifo", to="to.fifo")
    assert await site.bodies("to.fifo") == bodies


@pytest.mark.sqlite_only
async def test_a_redrive_into_the_same_queue_is_refused_however_it_is_asked_for(site):
    await declare(site, QueueDeclaration(name="own"))
    await site.create("jobs", dead="own")
    await site.kill("jobs", {"a": raised("KeyError", "price")})
    repairs, tasks = site.sqs.repairs, site.sqs.move_tasks
    for same in (at("own"), at("own")._replace(region="eu-west-1")):
        with pytest.raises(InvalidParameterValue, match="own itself"):
            await last(repairs.redrive(OWNER, at("own"), Criteria(), to=same))
        with pytest.raises(InvalidParameterValue, match="must not be the source"):
            await tasks.start(OWNER, at("own").arn("sqs"), same.arn("sqs"), None)
    [kept] = await site.messages("own")
    with pytest.raises(InvalidParameterValue, match="own itself"):
        await repairs.resend(OWNER, at("own"), kept.stored.receipt.message_id, "a", to=at("own"))
    assert kept.failure.error_type == "KeyError"
    assert kept.stored.dead_letter_source_arn == at("jobs").arn("sqs")


async def test_two_redrives_at_once_move_each_message_once(site):
    bodies = [str(n) for n in range(400)]
    await site.send("dead", *bodies)

    both = await asyncio.gather(site.redrive("dead", to="q"), site.redrive("dead", to="q"))
    assert sum(each.done for each in both) == 400
    assert await site.bodies("q") == bodies


async def test_no_fifo_message_overtakes_a_held_one_of_its_group(site):
    await site.create("from.fifo")
    await site.create("to.fifo")
    await site.send("from.fifo", "held", "behind", group_id="a")
    await site.take("from.fifo")
    await site.send("from.fifo", "free", group_id="b")

    assert (await site.redrive("from.fifo", to="to.fifo")).skipped == {"in-flight": 1, "behind": 1}
    site.clock.advance(30_000)
    await site.redrive("from.fifo", to="to.fifo")
    assert await site.bodies("to.fifo") == ["free", "held", "behind"]


async def test_deleting_a_selection_spares_held_messages_and_names_unknown_ids(site):
    await site.create("q.fifo")
    held, poison, _ = await site.send("q.fifo", "held", "poison", "good", group_id="g")
    await site.take("q.fifo")

    assert (await site.delete("q.fifo", message_ids=frozenset())).done == 0
    progress = await site.delete("q.fifo", message_ids=frozenset([held, poison, "unknown"]))
    assert (progress.done, progress.skipped) == (1, {"in-flight": 1})
    assert progress.unmatched_ids == {"unknown"}
    assert await site.bodies("q.fifo") == ["held", "good"]


async def test_a_delete_spares_messages_that_arrive_meanwhile(site):
    await site.send("q", *map(str, range(200)))
    steps = site.sqs.repairs.delete(OWNER, at("q"), Criteria())
    await anext(steps)
    await site.send("q", "late")

    assert (await last(steps)).done == 200
    assert await site.bodies("q") == ["late"]


@pytest.mark.sqlite_only
async def test_a_destination_of_the_other_kind_is_refused(site):
    await site.create("q.fifo")
    with pytest.raises(InvalidParameterValue, match="FIFO"):
        await site.redrive("dead", to="q.fifo")


@pytest.mark.sqlite_only
async def test_each_repair_needs_its_rights(site):
    await site.kill("q", {"a": None})
    needed = {*SOURCE_ACTIONS, "SendMessage"}
    for lacking in needed:
        with pytest.raises(AccessDenied):
            await site.redrive("dead", to="q", caller=key_allowing(*needed - {lacking}))
    [message] = await site.messages("dead")
    needed = {"ReceiveMessage", "DeleteMessage", "SendMessage"}
    for lacking in needed:
        caller = key_allowing(*needed - {lacking})
        with pytest.raises(AccessDenied):
            await site.sqs.repairs.resend(
                caller, at("dead"), message.stored.receipt.message_id, "b"
            )
    with pytest.raises(AccessDenied):
        await site.delete("dead", key_allowing("ReceiveMessage"))
    with pytest.raises(AccessDenied):
        await site.delete("dead", key_allowing("DeleteMessage"), text="a")
    assert (await site.delete("dead", key_allowing("DeleteMessage"))).done == 1


async def test_an_edited_dead_letter_replaces_the_original_in_its_source(site):
    await site.kill("q", {"typo": None})
    [dead] = await site.messages("dead")
    old_id, resend = dead.stored.receipt.message_id, site.sqs.repairs.resend

    for invalid in ("", "\x00", "x" * (2**20 + 1)):
        with pytest.raises(AwsError):
            await resend(OWNER, at("dead"), old_id, invalid)
    address, new_id = await resend(OWNER, at("dead"), old_id, "fixed")

    assert address == at("q")
    assert await site.bodies("q", message_ids=frozenset([new_id])) == ["fixed"]
    assert await site.bodies("dead") == []


async def test_an_edit_keeps_group_and_attributes_and_spares_a_held_message(site):
    red = {"colour": MessageAttribute("String", "red")}
    await site.create("q.fifo")
    held, typo = await site.send("q.fifo", "held", "typo", group_id="g", attributes=red)
    await site.take("q.fifo")

    with pytest.raises(InvalidParameterValue, match="held by a consumer"):
        await site.sqs.repairs.resend(OWNER, at("q.fifo"), held, "changed")
    await site.sqs.repairs.resend(OWNER, at("q.fifo"), typo, "fixed")
    assert await site.bodies("q.fifo", group_id="g", attribute_value="red") == ["held", "fixed"]
