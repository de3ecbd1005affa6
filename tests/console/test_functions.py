import html
import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.handlers import HOSTILE, failing_config
from tests.support.accounts import ADMIN_KEY, Key, allow
from tests.support.console import Visitor
from tests.support.waiting import eventually

SHIP = "functions/000000000000/us-east-1/ship"
DISCARDED_BY_SHIP = "discarded/function/000000000000/us-east-1/ship/messages"


@pytest.fixture
def server(start_server, tmp_path):
    return start_server(config=failing_config(tmp_path), admin_key=ADMIN_KEY)


def fail_once(server, sqs):
    sqs.send_message(QueueUrl=f"{server.url}/000000000000/orders", MessageBody=HOSTILE)
    visitor = Visitor(server, ADMIN_KEY)
    eventually(lambda: "handling" in visitor.get(SHIP).text)
    eventually(lambda: "ValueError" in visitor.get("").text, step=lambda: server.advance(1))
    server.advance(2)


def test_a_failure_shows_in_the_overview_figures_and_output_as_text(server, sqs, open_console):
    fail_once(server, sqs)
    page = open_console(server, ADMIN_KEY)
    expect(page.locator(".alarm")).to_contain_text(f"ValueError: {HOSTILE}")
    page.get_by_role("link", name="Functions").click()
    page.get_by_role("link", name="ship", exact=True).click()
    expect(page.get_by_role("region", name="Recent output")).to_contain_text(f"handling {HOSTILE}")
    expect(page.locator(".stat", has_text="Errors").locator("dd")).to_have_text("1")
    peaks = page.locator(".chart", has_text="Concurrent executions").locator("[data-readings]")
    assert "1" in peaks.get_attribute("data-readings").split("|")
    server.advance(180)
    page.reload()
    expect(peaks).to_have_text("1")
    page.locator(".chart svg").first.hover()
    expect(peaks).to_have_text("0")
    page.get_by_role("heading", name="ship").hover()
    expect(peaks).to_have_text("1")
    page.get_by_role("link", name="14 d").click()
    expect(page.locator(".stat", has_text="Invocations, 14 d").locator("dd")).to_have_text("1")


def test_a_dead_letter_links_to_the_output_of_the_invocation_that_failed_it(server, sqs):
    fail_once(server, sqs)
    server.client("lambda").invoke(FunctionName="ship", Payload="{}")
    visitor = Visitor(server, ADMIN_KEY)
    policy = sqs.get_queue_attributes(QueueUrl="orders", AttributeNames=["RedrivePolicy"])
    dead = json.loads(policy["Attributes"]["RedrivePolicy"])["deadLetterTargetArn"].split(":")[5]
    [message] = sqs.receive_message(QueueUrl=dead, VisibilityTimeout=0)["Messages"]
    queue = f"queues/000000000000/us-east-1/{dead}"
    page = visitor.get(f"{queue}/messages/{message['MessageId']}").text
    [link] = re.findall(r'console/([^"]+)#output">What that invocation printed', page)
    output = visitor.get(html.unescape(link)).text
    assert "handling" in output and output.count("START RequestId") == 1


def test_what_quotes_a_message_needs_the_right_to_receive_it(server, sqs):
    fail_once(server, sqs)
    onlooker = Visitor(server, Key(server, allow(["lambda:*", "sqs:GetQueueAttributes"])).pair)
    overview, function = onlooker.get("").text, onlooker.get(SHIP).text
    assert "Dead letters in 1" in overview and "may not read the output" in function
    assert "onerror" not in overview + function


def test_disabling_a_mapping_asks_first(server, open_console):
    def state():
        return server.client("lambda").list_event_source_mappings()["EventSourceMappings"][0][
            "State"
        ]

    page = open_console(server, ADMIN_KEY)
    page.goto("functions?q=ship&span=6h")
    page.get_by_role("button", name="Disable").click()
    expect(page.get_by_role("dialog")).to_contain_text("Stop feeding ship from orders?")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert state() == "Enabled"

    page.get_by_role("button", name="Disable").click()
    page.get_by_role("dialog").get_by_role("button", name="Disable").click()
    expect(page.get_by_text("from orders to ship is disabled")).to_be_visible()
    assert state() == "Disabled" and page.url.endswith("functions?q=ship&span=6h")

    page.get_by_role("link", name="orders → ship").click()
    page.get_by_role("button", name="Enable").click()
    expect(page.get_by_text("from orders to ship is enabled")).to_be_visible()
    assert state() == "Enabled"


