import json
import time

import pytest
from playwright.sync_api import expect

from keepq.testing import Server
from tests.console.queues import attributes, confirm, fill, path, ready, take_all
from tests.support.accounts import arn
from tests.support.console import Visitor


@pytest.fixture(autouse=True)
def _jobs(sqs):
    sqs.create_queue(QueueName="jobs")


def save(page):
    page.get_by_role("button", name="Save settings").click()


def test_counts_and_charts_follow_the_queue(page, server, sqs):
    page.goto(path("jobs"))
    fill(sqs, "jobs", ["a", "b", "c"])
    sqs.receive_message(QueueUrl="jobs")
    server.advance(2)
    expect(page.locator("#counts")).to_contain_text("Ready2 In flight1")
    expect(page.locator(".legend").first).to_contain_text("Ready 2 In flight 1", timeout=15_000)


def test_saving_leaves_alone_what_someone_else_changed(page, sqs):
    sqs.create_queue(QueueName="jobs-dead")
    sqs.add_permission(
        QueueUrl="jobs", Label="a", AWSAccountIds=["1" * 12], Actions=["SendMessage"]
    )
    policy = json.dumps(json.loads(attributes(sqs, "jobs")["Policy"]), indent=2)
    sqs.set_queue_attributes(QueueUrl="jobs", Attributes={"Policy": policy})
    page.goto(path("jobs", "/settings"))
    sqs.set_queue_attributes(QueueUrl="jobs", Attributes={"DelaySeconds": "7"})
    page.get_by_label("Visibility timeout").fill("90")
    page.get_by_label("Dead-letter queue").fill("jobs-dead")
    page.get_by_label("Receives before").fill("3")
    save(page)

    expect(page.locator(".notice")).to_have_text("Saved VisibilityTimeout, RedrivePolicy.")
    now = attributes(sqs, "jobs")
    assert (now["VisibilityTimeout"], now["DelaySeconds"], now["Policy"]) == ("90", "7", policy)
    assert json.loads(now["RedrivePolicy"])["maxReceiveCount"] == 3


def test_a_refused_setting_is_marked_and_what_was_typed_stays(page, sqs):
    page.goto(path("jobs", "/settings"))
    page.get_by_label("Visibility timeout").fill("90")
    page.get_by_label("Delay").fill("901")
    save(page)
    expect(page.locator("#DelaySeconds-hint")).to_contain_text("Invalid value")
    expect(page.get_by_label("Delay")).to_be_focused()
    assert attributes(sqs, "jobs")["VisibilityTimeout"] == "30"

    page.get_by_label("Delay").fill("9")
    save(page)
    expect(page.locator(".notice")).to_have_text("Saved DelaySeconds, VisibilityTimeout.")


def test_shortening_retention_asks_first(page, server, sqs):
    fill(sqs, "jobs", ["old"])
    server.advance(3600)
    page.goto(path("jobs", "/settings"))
    page.get_by_label("Retention").fill("60")
    save(page)
    expect(page.get_by_role("alert")).to_contain_text("holds 1 message, and the oldest is 1 h old")
    assert ready(sqs, "jobs") == 1

    page.get_by_role("button", name="Shorten retention and save").click()
    expect(page.locator(".notice")).to_contain_text("Saved")
    assert ready(sqs, "jobs") == 0


def test_a_message_is_sent_as_typed_even_after_a_refusal(page, server, sqs):
    page.goto(path("jobs", "/send"))
    page.get_by_label("Body").fill("\none\ntwo é\n")
    page.get_by_label("Delay").fill("60")
    page.get_by_label("Attribute name").fill("size")
    page.get_by_label("Attribute value").fill("large")
    page.get_by_role("button", name="Add an attribute").click()
    page.keyboard.type("raw")
    page.get_by_label("Attribute type").last.select_option("Binary")
    page.get_by_label("Attribute value").last.fill("!")
    page.get_by_role("button", name="Send message").click()
    expect(page.get_by_role("alert")).to_contain_text("must be base64")
    page.get_by_label("Attribute value").last.fill("AP8=")
    page.get_by_role("button", name="Send message").click()

    expect(page.locator(".notice")).to_contain_text("Sent message")
    assert ready(sqs, "jobs") == 0
    server.advance(60)
    [message] = take_all(sqs, "jobs")
    assert message["Body"] == "\none\ntwo é\n"
    assert message["MessageAttributes"] == {
        "size": {"DataType": "String", "StringValue": "large"},
        "raw": {"DataType": "Binary", "BinaryValue": b"\x00\xff"},
    }


