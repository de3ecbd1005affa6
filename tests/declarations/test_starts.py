"""What a start does to each kind of resource, given the file and what the API did before."""

import io
import json
import logging
import zipfile

import pytest

from keepq.base.errors import StartupError

SQS = "arn:aws:sqs:us-east-1:000000000000:"
TOPIC = "arn:aws:sns:us-east-1:000000000000:news"
BASE = """\
[queues.spare]
[functions.base]
handler = "app.handler"
"""
EVERY_KIND = f"""{BASE}
[queues.jobs]
visibility_timeout = 60

[functions.work]
handler = "app.handler"
reserved_concurrency = 3

[[mappings]]
queue = "spare"
function = "base"
batch_size = 5

[topics.news]
display_name = "file"
subscriptions = ["spare"]

[buses.default.rules.placed]
pattern = {{ source = ["file"] }}
targets = ["spare"]
"""
AS_DECLARED = {
    "queue": "60",
    "function": [3],
    "mapping": [5],
    "topic": ("file", 1),
    "rule": [("file", ["spare"])],
}


class Site:
    """A data directory and a file, with one server at a time."""

    def __init__(self, start_server, folder):
        self._start_server, self._folder, self.server = start_server, folder, None

    def start(self, text, **options):
        if self.server:
            self.server.stop()
        if text is not None:
            options["config"] = self._folder / "keepq.toml"
            options["config"].write_text(text)
        self.server = self._start_server(self._folder / "data", allow_code_upload=True, **options)
        self.sqs, self.functions, self.sns, self.events = (
            self.server.client(name, region_name="us-east-1")
            for name in ("sqs", "lambda", "sns", "events")
        )
        return self

    def mappings(self):
        return self.functions.list_event_source_mappings()["EventSourceMappings"]

    def state(self):
        """One setting of each resource in EVERY_KIND."""
        queue = self.sqs.get_queue_attributes(QueueUrl="jobs", AttributeNames=["All"])
        return {
            "queue": queue["Attributes"]["VisibilityTimeout"],
            "function": [
                self.functions.get_function(FunctionName="work")["Concurrency"].popitem()[1]
                for each in self.functions.list_functions()["Functions"]
                if each["FunctionName"] == "work"
            ],
            "mapping": [each["BatchSize"] for each in self.mappings()],
            "topic": (
                self.sns.get_topic_attributes(TopicArn=TOPIC)["Attributes"]["DisplayName"],
                len(self.sns.list_subscriptions_by_topic(TopicArn=TOPIC)["Subscriptions"]),
            ),
            "rule": [
                (json.loads(rule["EventPattern"])["source"][0], self._targets(rule["Name"]))
                for rule in self.events.list_rules()["Rules"]
            ],
        }

    def _targets(self, rule):
        return [each["Id"] for each in self.events.list_targets_by_rule(Rule=rule)["Targets"]]


@pytest.fixture
def site(start_server, tmp_path):
    return Site(start_server, tmp_path)


def nothing(site):
    pass


def add_a_target(site):
    site.events.put_targets(Rule="placed", Targets=[{"Id": "added", "Arn": SQS + "jobs"}])


def edit_each(site):
    site.sqs.set_queue_attributes(QueueUrl="jobs", Attributes={"VisibilityTimeout": "7"})
    site.functions.put_function_concurrency(FunctionName="work", ReservedConcurrentExecutions=7)
    with pytest.raises(site.functions.exceptions.InvalidParameterValueException):
        site.functions.update_function_configuration(FunctionName="work", Timeout=7)
    site.functions.update_event_source_mapping(UUID=site.mappings()[0]["UUID"], BatchSize=7)
    site.sns.set_topic_attributes(TopicArn=TOPIC, AttributeName="DisplayName", AttributeValue="api")
    site.events.put_rule(Name="placed", EventPattern='{"source": ["api"]}')


def make_each_but_the_function(site):
    site.sqs.create_queue(QueueName="jobs", Attributes={"VisibilityTimeout": "7"})
    site.functions.create_event_source_mapping(EventSourceArn=SQS + "spare", FunctionName="base")
    site.sns.create_topic(Name="news", Attributes={"DisplayName": "api"})
    site.sns.subscribe(TopicArn=TOPIC, Protocol="sqs", Endpoint=SQS + "spare")
    site.events.put_rule(Name="placed", EventPattern='{"source": ["api"]}')


def make_the_function(site):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("app.py", "")
    site.functions.create_function(
        FunctionName="work",
        Runtime="python3.12",
        Handler="app.handler",
        Role="arn:aws:iam::000000000000:role/any",
        Code={"ZipFile": archive.getvalue()},
    )


