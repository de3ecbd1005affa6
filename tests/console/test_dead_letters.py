import json

import pytest
from playwright.sync_api import expect

from keepq.console.queue import search
from tests.console.queues import (
    account,
    confirm,
    failures_noted,
    fill,
    orders,
    path,
    ready,
    stop_mapping,
    take_all,
    write_shop,
)
from tests.support.accounts import ADMIN_KEY, Key, allow, arn
from tests.support.waiting import eventually


@pytest.fixture
def dead(server, sqs):
    """`jobs-dead` holds what is passed, after it has died in `jobs`."""
    sqs.create_queue(QueueName="jobs-dead")
    policy = {
        "deadLetterTargetArn": "arn:aws:sqs:us-east-1:000000000000:jobs-dead",
        "maxReceiveCount": 1,
    }
    sqs.create_queue(QueueName="jobs", Attributes={"RedrivePolicy": json.dumps(policy)})

    def kill(*bodies, **fields):
        fill(sqs, "jobs", bodies, **fields)
        take_all(sqs, "jobs")
        server.advance(601)
        assert take_all(sqs, "jobs") == []

    return kill


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_someone_paged_at_night_finds_the_cause_and_replays_only_those(
    start_server, open_console, tmp_path
):
    server = start_server(config=write_shop(tmp_path))
    sqs = server.client("sqs")
    in_francs = orders(4, first=100, currency="CHF")
    fill(sqs, "orders", orders(20) + in_francs + orders(9, first=200, stock=0))
    eventually(lambda: failures_noted(server, "orders") == [True] * 13)
    server.advance(31)
    eventually(lambda: ready(sqs, "orders-dead") == 13)
    stop_mapping(server)

    page = open_console(server)
    page.goto("")
    page.get_by_role("link", name="orders", exact=True).first.click()
    page.get_by_role("link", name="See why they failed").click()
    groups = page.locator(".failure-group")
    expect(groups.locator(".share b")).to_have_text(["9", "4"])
    expect(groups.first.locator("h3")).to_have_text("TimeoutError with 9 different texts")
    expect(groups.last).to_contain_text("KeyError 'CHF'")
    expect(groups.last.locator(".trace")).to_contain_text("in charge")
    page.get_by_role("button", name="Redrive these 4").click()

    assert confirm(page) == "Redrive 4 messages from orders-dead to orders?"
    assert "Redrove 4 messages from orders-dead to orders." in account(page)
    page.keyboard.press("Enter")
    expect(groups.locator(".share b")).to_have_text(["9"])
    assert sorted(each["Body"] for each in take_all(sqs, "orders")) == in_francs


def test_deleting_all_asks_first_and_spares_those_that_came_after_the_count(page, sqs, dead):
    dead("a", "b")
    page.goto(path("jobs-dead", "/dead-letters"))
    dead("late")
    page.get_by_role("button", name="Delete all 2").click()
    page.keyboard.press("Escape")
    assert ready(sqs, "jobs-dead") == 3

    page.get_by_role("button", name="Delete all 2").click()
    assert confirm(page) == "Delete 2 messages from jobs-dead? This cannot be undone."
    assert "Deleted 2 messages" in account(page)
    assert [each["Body"] for each in take_all(sqs, "jobs-dead")] == ["late"]


def test_a_selection_goes_to_the_queue_that_is_named(page, sqs, dead):
    dead("a", "b", "c")
    sqs.create_queue(QueueName="other")
    page.goto(path("jobs-dead", "/messages"))
    for row in (0, 2):
        page.locator("tbody input").nth(row).check()
    page.get_by_label("Redrive to").fill("other")
    page.get_by_role("button", name="Redrive 2 selected").click()

    assert confirm(page) == "Redrive 2 messages from jobs-dead to other?"
    account(page)
    assert [each["Body"] for each in take_all(sqs, "other")] == ["a", "c"]


def test_a_search_result_is_redriven_beyond_its_first_page(page, sqs, dead):
    dead(*(f"photo {n}" for n in range(60)), "video")
    page.goto(path("jobs-dead", "/messages?text=photo"))
    page.get_by_role("button", name="Redrive all 60 found").click()
    confirm(page)
    account(page)
    assert (ready(sqs, "jobs"), ready(sqs, "jobs-dead")) == (60, 1)