def test_purge_and_delete_say_how_many_messages_go(page, sqs):
    fill(sqs, "jobs", ["a", "b"])
    page.goto(path("jobs", "/settings"))
    page.get_by_role("button", name="Purge queue").click()
    assert ready(sqs, "jobs") == 2
    assert "It holds 2 messages." in confirm(page)
    expect(page.locator(".notice")).to_have_text("Purged jobs.")
    assert ready(sqs, "jobs") == 0

    page.get_by_role("link", name="Settings", exact=True).click()
    page.get_by_role("button", name="Delete queue").click()
    confirm(page)
    expect(page.locator(".notice.good")).to_have_text("Deleted jobs.")
    assert "QueueUrls" not in sqs.list_queues()


def test_fifo_groups_show_their_size_and_what_blocks_them(page, sqs):
    fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
    sqs.create_queue(QueueName="pay.fifo", Attributes=fifo)
    page.goto(path("pay.fifo", "/send"))
    page.get_by_label("Body").first.fill("stuck")
    page.get_by_label("Group").fill("a&b")
    page.get_by_label("Deduplication id").fill("once")
    page.get_by_role("button", name="Send message").click()
    expect(page.locator(".notice")).to_contain_text("Sent message")
    [held] = take_all(sqs, "pay.fifo")
    assert held["Attributes"]["MessageDeduplicationId"] == "once"
    fill(sqs, "pay.fifo", ["1", "2"], MessageGroupId="big")

    page.get_by_role("link", name="Groups").click()
    expect(page.locator("#largest tbody th")).to_have_text(["big", "a&b"])
    expect(page.locator("#blocked tbody tr")).to_contain_text(f"{held['MessageId'][:8]} in flight")
    page.locator("#blocked").get_by_role("link", name="a&b").click()
    expect(page.locator("tbody .mono.clipped")).to_have_text(["stuck"])


def test_a_standard_queue_shows_its_largest_groups(page, sqs):
    sqs.create_queue(QueueName="jobs")
    fill(sqs, "jobs", ["1"], MessageGroupId="quiet")
    fill(sqs, "jobs", ["2", "3"], MessageGroupId="talkative")
    page.goto(path("jobs", "/send"))
    expect(page.get_by_text("up to 900.")).to_be_attached()
    page.get_by_role("link", name="Groups").click()
    expect(page.locator("#largest tbody th")).to_have_text(["talkative", "quiet"])
    expect(page.locator("#blocked")).to_have_count(0)


def test_a_repeat_is_not_called_sent(page, sqs):
    sqs.create_queue(QueueName="pay.fifo", Attributes={"FifoQueue": "true"})
    fill(sqs, "pay.fifo", ["first"], MessageGroupId="a", MessageDeduplicationId="once")
    page.goto(path("pay.fifo", "/send"))
    page.get_by_label("Body").first.fill("second")
    page.get_by_label("Group").fill("a")
    page.get_by_label("Deduplication id").fill("once")
    page.get_by_role("button", name="Send message").click()
    expect(page.get_by_role("alert")).to_contain_text("Not sent")
    expect(page.get_by_label("Body").first).to_have_value("second")


def test_a_form_waits_for_the_server_and_is_posted_once(page, sqs):
    page.goto(path("jobs", "/send"))
    page.get_by_label("Body").fill("once")
    send = page.get_by_role("button", name="Send message")
    page.context.set_offline(True)
    send.click()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.context.set_offline(False)

    def answer_late(route):
        answer = route.fetch(max_redirects=0)
        time.sleep(0.15)
        route.fulfill(response=answer)

    page.route("**/send", answer_late, times=1)
    send.evaluate("button => [0, 1, 50, 100].forEach(ms => setTimeout(() => button.click(), ms))")
    expect(page.locator(".notice.good")).to_contain_text("Sent message")
    assert ready(sqs, "jobs") == 1


def test_settings_are_exact_and_a_deleted_queue_is_said_to_be_gone(page, sqs):
    exact = {"VisibilityTimeout": "39540", "MessageRetentionPeriod": "90061"}
    sqs.set_queue_attributes(QueueUrl="jobs", Attributes=exact)
    page.goto(path("jobs"))
    expect(page.locator(".properties")).to_contain_text("10 h 59 min Retention1 d 1 h 1 min 1 s")
    sqs.delete_queue(QueueUrl="jobs")
    expect(page.get_by_role("alert")).to_contain_text("is gone")
    expect(page.locator("#counts")).to_be_hidden()


def test_a_wrong_dead_letter_queue_is_marked_and_a_url_is_taken(page, sqs):
    url = sqs.create_queue(QueueName="jobs-dead")["QueueUrl"]
    sqs.create_queue(QueueName="pay.fifo", Attributes={"FifoQueue": "true"})
    page.goto(path("jobs", "/settings"))
    field = page.get_by_label("Dead-letter queue")
    for typed, answer in [
        ("jobs-daed", "There is no queue jobs-daed in us-east-1. Did you mean jobs-dead?"),
        (
            "jobs",
            "A queue cannot be its own dead-letter queue: failing messages would never leave.",
        ),
        ("pay.fifo", "Dead-letter queue must be same type of queue as the source."),
    ]:
        field.fill(typed)
        save(page)
        expect(page.get_by_role("alert")).to_have_text(answer)
        expect(field).to_have_attribute("aria-invalid", "true")
    field.fill(url)
    save(page)
    expect(page.locator(".notice")).to_have_text("Saved RedrivePolicy.")