DROPPED = {"function": [], "mapping": [], "topic": ("file", 0), "rule": []}
STARTS = {
    "dropped from the file": (EVERY_KIND, nothing, BASE, DROPPED),
    "dropped, with a target from the API": (
        EVERY_KIND,
        add_a_target,
        BASE,
        DROPPED | {"rule": [("file", ["added"])]},
    ),
    "edited over the API": (EVERY_KIND, edit_each, EVERY_KIND, {"function": [7], "mapping": [7]}),
    "made over the API": (BASE, make_each_but_the_function, EVERY_KIND, {}),
}


@pytest.mark.parametrize(("first", "call", "second", "differs"), STARTS.values(), ids=STARTS)
def test_what_a_start_does_to_each_kind(site, first, call, second, differs):
    call(site.start(first))
    assert site.start(second).state() == AS_DECLARED | differs


def test_a_start_that_meets_a_function_of_the_api_fails_and_changes_nothing(site):
    make_the_function(site.start(BASE))
    with pytest.raises(StartupError, match=r"functions.work: .* created over the API"):
        site.start(EVERY_KIND.replace("[queues.spare]", "[queues.spare]\ndelay_seconds = 9"))
    sqs = site.start(None).sqs
    assert len(sqs.list_queues()["QueueUrls"]) == 1
    spare = sqs.get_queue_attributes(QueueUrl="spare", AttributeNames=["All"])["Attributes"]
    assert spare["DelaySeconds"] == "0"


def test_no_change_of_flags_strips_a_resource(site):
    edit_each(site.start(EVERY_KIND))
    edited = site.state()
    assert site.start(None).state() == edited

    site.start(BASE, account_id="111111111111")
    assert site.start(None).state() == edited

    site.start(EVERY_KIND, region="eu-west-3", like_aws=True)
    assert site.state() == AS_DECLARED | {"function": [7], "mapping": [7]}


def test_routes_stay_with_their_queue_when_the_new_region_has_one_of_the_same_name(site):
    site.start("").server.client("sqs", region_name="eu-west-3").create_queue(QueueName="spare")
    site.start(EVERY_KIND)
    site.start(EVERY_KIND, region="eu-west-3")
    [mapping] = site.mappings()
    [subscription] = site.sns.list_subscriptions_by_topic(TopicArn=TOPIC)["Subscriptions"]
    [target] = site.events.list_targets_by_rule(Rule="placed")["Targets"]
    assert {mapping["EventSourceArn"], subscription["Endpoint"], target["Arn"]} == {SQS + "spare"}


def test_a_queue_that_says_it_is_not_fifo_starts_twice(site):
    text = "[queues.jobs]\nfifo_queue = false"
    site.start(text)
    assert len(site.start(text).sqs.list_queues()["QueueUrls"]) == 1


def test_each_change_is_logged_once_in_a_line_without_secrets(site, caplog):
    def logged_by_a_start(text):
        caplog.clear()
        with caplog.at_level(logging.INFO, "keepq.services.reconciler"):
            site.start(text)
        lines = [each.getMessage() for each in caplog.records if "reconciler" in each.name]
        return [line.removeprefix("keepq.toml: ") for line in lines]

    def with_secrets(secret):
        return f"""{EVERY_KIND}
        [functions.hook]
        url = "http://127.0.0.1:1/?token={secret}"
        [functions.tool]
        command = "run --password {secret}"
        environment = {{ KEY = "{secret}", {secret.upper()} = "x" }}
        """

    assert "create subscription of spare to news" in logged_by_a_start(with_secrets("old"))
    assert logged_by_a_start(with_secrets("old")) == []
    edit_each(site)
    assert logged_by_a_start(with_secrets("new")) == [
        "update queue jobs: visibility_timeout 7 -> 60",
        "update function hook: url changed",
        "update function tool: command changed, environment.KEY changed,"
        " environment.OLD removed, environment.NEW set",
        "update topic news: display_name api -> file",
        'update rule default/placed: pattern {"source": ["api"]} -> {"source":["file"]}',
        "the mapping from spare to base keeps a change made over the API, and is enabled",
    ]
    dropped = logged_by_a_start(BASE)
    assert "delete mapping from spare to base" in dropped
    assert "keep queue jobs: it is no longer declared, but stays with its messages" in dropped
    assert logged_by_a_start(BASE) == []
    assert "adopt queue jobs" in logged_by_a_start(EVERY_KIND)
