import json
import re

from playwright.sync_api import expect

from tests.console.handlers import failing_config
from tests.console.queues import ready
from tests.support.accounts import ADMIN_KEY, Key, allow, arn
from tests.support.console import CONSOLE, Visitor
from tests.support.routing import Site
from tests.support.waiting import eventually


def create(sqs, name, messages=0, **attributes):
    url = sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
    for number in range(messages):
        sqs.send_message(QueueUrl=url, MessageBody=str(number))
    return url


def names(page):
    return page.locator("#queues tbody th a")


def test_the_root_leads_to_making_the_first_queue(server, sqs, page):
    page.goto(server.url)
    expect(page.get_by_role("heading", name="No queues yet")).to_be_visible()
    page.get_by_label("Name").fill("no spaces")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("alphanumeric")
    page.get_by_label("Name").fill("first.fifo")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The queue first.fifo is ready.")).to_be_visible()
    assert sqs.list_queues()["QueueUrls"] == [f"{server.url}/000000000000/first.fifo"]


def test_counts_follow_the_server_and_leave_focus_and_scroll_alone(server, sqs, open_console):
    url = create(sqs, "orders", 1)
    create(server.client("sqs", region_name="eu-west-1"), "abroad", 2)
    page = open_console(server, viewport={"width": 375, "height": 250})
    page.goto("?sort=ready")
    expect(names(page)).to_have_text(["abroad", "orders"])
    expect(page.get_by_role("row", name="abroad")).to_contain_text("eu-west-1")
    page.get_by_role("link", name="orders").focus()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    create(sqs, "orders", 3)
    sqs.send_message(QueueUrl=url, MessageBody="later", DelaySeconds=900)
    sqs.receive_message(QueueUrl=url)
    cells = page.get_by_role("row", name="orders").locator("td:nth-child(-n+4)")
    expect(cells).to_have_text(["3", "1", "1"])
    expect(names(page)).to_have_text(["orders", "abroad"])
    expect(page.get_by_role("link", name="orders")).to_be_focused()
    assert page.evaluate("scrollY") == scrolled

    server.stop()
    expect(page.get_by_text("Not updating")).to_be_visible()


def test_many_queues_are_paged_and_filtered_as_one_types(start_server, open_console, tmp_path):
    config = tmp_path / "keepq.toml"
    config.write_text("".join(f"[queues.q{number:03}]\n" for number in range(120)))
    page = open_console(start_server(config=config))
    page.goto("?page=2")
    expect(names(page)).to_have_count(50)
    page.get_by_role("link", name="Next").click()
    expect(names(page).first).to_have_text("q100")
    page.wait_for_load_state()
    page.keyboard.type("/Q00")
    expect(names(page)).to_have_text([f"q00{digit}" for digit in range(10)])


def test_only_dead_letter_queues_that_hold_messages_stand_out(sqs, page):
    for name, messages in (("orders", 2), ("emails", 0)):
        create(sqs, f"{name}-dead", messages)
        redrive = {"deadLetterTargetArn": arn(f"{name}-dead"), "maxReceiveCount": 1}
        create(sqs, name, 1, RedrivePolicy=json.dumps(redrive))
    page.goto("")
    alarm = page.get_by_role("region", name="Dead letters in 1 queue").get_by_role("link")
    expect(alarm).to_contain_text("2 orders-dead from orders")
    expect(alarm).to_have_attribute(
        "href", f"{CONSOLE}queues/000000000000/us-east-1/orders-dead/dead-letters"
    )
    page.get_by_label("Which queues").select_option("With dead letters")
    expect(names(page)).to_have_text(["orders-dead"])


def test_a_key_sees_only_its_queues(start_server):
    server = start_server(admin_key=ADMIN_KEY)
    create(server.client("sqs"), "granted")
    create(server.client("sqs"), "withheld")
    text = Visitor(server, Key(server, allow(Resource=arn("granted"))).pair).get("").text
    assert "granted" in text and "withheld" not in text


def test_dead_letters_of_a_subscription_or_a_deleted_queue_stand_out(server, sqs, page):
    site = Site(server)
    topic = site.topic("news", "gone", dead_letter=site.queue("undelivered"))
    site.sns.publish(TopicArn=topic, Message="hello")
    site.rule("placed", "gone", dead_letter=site.queue("unplaced"))
    site.put()
    redrive = {"deadLetterTargetArn": arn(site.queue("orphans")), "maxReceiveCount": 1}
    url = create(sqs, "orders", 1, RedrivePolicy=json.dumps(redrive))
    for _ in range(2):
        sqs.receive_message(QueueUrl=url, VisibilityTimeout=0)
    sqs.delete_queue(QueueUrl=url)
    create(sqs, "ordinary", 1)
    page.goto("")
    expect(page.locator(".alarm")).to_contain_text(
        [
            "orphans from orders, which is deleted",
            re.compile(r"from the topic news.*Not delivered.*not exist", re.DOTALL),
            re.compile(r"from the bus default.*Not delivered.*not exist", re.DOTALL),
        ]
    )
    expect(page.locator(".alarm")).to_have_count(3)
    why = Visitor(server).get("queues/000000000000/us-east-1/undelivered/dead-letters").text
    assert "Not delivered</b> For gone: The specified queue does not exist." in why
    fields = {"scope": "all", "to": site.queue("repaired")}
    moved = Visitor(server).post("queues/000000000000/us-east-1/orphans/redrive", **fields)
    assert json.loads(moved.text)["done"] == 1
    page.reload()
    expect(page.locator(".alarm")).to_have_count(2)


def test_failures_with_differing_texts_say_so(start_server, open_console, tmp_path):
    server = start_server(config=failing_config(tmp_path))
    sqs = server.client("sqs")
    for count, body in enumerate(["order 1", "order 2"], start=1):
        sqs.send_message(QueueUrl="orders", MessageBody=body)
        eventually(lambda n=count: ready(sqs, "orders-dead") == n, lambda: server.advance(1))
    page = open_console(server)
    page.goto("")
    expect(page.locator(".alarm")).to_contain_text("ValueError with 2 different texts")
