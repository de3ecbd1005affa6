"""Follows every link of a server that has one of everything."""

import json
import re
from html import unescape
from urllib.parse import urljoin, urlsplit

import pytest

from keepq.testing import Server
from tests.console.handlers import failing_config
from tests.console.queues import path as queue_path
from tests.console.queues import ready
from tests.support.accounts import ADMIN_KEY, Key, allow, arn, deny, set_policy
from tests.support.console import CONSOLE, Visitor
from tests.support.schedules import Scheduled
from tests.support.waiting import eventually

LONG = "customer-notifications-for-the-european-shops-production"
SENDERS = ["s3.amazonaws.com", "sns.amazonaws.com"]
TEMPLATE = {
    "Description": "The shop's queues",
    "Resources": {
        "InvoicesQueue4A7E3555": {"Type": "AWS::SQS::Queue"},
        "Api": {"Type": "AWS::ApiGateway::RestApi"},
    },
    "Outputs": {"InvoicesUrl": {"Value": {"Ref": "InvoicesQueue4A7E3555"}}},
}
OVERFLOWING = """selector => [...document.querySelectorAll(selector)]
    .filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText)"""
POLICIES = {
    "no rights": [allow("sns:Publish")],
    "sees queues": [allow("sqs:GetQueueAttributes")],
    "reads queues": [allow("sqs:ReceiveMessage")],
    "one queue": [allow("sqs:*", Resource=arn("orders-dead"))],
    "only lists": [allow(["*:List*", "*:Describe*"]), deny("s3:ListBucket")],
    "only functions": [allow(["lambda:Get*", "lambda:List*"])],
    "all but queues": [allow(), deny("sqs:*")],
    "all but functions": [allow(), deny("lambda:Get*")],
}


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    config = failing_config(tmp_path_factory.mktemp("shop"))
    with Server(config=config, admin_key=ADMIN_KEY, allow_code_upload=True) as server:
        furnish(server)
        yield server


def furnish(server):
    site, sqs, s3 = Scheduled(server), server.client("sqs"), server.client("s3")
    sqs.send_message(QueueUrl="orders", MessageBody='{"order": 7}')
    eventually(lambda: ready(sqs, "orders-dead"), lambda: server.advance(1))
    site.queue("jobs")
    set_policy(sqs, "jobs", allow("sqs:SendMessage", Principal={"Service": SENDERS}))
    server.client("sqs", region_name="eu-west-1").create_queue(QueueName=LONG)
    sqs.send_message(QueueUrl="jobs", MessageBody="later", DelaySeconds=900)
    site.sns.publish(TopicArn=site.topic("news", "jobs", "gone"), Message="hello")
    site.create(LONG, "cron(0 9 ? * MON-FRI 2198)", ScheduleExpressionTimezone="Europe/Berlin")
    site.create("yearly", "rate(365 days)", State="DISABLED")
    s3.create_bucket(Bucket="photos")
    for key in ("2031/cat.jpg", f"{LONG.replace('-', '_')}.json"):
        s3.put_object(Bucket="photos", Key=key, Body=b"meow")
    notification = {"QueueArn": arn("jobs"), "Events": ["s3:ObjectCreated:*"]}
    s3.put_bucket_notification_configuration(
        Bucket="photos", NotificationConfiguration={"QueueConfigurations": [notification]}
    )
    server.client("cloudformation").create_stack(
        StackName="shop", TemplateBody=json.dumps(TEMPLATE)
    )
    cloudwatch = server.client("cloudwatch")
    cloudwatch.put_metric_alarm(
        AlarmName="orders-are-dying",
        Namespace="AWS/SQS",
        MetricName="ApproximateNumberOfMessagesVisible",
        Dimensions=[{"Name": "QueueName", "Value": "orders-dead"}],
        Statistic="Maximum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=0,
        ComparisonOperator="GreaterThanThreshold",
    )
    cloudwatch.set_alarm_state(
        AlarmName="orders-are-dying", StateValue="ALARM", StateReason="One order has died."
    )


def crawl(visitor):
    """Each page that links lead to, as its path, the page that led there, and the reply."""
    waiting, seen = [(CONSOLE, None)], {CONSOLE}
    for path, source in waiting:
        reply = visitor.get(path)
        yield path, source, reply
        text = reply.text
        if matches := re.search(r'id="results" data-path="([^"]+)"', text):
            updates = visitor.get(matches[1]).text.splitlines()
            text += "".join(json.loads(each)["rows"] for each in updates)
        for link in re.findall(r'<a [^>]*href="([^"#]+)', text):
            target = urljoin(path, unescape(link))
            if urlsplit(target).path not in seen:
                seen.add(urlsplit(target).path)
                waiting.append((target, path))


