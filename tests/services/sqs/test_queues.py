from urllib.request import urlopen

import pytest

from keepq.base.limits import LIKE_AWS
from keepq.services.sqs.errors import InvalidAttributeName
from keepq.services.sqs.queue_attributes import new_settings
from tests.support.sqs import ACCOUNT, NO_SUCH_QUEUE, Queue, bodies, refused, with_server


def names(reply):
    return [url.rsplit("/", 1)[1] for url in reply.get("QueueUrls", [])]


def test_a_new_queue_has_a_url_and_an_arn(server, sqs, queue):
    assert queue.url == f"{server.url}/{ACCOUNT}/orders"
    assert queue.arn == f"arn:aws:sqs:us-east-1:{ACCOUNT}:orders"
    assert sqs.get_queue_url(QueueName="orders")["QueueUrl"] == queue.url


@pytest.mark.sqlite_only
def test_a_queue_is_found_by_bare_name_and_by_path_whatever_the_host(sqs, queue):
    Queue(sqs, "orders").send("by name")
    Queue(sqs, f"http://localhost:1/{ACCOUNT}/orders").send("by path")
    assert bodies(queue.receive()) == ["by name", "by path"]


@pytest.mark.sqlite_only
def test_creating_again_compares_only_the_attributes_given(sqs):
    first = Queue.create(sqs, "orders", VisibilityTimeout=60, DelaySeconds=5)
    assert Queue.create(sqs, "orders").url == first.url
    assert Queue.create(sqs, "orders", DelaySeconds=5).url == first.url
    with refused("QueueAlreadyExists", "a different value for attribute VisibilityTimeout"):
        Queue.create(sqs, "orders", VisibilityTimeout=30)
    first.set(VisibilityTimeout=30)
    assert Queue.create(sqs, "orders", VisibilityTimeout=30).url == first.url


@pytest.mark.sqlite_only
def test_creating_a_fifo_queue_again_needs_no_attributes(sqs, fifo):
    assert sqs.create_queue(QueueName="orders.fifo")["QueueUrl"] == fifo.url


@pytest.mark.sqlite_only
def test_bad_names_are_refused(sqs):
    for name in ("has space", "x" * 81, "café", "plain.fifo"):
        with refused("InvalidParameterValue", "Can only include alphanumeric characters"):
            sqs.create_queue(QueueName=name)
    with refused("InvalidParameterValue", "must end with .fifo suffix"):
        Queue.create(sqs, "plain", FifoQueue="true")
    assert "QueueUrls" not in sqs.list_queues()


@pytest.mark.sqlite_only
def test_listing_sorts_and_matches_the_prefix_by_case(sqs):
    for name in ("b", "ab", "Aa", "aa"):
        Queue.create(sqs, name)
    assert names(sqs.list_queues()) == ["Aa", "aa", "ab", "b"]
    assert names(sqs.list_queues(QueueNamePrefix="a")) == ["aa", "ab"]


@pytest.mark.sqlite_only
def test_a_page_token_survives_the_deletion_of_its_last_queue(sqs):
    queues = [Queue.create(sqs, name) for name in "abcd"]
    first = sqs.list_queues(MaxResults=2)
    queues[1].drop()
    second = sqs.list_queues(MaxResults=2, NextToken=first["NextToken"])
    assert (names(first), names(second)) == (["a", "b"], ["c", "d"])
    assert "NextToken" not in second


@pytest.mark.sqlite_only
def test_a_page_size_out_of_range_is_refused(sqs):
    for size in (0, 1001):
        with refused("InvalidParameterValue", "MaxResults"):
            sqs.list_queues(MaxResults=size)


def test_a_deleted_queue_is_gone_for_every_call(sqs, queue):
    queue.send("x")
    [message] = queue.receive()
    queue.drop()
    for call in (
        queue.drop,
        queue.purge,
        queue.receive,
        queue.attributes,
        lambda: queue.send("x"),
        lambda: queue.fill("x"),
        lambda: queue.delete(message),
        lambda: queue.hide(message, 1),
        lambda: queue.set(DelaySeconds=1),
        lambda: sqs.get_queue_url(QueueName="orders"),
        lambda: sqs.list_queue_tags(QueueUrl=queue.url),
        lambda: sqs.list_dead_letter_source_queues(QueueUrl=queue.url),
    ):
        with refused(NO_SUCH_QUEUE, "The specified queue does not exist"):
            call()


