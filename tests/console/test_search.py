from pathlib import Path

import pytest
from playwright.sync_api import expect

from keepq.console.queue.message import formatted_json
from tests.console.queues import account, confirm, fill, path, stall_after_one_step, take_all
from tests.support.waiting import PATIENCE_S


@pytest.fixture(autouse=True)
def _jobs(sqs):
    sqs.create_queue(QueueName="jobs")


def shown(page):
    return page.locator("tbody .mono.clipped")


def open_message(page, sqs, body, **fields):
    sent = sqs.send_message(QueueUrl="jobs", MessageBody=body, **fields)
    page.goto(path("jobs", f"/messages/{sent['MessageId']}"))


@pytest.mark.parametrize("query", ["", "?text=job"])
def test_paging_shows_each_message_once_and_receives_none(page, sqs, query):
    bodies = [f"job {n}" for n in range(101)]
    fill(sqs, "jobs", bodies)
    page.goto(path("jobs", f"/messages{query}"))
    for count in (50, 100):
        expect(shown(page)).to_have_text(bodies[:count])
        page.get_by_role("button", name="Show more").click()
    expect(shown(page)).to_have_text(bodies)
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
    receives = [each["Attributes"]["ApproximateReceiveCount"] for each in take_all(sqs, "jobs")]
    assert receives == ["1"] * 101


def test_each_field_narrows_the_search(page, sqs):
    red = {"colour": {"DataType": "String", "StringValue": "red"}}
    fill(sqs, "jobs", ["grouped"], MessageGroupId="tenant")
    fill(sqs, "jobs", ["painted"], MessageAttributes=red)
    fill(sqs, "jobs", ["later"], DelaySeconds=600)
    message_id = sqs.send_message(QueueUrl="jobs", MessageBody="Zoë & co")["MessageId"]
    for label, typed, body in [
        ("Text", "zoë &", "Zoë & co"),
        ("Message id", f" {message_id} ", "Zoë & co"),
        ("Group", "tenant", "grouped"),
        ("Attribute name", "colour", "painted"),
        ("Attribute value", "red", "painted"),
    ]:
        page.goto(path("jobs", "/messages"))
        page.get_by_label(label, exact=True).fill(typed)
        page.keyboard.press("Enter")
        expect(shown(page)).to_have_text([body])
    page.goto(path("jobs", "/messages?state=delayed"))
    expect(shown(page)).to_have_text(["later"])
    expect(page.locator("#found")).to_have_text("Found 1 in 4 messages")


def test_matches_show_as_they_are_found_and_cancelling_ends_the_work(page, sqs, monkeypatch):
    fill(sqs, "jobs", ["needle", *["hay" * 30_000] * 10])
    ended = stall_after_one_step(monkeypatch)
    page.goto(path("jobs", "/messages?text=needle"))
    expect(shown(page)).to_have_text(["needle"])
    expect(page.locator("#found")).to_contain_text("Found 1 in the first")
    page.get_by_role("button", name="Cancel search").click()

    expect(page.locator("#found")).to_contain_text("Cancelled")
    expect(page.get_by_role("button", name="Delete all")).to_be_disabled()
    assert ended.wait(PATIENCE_S)


def test_json_is_indented_with_its_numbers_and_keys_as_sent(page, sqs):
    body = '{"z":12345678901234567890123,\r\n"a":[1.10,1e999],"z":"\\u00e9: \\""}'
    open_message(page, sqs, body)
    assert page.locator("#formatted").text_content().splitlines() == [
        "{",
        '  "z": 12345678901234567890123,',
        '  "a": [',
        "    1.10,",
        "    1e999",
        "  ],",
        '  "z": "\\u00e9: \\""',
        "}",
    ]
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert Path(download.value.path()).read_bytes() == body.encode()


@pytest.mark.parametrize(
    "body",
    ["[" * 65 + "]" * 65, "[" * 500_000 + "]" * 500_000, "[" + "1," * 500_000 + "1]", "{oops"],
    ids=["deep", "bottomless", "long", "broken"],
)
def test_other_bodies_are_left_as_raw_text(body):
    assert formatted_json(body) is None


def test_markup_in_a_message_stays_text(page, sqs):
    markup = "</pre></textarea><b id=planted>x</b>"
    body = f'{{"{markup}": "{markup}"}}'
    attribute = {"note": {"DataType": "String", "StringValue": markup}}
    open_message(page, sqs, body, MessageAttributes=attribute, MessageGroupId="<b/id=planted>")
    expect(page.locator("#raw")).to_have_text(body)
    expect(page.locator("#attributes dd")).to_have_text(markup)
    expect(page.locator("#planted")).to_have_count(0)
    page.goto(path("jobs", "/messages"))
    expect(shown(page)).to_have_text([body])
    expect(page.locator("#planted")).to_have_count(0)


@pytest.mark.parametrize("verb", ["Delete", "Redrive"])
def test_a_repair_leaves_the_messages_that_came_to_match_after_the_search(page, server, sqs, verb):
    sqs.create_queue(QueueName="other")
    fill(sqs, "jobs", ["a", "b", "c"], DelaySeconds=10)
    fill(sqs, "jobs", ["found"])
    fill(sqs, "jobs", ["d", "e"], DelaySeconds=10)
    page.goto(path("jobs", "/messages?state=ready"))
    expect(page.locator("#found")).to_have_text("Found 1 in 6 messages")
    server.advance(10)
    page.get_by_label("Redrive to").fill("other")
    page.get_by_role("button", name=f"{verb} all 1 found").click()
    assert confirm(page).startswith(f"{verb} 1 message from jobs")
    assert " 1 message from jobs" in account(page)
    assert sorted(each["Body"] for each in take_all(sqs, "jobs")) == list("abcde")


def test_what_a_page_shows_or_a_sender_sent_is_found(page, sqs):
    attributes = {
        "price": {"DataType": "Number", "StringValue": "4000.50"},
        "raw": {"DataType": "Binary", "BinaryValue": b"\x00\xff"},
    }
    fill(sqs, "jobs", ["other"])
    sent = sqs.send_message(QueueUrl="jobs", MessageBody="wanted", MessageAttributes=attributes)
    whole, short = sent["MessageId"], sent["MessageId"][:8]
    searches = {
        "id": [short],
        "text": [short, whole.upper(), "4000.50"],
        "value": ["4000.50", "AP8="],
    }
    for field, texts in searches.items():
        for text in texts:
            page.goto(path("jobs", f"/messages?{field}={text}"))
            expect(page.locator("#found")).to_have_text("Found 1 in 2 messages")
            expect(shown(page)).to_have_text(["wanted"])