def test_the_account_says_what_was_left_and_why(page, sqs, dead):
    dead("held", "free")
    sqs.receive_message(QueueUrl="jobs-dead")
    page.goto(path("jobs-dead", "/dead-letters"))
    page.get_by_role("button", name="Redrive all 2").click()
    confirm(page)
    told = account(page)
    assert "Redrove 1 message from" in told
    assert "Left 1 message: held by a consumer." in told


def test_a_stopped_redrive_says_exactly_how_far_it_got(page, sqs, dead, monkeypatch):
    monkeypatch.setattr(search, "_REPAIR_REQUEST_S", 0)
    dead(*["large" * 18_000] * 20)
    page.goto(path("jobs-dead", "/dead-letters"))
    asked = []

    def stop_during_the_second(route):
        asked.append(route)
        if len(asked) == 2:
            page.get_by_role("button", name="Stop").click()
        route.continue_()

    page.route("**/redrive", stop_during_the_second)
    page.get_by_role("button", name="Redrive all 20").click()
    confirm(page)
    told, moved = account(page), ready(sqs, "jobs")
    assert f"Redrove {moved} messages from" in told
    assert "The rest are where they were." in told
    assert len(asked) == 2
    assert 0 < ready(sqs, "jobs-dead") == 20 - moved


def test_a_message_too_large_for_its_destination_stays(page, sqs, dead):
    dead("x" * 1025, "x" * 1024)
    small = sqs.create_queue(QueueName="small", Attributes={"MaximumMessageSize": "1024"})
    page.goto(path("jobs-dead", "/dead-letters"))
    page.get_by_label("Redrive to").fill(small["QueueUrl"])
    page.get_by_role("button", name="Redrive all 2").click()
    confirm(page)
    assert "Left 1 message: larger than the MaximumMessageSize" in account(page)
    assert (ready(sqs, "small"), ready(sqs, "jobs-dead")) == (1, 1)

    source = arn("jobs-dead")
    sqs.start_message_move_task(SourceArn=source, DestinationArn=arn("small"))

    def failure():
        return sqs.list_message_move_tasks(SourceArn=source)["Results"][0].get("FailureReason")

    eventually(lambda: failure() == "MessageTooLargeForDestination")
    assert (ready(sqs, "small"), ready(sqs, "jobs-dead")) == (1, 1)


def test_a_redrive_takes_a_typed_edit_along_and_returns_to_the_search(page, sqs, dead):
    dead("photo 1", "photo 2", "video")
    sqs.create_queue(QueueName="other")
    page.goto(path("jobs-dead", "/messages?text=photo"))
    page.locator("tbody a").first.click()
    page.get_by_text("Edit and resend").click()
    page.get_by_label("New body").fill("mended")
    page.get_by_label("Redrive to").fill(arn("other"))
    page.get_by_role("button", name="Redrive it").click()
    assert "Send the edited message" in confirm(page)
    expect(page.locator("tbody .mono.clipped")).to_have_text(["photo 2"])
    assert [each["Body"] for each in take_all(sqs, "other")] == ["mended"]


def test_an_edit_outlives_its_message(page, sqs, dead):
    dead("a")
    page.goto(path("jobs-dead", "/messages"))
    page.locator("tbody a").click()
    page.get_by_text("Edit and resend").click()
    page.get_by_label("New body").fill("an hour of work")
    sqs.purge_queue(QueueUrl="jobs-dead")
    page.get_by_role("button", name="Resend").click()
    confirm(page)
    expect(page.get_by_role("alert")).to_contain_text("has no message")
    expect(page.get_by_role("textbox")).to_have_value("an hour of work")


def test_a_redrive_to_a_missing_queue_says_so_and_moves_nothing(page, sqs, dead):
    dead("a")
    page.goto(path("jobs-dead", "/messages"))
    page.locator("tbody a").click()
    page.get_by_label("Redrive to").fill("typo")
    page.get_by_role("button", name="Redrive it").click()
    confirm(page)
    assert account(page) == "The queue typo does not exist in us-east-1."
    assert ready(sqs, "jobs-dead") == 1


