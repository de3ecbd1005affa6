"""Unblocking the groups of a FIFO queue."""

import pytest
from botocore.exceptions import ClientError
from playwright.sync_api import expect

from tests.console.queues import (
    HANDLER,
    account,
    confirm,
    failures_noted,
    fill,
    orders,
    path,
    take_all,
)
from tests.support.waiting import eventually

FIFO = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
RETRYING = """
[queues."pay.fifo"]
content_based_deduplication = true
[functions.bill]
handler = "app.handler"
code = "."
[[mappings]]
queue = "pay.fifo"
function = "bill"
batch_size = 1
retry_backoff = { initial = 1, max = 1 }
"""


def bodies(sqs, name):
    return [each["Body"] for each in take_all(sqs, name)]


def act_on_the_first_head(page, verb):
    page.locator("#blocked a.mono").first.click()
    if verb == "Move":
        page.get_by_label("Move to").fill("aside.fifo")
    page.get_by_role("button", name=f"{verb} it").click()
    question = confirm(page)
    assert "d 1 message" in account(page)
    page.get_by_role("button", name="Close").click()
    page.wait_for_url("**/groups")
    return question


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_a_held_head_is_deleted_moved_or_released_as_the_question_says(page, sqs):
    for name in ("pay.fifo", "aside.fifo"):
        sqs.create_queue(QueueName=name, Attributes=FIFO)
    for verb, foretold, left, aside in [
        ("Delete", "DeleteMessage will succeed", ["next"], []),
        ("Move", "DeleteMessage will succeed", ["next"], ["head"]),
        ("Release", "DeleteMessage will fail", ["head", "next"], []),
    ]:
        for body in ("head", "next"):
            fill(sqs, "pay.fifo", [body], MessageGroupId=verb, MessageDeduplicationId=verb + body)
        [held] = sqs.receive_message(QueueUrl="pay.fifo", VisibilityTimeout=3600)["Messages"]
        handle = {"QueueUrl": "pay.fifo", "ReceiptHandle": held["ReceiptHandle"]}
        page.goto(path("pay.fifo", "/groups"))
        assert foretold in act_on_the_first_head(page, verb)

        with pytest.raises(ClientError):
            sqs.change_message_visibility(**handle, VisibilityTimeout=60)
        if verb == "Release":
            with pytest.raises(ClientError):
                sqs.delete_message(**handle)
        else:
            sqs.delete_message(**handle)
        assert (bodies(sqs, "pay.fifo"), bodies(sqs, "aside.fifo")) == (left, aside)
        sqs.purge_queue(QueueUrl="pay.fifo")


def test_a_head_that_a_mapping_keeps_retrying_is_deleted(start_server, open_console, tmp_path):
    (tmp_path / "app.py").write_text(HANDLER)
    (tmp_path / "keepq.toml").write_text(RETRYING)
    server = start_server(config=tmp_path / "keepq.toml")
    fill(server.client("sqs"), "pay.fifo", orders(1, stock=0) + orders(1), MessageGroupId="a")
    eventually(lambda: failures_noted(server, "pay.fifo") == [True, False])
    page = open_console(server)
    page.goto(path("pay.fifo", "/settings"))
    question = page.locator("form[action$='/delete']").get_attribute("data-confirm")
    assert "the mapping that feeds the function bill" in question

    page.goto(path("pay.fifo", "/groups"))
    act_on_the_first_head(page, "Delete")
    eventually(lambda: failures_noted(server, "pay.fifo") == [])


def test_every_blocked_group_is_listed_and_the_list_follows_the_queue(page, sqs):
    sqs.create_queue(QueueName="pay.fifo", Attributes=FIFO)
    for number in range(23):
        fill(sqs, "pay.fifo", [str(number)], MessageGroupId=f"g{number:02}")
    held = take_all(sqs, "pay.fifo")
    page.goto(path("pay.fifo", "/groups"))
    expect(page.locator("#largest footer")).to_have_text("The 20 largest of 23 groups.")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#blocked tbody th")).to_have_text(["g20", "g21", "g22"])
    sqs.delete_message(QueueUrl="pay.fifo", ReceiptHandle=held[0]["ReceiptHandle"])
    expect(page.locator("#blocked tbody th")).to_have_count(2)


def test_an_edit_says_that_the_message_loses_its_place(page, sqs):
    sqs.create_queue(QueueName="pay.fifo", Attributes=FIFO)
    fill(sqs, "pay.fifo", ["head", "next"], MessageGroupId="a")
    page.goto(path("pay.fifo", "/messages"))
    page.locator("tbody a").first.click()
    page.get_by_text("Edit and resend").click()
    page.get_by_label("New body").fill("mended")
    page.get_by_role("button", name="Resend").click()
    assert "it goes to the back of the group a" in confirm(page)
    expect(page.locator("tbody .mono.clipped")).to_have_text(["next", "mended"])