def test_a_mapping_that_cannot_run_says_why(server, sqs):
    sqs.delete_queue(QueueUrl=f"{server.url}/000000000000/orders")
    [mapping] = server.client("lambda").list_event_source_mappings()["EventSourceMappings"]
    reply = Visitor(server, ADMIN_KEY).get(f"mappings/000000000000/us-east-1/{mapping['UUID']}")
    assert "Waiting" in reply.text and ":orders does not exist" in reply.text


def test_a_mapping_says_what_a_failure_retries_under_like_aws(start_server, tmp_path):
    server = start_server(config=failing_config(tmp_path), like_aws=True)
    [mapping] = server.client("lambda").list_event_source_mappings()["EventSourceMappings"]
    reply = Visitor(server).get(f"mappings/000000000000/us-east-1/{mapping['UUID']}")
    assert "<dd>The whole batch</dd>" in reply.text


def test_a_fix_is_noticed_reloaded_and_tried(server, sqs, open_console, tmp_path):
    def invoke(event):
        page.get_by_label("Test event").fill(event)
        page.get_by_role("button", name="Invoke").click()

    fail_once(server, sqs)
    page = open_console(server, ADMIN_KEY)
    page.goto(SHIP)
    expect(page.locator(".code-state")).to_contain_text("files have not changed")
    page.get_by_role("button", name="Invoke").click()
    expect(page.get_by_text("The invocation failed.")).to_be_visible()
    expect(page.locator("#test-output")).to_contain_text("handling {}")

    (tmp_path / "app.py").write_text("def handler(event, context):\n    return event['say']\n")
    reader = Visitor(server, Key(server, allow(["lambda:Get*"])).pair)
    text = reader.get(SHIP).text
    assert (
        "app.py has changed" in text
        and "<button" not in text.partition("<main")[2].partition("</main")[0]
    )
    assert reader.post(SHIP, event="{}").status == 403
    page.goto("queues/000000000000/us-east-1/orders-dead/messages")
    expect(page.locator(".code-state")).to_contain_text("ship still runs old code")
    page.locator("tbody a").click()
    page.get_by_text("Edit and resend").click()
    page.get_by_label("New body").fill("mended")
    page.get_by_role("button", name="Reload").click()
    expect(page.get_by_role("dialog")).to_contain_text("that you have edited here will be lost")
    discarded = Visitor(server, ADMIN_KEY).get(DISCARDED_BY_SHIP)
    assert "ship still runs old code" in discarded.text
    page.goto("queues/000000000000/us-east-1/orders-dead/dead-letters")
    expect(page.locator(".code-state")).to_contain_text("ship still runs old code")
    page.get_by_role("button", name="Reload").click()
    page.get_by_role("dialog").get_by_role("button", name="Reload").click()
    expect(page.get_by_text("Reloaded.")).to_be_visible()
    assert page.url.endswith("/dead-letters") and not page.locator(".code-state").count()

    page.goto(SHIP)
    invoke("{'say': 1}")
    expect(page.get_by_role("alert")).to_contain_text("must be JSON")
    expect(page.get_by_label("Test event")).to_have_value("{'say': 1}")
    invoke(json.dumps({"say": HOSTILE}))
    expect(page.locator("#test-reply")).to_have_text(json.dumps(HOSTILE))

    (tmp_path / "keepq.toml").write_text("[queues")
    assert "Nothing was changed" in Visitor(server, ADMIN_KEY).post("reload").text


def test_pages_say_why_a_mapping_waits_and_when_it_is_gone(start_server, open_console, tmp_path):
    config = failing_config(tmp_path)
    declared = config.read_text()
    config.write_text(declared.replace("runtime =", "reserved_concurrency = 0\nruntime ="))
    server = start_server(config=config)
    function = open_console(server)
    function.goto(SHIP)
    expect(function.get_by_role("row", name="Waiting")).to_be_visible()
    expect(function.locator(".why-waiting")).to_contain_text("concurrency of ship is 0")
    assert "Its reserved concurrency is 0." in Visitor(server).post(SHIP, event="{}").text
    mapping = function.context.new_page()
    mapping.goto(function.get_by_role("link", name="orders → ship").get_attribute("href"))
    expect(mapping.locator("#blocked-reason")).to_contain_text("concurrency of ship is 0")

    config.write_text(declared.partition("[functions.ship]")[0])
    assert Visitor(server).post("reload").status == 303
    for page in (mapping, function):
        expect(page.get_by_role("alert")).to_contain_text("is gone")
        expect(page.get_by_text("Running now")).to_be_hidden()