def test_purge_removes_messages_in_every_state_and_keeps_the_settings(server, queue):
    queue.set(VisibilityTimeout=45)
    queue.fill("in flight", "ready")
    queue.send("delayed", DelaySeconds=10)
    [held] = queue.receive(1)
    assert queue.counts() == (1, 1, 1)
    queue.purge()
    assert queue.counts() == (0, 0, 0)
    queue.send("after")
    queue.delete(held)
    server.advance(60)
    assert bodies(queue.receive()) == ["after"]
    assert queue.attributes()["VisibilityTimeout"] == "45"


def test_each_region_has_its_own_queues(server, connect, queue):
    ireland = connect(server, "eu-west-1")
    assert names(ireland.list_queues()) == []
    with refused(NO_SUCH_QUEUE):
        ireland.get_queue_url(QueueName="orders")
    twin = Queue.create(ireland, "orders")
    twin.send("hello")
    assert twin.arn == f"arn:aws:sqs:eu-west-1:{ACCOUNT}:orders"
    assert (queue.counts(), twin.counts()) == ((0, 0, 0), (1, 0, 0))


def test_a_declared_queue_is_found_from_every_region(start_server, connect, tmp_path):
    config = tmp_path / "keepq.toml"
    config.write_text("[queues.orders]\nvisibility_timeout = 60\n")
    server = start_server(config=config)
    ireland = connect(server, "eu-west-1")
    Queue(ireland, ireland.get_queue_url(QueueName="orders")["QueueUrl"]).send("hello")
    assert names(ireland.list_queues()) == ["orders"]
    assert bodies(Queue(connect(server), "orders").receive()) == ["hello"]


@pytest.mark.sqlite_only
@with_server(account_id="123456789012", public_url="https://sqs.{region}.localhost")
def test_urls_follow_the_account_and_the_public_url(sqs, queue):
    assert queue.url == "https://sqs.us-east-1.localhost/123456789012/orders"
    found = sqs.get_queue_url(QueueName="orders", QueueOwnerAWSAccountId="123456789012")
    assert found["QueueUrl"] == queue.url
    with refused("InvalidAddress", "is not valid for this endpoint.", 404):
        Queue(sqs, queue.url.replace("123456789012", "999999999999")).send("x")


@pytest.mark.sqlite_only
def test_tags_merge_and_are_removed_by_key(sqs):
    url = sqs.create_queue(QueueName="orders", tags={"team": "a", "old": "x"})["QueueUrl"]
    sqs.create_queue(QueueName="orders", tags={"ignored": "on a repeat"})
    sqs.tag_queue(QueueUrl=url, Tags={"team": "b", "Team": "", "größe": "1 + 1"})
    sqs.untag_queue(QueueUrl=url, TagKeys=["old", "never set"])
    assert sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"team": "b", "Team": "", "größe": "1 + 1"}
    sqs.untag_queue(QueueUrl=url, TagKeys=["team", "Team", "größe"])
    assert "Tags" not in sqs.list_queue_tags(QueueUrl=url)


@pytest.mark.sqlite_only
def test_one_bad_tag_refuses_the_call(sqs, queue):
    tags = {"fine": "x", "aws:reserved": "x"}
    with refused("InvalidParameterValue"):
        sqs.tag_queue(QueueUrl=queue.url, Tags=tags)
    with refused("InvalidParameterValue"):
        sqs.create_queue(QueueName="other", tags=tags)
    assert "Tags" not in sqs.list_queue_tags(QueueUrl=queue.url)
    assert names(sqs.list_queues()) == ["orders"]


@pytest.mark.sqlite_only
def test_an_unknown_owner_has_no_such_queue(sqs, queue):
    with refused(NO_SUCH_QUEUE):
        sqs.get_queue_url(QueueName="orders", QueueOwnerAWSAccountId="111111111111")


def test_elasticmq_urls_and_health_checks_work(server):
    sqs = server.client("sqs")
    url = sqs.create_queue(QueueName="jobs", Attributes={"FifoQueue": "false"})["QueueUrl"]
    sqs.send_message(QueueUrl=f"{server.url}/queue/jobs", MessageBody="m")
    assert sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"] == "m"
    with urlopen(f"{server.url}/health") as reply:
        assert reply.read() == b'{"status":"up"}'


def test_like_aws_a_standard_queue_may_not_say_that_it_is_not_fifo():
    with pytest.raises(InvalidAttributeName, match="Unknown Attribute FifoQueue"):
        new_settings("jobs", {"FifoQueue": "false"}, LIKE_AWS)
