import json

import pytest

from keepq.base.errors import AccessDenied, ResourceNotFoundException
from keepq.base.messages import MessageAttribute
from keepq.services.sqs.repair.criteria import Criteria
from tests.services.sqs.repair.support import OWNER, at, key_allowing, last, raised


@pytest.mark.sqlite_only
async def test_text_is_found_in_any_case_and_behind_json_escapes(site):
    text = 'Zoë said "Straße" 😀 in C:\\new'
    escaped = json.dumps({"note": text})
    enveloped = json.dumps({"Message": escaped})
    await site.create("q")
    await site.send("q", text, escaped, enveloped, '{"url": "a\\/b"}', "not \\json", "other")

    assert await site.bodies("q", text='ZOË said "STRASSE" 😀 in c:\\new') == [
        text,
        escaped,
        enveloped,
    ]
    assert await site.bodies("q", text="a/b") == ['{"url": "a\\/b"}']
    assert await site.bodies("q", text="\\json") == ["not \\json"]


async def test_criteria_narrow_a_search_that_changes_nothing(site):
    red = {"colour": MessageAttribute("String", "red")}
    await site.create("q")
    [held, _] = await site.send("q", "held", "plain")
    await site.send("q", "red", attributes=red, group_id="g")
    await site.send("q", "late red", attributes=red, delay_s=60)
    await site.take("q")
    before = await site.messages("q")

    assert await site.bodies("q", state="in-flight") == ["held"]
    assert await site.bodies("q", message_ids=frozenset([held, "unknown"])) == ["held"]
    assert await site.bodies("q", message_ids=frozenset()) == []
    assert await site.bodies("q", group_id="g") == ["red"]
    assert await site.bodies("q", attribute_name="colour") == ["red", "late red"]
    assert await site.bodies("q", attribute_value="red", state="delayed") == ["late red"]
    assert await site.bodies("q", attribute_name="colour", attribute_value="re") == []
    assert await site.messages("q") == before


async def test_a_search_reports_progress_resumes_and_ignores_later_messages(site):
    await site.create("q")
    await site.send("q", *(f"{n} {'hay' if n % 250 else 'needle'}" for n in range(1_000)))
    search, needles = site.sqs.inspection.search, Criteria(text="needle")

    steps = search(OWNER, at("q"), needles)
    first = await anext(steps)
    await site.send("q", "late needle")
    end = await last(steps)
    assert 0 < first.scanned < first.total == 1_000
    assert (end.scanned, end.next_after) == (1_000, None)

    found, after = [], 0
    while after is not None:
        page = [step async for step in search(OWNER, at("q"), needles, after=after, limit=2)]
        found.append([each.content.body.split()[0] for step in page for each in step.matches])
        after = page[-1].next_after
    assert found == [["0", "250"], ["500", "750"], ["late"]]


async def test_messages_that_cannot_be_read_are_counted_and_listed(site):
    await site.create("q", KmsMasterKeyId="alias/k")
    await site.send("q", "needle")
    await site.send_damaged("q")
    await site.lock("alias/k")

    end = await last(site.sqs.inspection.search(OWNER, at("q"), Criteria(text="needle")))
    assert (end.matches, end.unreadable) == ([], 2)
    assert [each.unreadable for each in await site.messages("q")] == ["locked", "damaged"]


async def test_one_message_is_found_by_its_id_and_never_by_its_sequence_alone(site):
    await site.create("q")
    [_, wanted] = await site.send("q", "first", "second")
    message = site.sqs.inspection.message

    found = await message(OWNER, at("q"), wanted)
    sequence = found.stored.receipt.sequence
    assert found.content.body == "second"
    assert await message(OWNER, at("q"), wanted, sequence=sequence) == found
    with pytest.raises(ResourceNotFoundException):
        await message(OWNER, at("q"), wanted, sequence=sequence - 1)


@pytest.mark.sqlite_only
async def test_dead_letters_that_differ_only_in_ids_form_one_group(site):
    await site.create("dead")
    await site.create("q", dead="dead")
    await site.kill("q", {"a": raised("KeyError", "order 1"), "b": raised("KeyError", "x", line=9)})
    site.clock.advance(5_000)
    await site.kill("q", {"c": raised("KeyError", "order two"), "d": None})

    report = await site.sqs.failures.grouped(OWNER, at("dead"))
    largest = report.groups[0]
    assert [(each.place, each.count) for each in report.groups] == [
        ("app.py:7 in handler", 2),
        ("app.py:9 in handler", 1),
        (None, 1),
    ]
    assert largest.sample == raised("KeyError", "order 1")
    assert largest.last_at_ms - largest.first_at_ms == 5_000
    assert largest.source_arns == {at("q").arn("sqs"): 2}
    assert await site.bodies("dead", failure_key=largest.key) == ["a", "c"]
    assert await site.bodies("dead", failure_key="none") == ["d"]
    assert await site.bodies("dead", text="ORDER TWO") == ["c"]


@pytest.mark.sqlite_only
async def test_kinds_of_failure_beyond_the_limit_are_only_counted(site, monkeypatch):
    monkeypatch.setattr("keepq.services.sqs.repair.reports.GROUPS_MAX", 2)
    await site.create("dead")
    await site.create("q", dead="dead")
    await site.kill("q", {str(n): raised("KeyError", "", line=n) for n in range(5)})

    report = await site.sqs.failures.grouped(OWNER, at("dead"))
    assert (len(report.groups), report.scanned, report.complete) == (2, 5, True)


async def test_fifo_groups_show_their_size_and_what_blocks_them(site, monkeypatch):
    monkeypatch.setattr("keepq.services.sqs.repair.reports._STEP_GROUPS", 2)
    await site.create("q.fifo")
    await site.send("q.fifo", "poison", "behind", group_id="b")
    await site.take("q.fifo")
    await site.send("q.fifo", "small", group_id="a")
    await site.send("q.fifo", "1", "2", "3", group_id="c")
    site.clock.advance(10_000)

    report = await site.sqs.groups.report(OWNER, at("q.fifo"), limit=2)
    [blocked] = report.blocked
    assert (report.group_count, report.blocked_count, report.message_count) == (3, 1, 6)
    assert [(each.group_id, each.message_count) for each in report.largest] == [("c", 3), ("b", 2)]
    assert (blocked.head.content.body, blocked.head.stored.state) == ("poison", "in-flight")
    assert blocked.blocked_for_ms == 20_000


@pytest.mark.sqlite_only
async def test_every_view_of_messages_needs_the_right_to_receive(site):
    await site.create("q.fifo")
    caller = key_allowing("GetQueueAttributes", "SendMessage", "DeleteMessage")

    for view in (site.sqs.failures.grouped, site.sqs.groups.report):
        with pytest.raises(AccessDenied):
            await view(caller, at("q.fifo"))
    with pytest.raises(AccessDenied):
        await site.messages("q.fifo", caller)