def test_an_edit_changes_only_what_was_typed(page, sqs, dead):
    kept = {"kind": {"DataType": "String", "StringValue": "photo"}}
    dead("\none\r\ntwo\r\nthree\nfour\r\n", MessageAttributes=kept)
    page.goto(path("jobs-dead", "/messages"))
    page.locator("tbody a").click()
    page.get_by_text("Edit and resend").click()
    body = page.get_by_label("New body")
    body.fill(body.input_value().replace("two", "2"))
    page.get_by_role("button", name="Resend").click()
    confirm(page)

    expect(page.locator(".notice")).to_contain_text("Sent the edited message to jobs as")
    [message] = take_all(sqs, "jobs")
    assert (message["Body"], message["MessageAttributes"]) == (
        "\none\r\n2\r\nthree\nfour\r\n",
        kept,
    )
    assert ready(sqs, "jobs-dead") == 0


def test_a_key_that_may_not_send_back_is_asked_for_a_queue(start_server, open_console):
    server = start_server(admin_key=ADMIN_KEY)
    sqs = server.client("sqs")
    for name in ("jobs-dead", "aside"):
        sqs.create_queue(QueueName=name)
    policy = json.dumps({"deadLetterTargetArn": arn("jobs-dead"), "maxReceiveCount": 1})
    sqs.create_queue(QueueName="jobs", Attributes={"RedrivePolicy": policy})
    message_id = sqs.send_message(QueueUrl="jobs", MessageBody="a")["MessageId"]
    for _ in range(2):
        sqs.receive_message(QueueUrl="jobs", VisibilityTimeout=0)
    key = Key(server, allow("sqs:*", Resource=[arn("jobs-dead"), arn("aside")]))
    page = open_console(server, key=key.pair)
    destination, redrive = page.get_by_label("Redrive to"), page.locator("[data-repair=redrive]")

    for rest in ("/messages", f"/messages/{message_id}", "/dead-letters"):
        page.goto(path("jobs-dead", rest))
        redrive.first.click()
        expect(destination).to_be_focused()
        assert "Name a queue" in destination.evaluate("field => field.validationMessage")
    for name, told in [("jobs", "This key may not send to jobs."), ("aside", "Redrove 1 message")]:
        destination.fill(name)
        redrive.first.click()
        confirm(page)
        assert told in account(page)
        page.get_by_role("button", name="Close").click()


def test_a_key_is_offered_only_what_it_may_do(start_server, open_console):
    server = start_server(admin_key=ADMIN_KEY)
    sqs = server.client("sqs")
    sqs.create_queue(QueueName="jobs")
    message_id = sqs.send_message(QueueUrl="jobs", MessageBody="private")["MessageId"]
    page = open_console(server, key=ADMIN_KEY)

    def allow_only(*actions):
        denial = {"Effect": "Deny", "Principal": "*", "NotAction": actions, "Resource": "*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [denial]})
        sqs.set_queue_attributes(QueueUrl="jobs", Attributes={"Policy": policy})

    allow_only("sqs:GetQueueAttributes", "sqs:ReceiveMessage")
    for rest in ("/dead-letters", "/settings", f"/messages/{message_id}"):
        assert page.goto(path("jobs", rest)).ok
        expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    token = page.locator("meta[name=csrf-token]").get_attribute("content")
    for rest in (
        "/redrive",
        "/delete-messages",
        "/release",
        "/purge",
        "/delete",
        f"/messages/{message_id}",
    ):
        assert page.request.post(path("jobs", rest), form={"csrf": token}).status == 403

    allow_only("sqs:GetQueueAttributes")
    page.goto(path("jobs"))
    expect(page.locator(".tabs a")).to_have_text(["Overview", "Settings"])
    expect(page.locator("#counts dd").first).to_have_text("1")
    one = f"/messages/{message_id}"
    for rest in ("/messages", "/matches", "/dead-letters", "/groups", one, f"{one}/body"):
        reply = page.request.get(path("jobs", rest))
        assert reply.status == 403
        assert "private" not in reply.text()