@pytest.mark.parametrize("statements", POLICIES.values(), ids=POLICIES)
def test_no_link_is_refused(furnished, statements):
    pages = list(crawl(Visitor(furnished, Key(furnished, *statements).pair)))
    assert len(pages) >= 7
    assert [(source, path) for path, source, reply in pages if reply.status != 200] == []


def test_a_key_that_only_reads_is_offered_no_button(furnished):
    key = Key(furnished, allow(["*:Get*", "*:List*", "*:Describe*", "sqs:ReceiveMessage"]))
    visitor = Visitor(furnished, key.pair)
    for path, _, reply in crawl(visitor):
        forms = re.findall(r'<form[^>]*method="post".*?</form>', reply.text, re.S)
        assert not [each for each in forms if "<button" in each and "Log out" not in each], path
        assert "data-repair" not in reply.text and "queues/new" not in reply.text, path


def test_a_key_that_may_send_nowhere_is_offered_no_redrive_or_resend(furnished):
    key = Key(furnished, allow("sqs:*"), deny("sqs:SendMessage"))
    pages = crawl(Visitor(furnished, key.pair))
    text = "".join(reply.text for path, _, reply in pages)
    assert 'data-repair="delete"' in text
    assert 'data-repair="redrive"' not in text and "Edit and resend" not in text


def test_a_key_for_one_queue_is_offered_no_redrive(furnished):
    key = Key(furnished, *POLICIES["one queue"])
    text = "".join(reply.text for _, _, reply in crawl(Visitor(furnished, key.pair)))
    assert 'data-repair="delete"' in text and 'data-repair="redrive"' not in text


def test_a_key_for_some_names_is_offered_a_new_queue(furnished):
    key = Key(furnished, allow("sqs:CreateQueue", Resource=arn("team-*")))
    assert "Create queue" in Visitor(furnished, key.pair).get("").text


def test_every_page_fits_a_phone_and_hides_no_state(furnished, open_console):
    paths = [path for path, _, _ in crawl(Visitor(furnished, ADMIN_KEY)) if "/body" not in path]
    paths = [each for each in paths if "queues/0" not in each or "orders-dead" in each]
    furnished.advance(5 * 60 + 20)  # Two units make the widest age.
    page = open_console(furnished, key=ADMIN_KEY, viewport={"width": 360, "height": 700})
    too_wide = []
    for path in paths:
        page.goto(path)
        if page.evaluate("document.documentElement.scrollWidth") > 360:
            too_wide.append(path)
    assert not too_wide
    page.goto("")
    assert not page.evaluate(OVERFLOWING, ".alarm :is(.where, .why) > *, .stat dd")
    assert page.locator("td[data-label=Delayed]", has_text="1").is_visible()
    assert page.get_by_role("row", name=LONG).get_by_text("eu-west-1").is_visible()


def test_a_long_group_and_age_fit_their_cells(server, sqs, page):
    sqs.create_queue(QueueName="jobs")
    sqs.send_message(QueueUrl="jobs", MessageBody="a", MessageGroupId=LONG)
    server.advance(8 * 3600 + 48 * 60)
    page.goto(queue_path("jobs", "/messages"))
    page.get_by_text("8 h 48 min").wait_for()
    assert not page.evaluate(OVERFLOWING, "tbody td, tbody td > div")


def test_labels_say_what_a_figure_covers(furnished):
    visitor = Visitor(furnished, ADMIN_KEY)
    assert "Running, 6 h" in visitor.get("functions?span=6h").text
    assert "Next, in your time zone" in visitor.get("schedules").text
    assert "<dt>In groups</dt><dd>0</dd>" in visitor.get(queue_path("jobs", "/groups")).text


@pytest.mark.parametrize("path", ["", "functions", "map", "discarded"])
def test_a_filter_takes_a_queues_url_or_arn(furnished, path):
    visitor = Visitor(furnished, ADMIN_KEY)
    name = "gone" if path == "discarded" else "orders"

    def links(text):
        return set(re.findall(f'href="({CONSOLE}[^"]+)', visitor.get(f"{path}?q={text}").text))

    assert links(name) == links(arn(name)) == links(f"{furnished.url}/000000000000/{name}")
    assert links(name) > links("nothing")


def test_an_alarm_is_listed_with_its_condition_and_found_by_its_queue(furnished):
    visitor = Visitor(furnished, ADMIN_KEY)
    text = " ".join(visitor.get(f"alarms?q={arn('orders-dead')}").text.split())
    assert "orders-are-dying" in text
    assert "Maximum of <code>ApproximateNumberOfMessagesVisible</code> &gt; 0" in text
    assert "No alarm matches" in visitor.get("alarms?q=jobs").text