def test_deleting_a_queue_names_its_region_and_what_depends_on_it(start_server, open_console):
    server = start_server(allow_code_upload=True)
    page, sqs = open_console(server), server.client("sqs")
    sqs.create_queue(QueueName="jobs")
    server.client("sqs", region_name="eu-west-1").create_queue(QueueName="jobs")
    policy = json.dumps({"deadLetterTargetArn": arn("jobs"), "maxReceiveCount": 1})
    sqs.create_queue(QueueName="work", Attributes={"RedrivePolicy": policy})
    sns = server.client("sns")
    topic = sns.create_topic(Name="news")["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn("jobs"))
    server.client("cloudwatch").put_metric_alarm(
        AlarmName="deep",
        Namespace="AWS/SQS",
        MetricName="ApproximateNumberOfMessagesVisible",
        Dimensions=[{"Name": "QueueName", "Value": "jobs"}],
        Statistic="Maximum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=5,
        ComparisonOperator="GreaterThanThreshold",
    )
    s3 = server.client("s3")
    s3.create_bucket(Bucket="uploads")
    notification = {"QueueArn": arn("jobs"), "Events": ["s3:ObjectCreated:*"]}
    s3.put_bucket_notification_configuration(
        Bucket="uploads", NotificationConfiguration={"QueueConfigurations": [notification]}
    )
    page.goto(path("jobs", "/settings"))
    page.get_by_role("button", name="Delete queue").click()
    question = confirm(page)
    assert "the queue jobs in us-east-1?" in question
    for name in ("queue work,", "topic news,", "alarm deep,", "bucket uploads,"):
        assert name in question
    expect(page.locator(".notice.good")).to_have_text("Deleted jobs.")

    queue = {"Type": "AWS::SQS::Queue", "Properties": {"QueueName": "owned"}}
    template = json.dumps({"Resources": {"Owned": queue}})
    server.client("cloudformation").create_stack(StackName="shop", TemplateBody=template)
    page.goto(path("owned", "/settings"))
    page.get_by_role("button", name="Delete queue").click()
    assert "the stack shop, which declares it" in confirm(page)


def test_a_name_that_is_taken_or_too_long_makes_no_queue(page, sqs):
    page.goto("queues/new")
    field = page.get_by_label("Name")
    for name, answer in [("a" * 78 + ".fifo", "has 83 characters"), ("jobs", "already exists")]:
        field.clear()
        page.keyboard.insert_text(name)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(answer)
        expect(field).to_have_value(name)
        expect(field).to_have_attribute("aria-invalid", "true")
    page.get_by_role("link", name="Open it").click()
    expect(page.get_by_role("heading", name="jobs")).to_be_visible()
    assert len(sqs.list_queues()["QueueUrls"]) == 1


def test_every_open_tab_learns_that_its_queue_or_server_is_gone(page, server, sqs):
    message_id = sqs.send_message(QueueUrl="jobs", MessageBody="the last copy")["MessageId"]
    rests = ["/messages", f"/messages/{message_id}", "/dead-letters", "/groups", "/settings"]
    paths = [path("jobs", rest) for rest in rests]
    paths.append("discarded/queue/000000000000/us-east-1/jobs/messages")
    tabs = [page.context.new_page() for _ in paths]
    for tab, each in zip(tabs, paths, strict=True):
        tab.goto(each)
    page.goto(path("jobs", "/send"))
    page.get_by_label("Body").fill("typed")
    sqs.delete_queue(QueueUrl="jobs")
    for tab in [page, *tabs]:
        expect(tab.locator("#gone")).to_contain_text("does not exist")
        expect(tab.locator("[data-repair]:visible, #results:visible")).to_have_count(0)
    expect(page.get_by_label("Body")).to_have_value("typed")
    expect(tabs[1].locator("#raw")).to_be_visible()
    server.stop()
    expect(page.locator("#live-state")).to_contain_text("the server does not answer")


def test_a_queue_that_was_dropped_from_the_file_is_not_called_declared(tmp_path):
    config = tmp_path / "keepq.toml"
    for text, is_declared in [("[queues.old]", True), ("[queues.new]", False)]:
        config.write_text(text)
        with Server(data=tmp_path / "data", config=config) as server:
            reply = Visitor(server).get(path("old", "/settings"))
            assert (reply.status, "is declared in" in reply.text) == (200, is_declared)
