"""The console of two nodes that share a PostgreSQL database."""

import pytest
from playwright.sync_api import expect

from tests.console.handlers import failing_config
from tests.console.queues import account, confirm, fill, path, ready, take_all
from tests.support.accounts import ADMIN_KEY
from tests.support.console import CONSOLE, Visitor
from tests.support.waiting import eventually


@pytest.fixture
def nodes(start_server, database_url):
    return [start_server(database=database_url, admin_key=ADMIN_KEY) for _ in range(2)]


def test_one_login_shows_and_repairs_what_the_other_node_did(nodes, open_console):
    here, there = nodes
    sqs = there.client("sqs")
    for name in ("jobs", "aside"):
        sqs.create_queue(QueueName=name)
    page = open_console(here, key=ADMIN_KEY)
    page.goto(path("jobs"))
    fill(sqs, "jobs", ["a", "b", "c"])
    [held] = sqs.receive_message(QueueUrl="jobs", VisibilityTimeout=3600)["Messages"]
    for node in nodes:
        node.advance(2)
    expect(page.locator(".legend").first).to_contain_text("Ready 2 In flight 1")

    page.goto(path("jobs", "/messages?state=in-flight"))
    page.get_by_label("Redrive to").fill("aside")
    page.get_by_role("button", name="Redrive all 1 found").click()
    assert "A consumer may still be working on it" in confirm(page)
    assert "Redrove 1 message" in account(page)
    assert [each["Body"] for each in take_all(sqs, "aside")] == [held["Body"]]


def test_a_node_that_never_ran_a_function_warns_of_the_others_and_reloads_them(
    start_server, database_url, tmp_path
):
    config = failing_config(tmp_path)
    there = start_server(database=database_url, config=config)
    sqs = there.client("sqs")
    fill(sqs, "orders", ["a"])
    eventually(lambda: ready(sqs, "orders-dead"), lambda: there.advance(1))
    visitor = Visitor(start_server(database=database_url, config=config))
    (tmp_path / "app.py").write_text("def handler(event, context):\n    return 'mended'\n")

    for page in (path("orders-dead", "/dead-letters"), "functions/000000000000/us-east-1/ship"):
        assert "Other nodes may still run older code" in visitor.get(page).text
    visitor.post("reload")
    assert "Each node runs the code on its own disk" in visitor.get("").text
    assert there.client("lambda").invoke(FunctionName="ship")["Payload"].read() == b'"mended"'


def test_a_logout_on_one_node_ends_the_login_on_both_and_loses_no_edit(nodes, open_console):
    here, there = nodes
    sqs = here.client("sqs")
    sqs.create_queue(QueueName="jobs")
    message_id = sqs.send_message(QueueUrl="jobs", MessageBody="old")["MessageId"]
    page = open_console(here, key=ADMIN_KEY)
    page.goto(path("jobs", f"/messages/{message_id}"))
    page.get_by_text("Edit and resend").click()
    page.get_by_label("New body").fill("an hour of work")
    login = page.context.cookies()
    other = page.context.new_page()
    other.goto(there.url + CONSOLE)
    other.get_by_role("button", name="Log out").click()
    other.get_by_role("button", name="Log in").wait_for()
    page.context.add_cookies(login)

    page.get_by_role("button", name="Resend").click()
    confirm(page)
    expect(page.get_by_role("alert")).to_contain_text("Your login has ended")
    other.reload()
    other.get_by_label("Access key id").fill(ADMIN_KEY[0])
    other.get_by_label("Secret access key").fill(ADMIN_KEY[1])
    other.get_by_role("button", name="Log in").click()
    other.get_by_role("button", name="Log out").wait_for()
    page.get_by_role("button", name="Resend").click()
    confirm(page)
    expect(page.locator(".notice.good")).to_contain_text("Sent the edited message")
    assert [each["Body"] for each in take_all(sqs, "jobs")] == ["an hour of work"]
