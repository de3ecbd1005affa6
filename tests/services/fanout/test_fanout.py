import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from keepq.services.fanout import service as fanout
from tests.support.accounts import ADMIN_KEY
from tests.support.commands import Commands
from tests.support.routing import Site


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def site(start_server):
    return Site(start_server())


@pytest.fixture
def keyed(start_server):
    return Site(start_server(admin_key=ADMIN_KEY))


@pytest.fixture
def nodes(start_server, store_kind, tmp_path):
    """Two nodes of a cluster, or one server twice."""
    first = Site(start_server(tmp_path / "data"))
    return first, Site(start_server(tmp_path / "data")) if store_kind == "postgres" else first


def test_each_copy_follows_its_own_queues_settings(start_server):
    site = Site(start_server(frozen=True))
    site.queue("plain", SqsManagedSseEnabled="false")
    site.queue("late", DelaySeconds="5", KmsMasterKeyId="alias/own")
    site.sns.publish(TopicArn=site.topic("news", "plain", "late"), Message="hello")
    assert (site.bodies("plain"), site.bodies("late")) == (["hello"], [])
    site.server.advance(5)
    assert site.bodies("late") == ["hello"]


@pytest.mark.sqlite_only
def test_envelopes_that_share_a_check_keep_their_own_urls_and_their_queues_limits(site):
    topic, queues = site.topic("news"), [site.queue(name) for name in "abc"]
    queues.insert(2, site.queue("small", MaximumMessageSize="1024"))
    arns = {queue: site.subscribe(topic, queue, RawMessageDelivery="false") for queue in queues}
    for _ in range(2):  # The second finds the queues remembered.
        site.sns.publish(TopicArn=topic, Message="x" * 1000)
    assert site.bodies("small") == []
    for queue in "abc":
        urls = [json.loads(body)["UnsubscribeURL"] for body in site.bodies(queue)]
        assert [url.partition("SubscriptionArn=")[2] for url in urls] == [arns[queue]] * 2


def test_a_copy_wakes_a_long_poll(nodes):
    publisher, consumer = nodes
    topic = publisher.topic("news", publisher.queue("mail"))
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(consumer.bodies, "mail", WaitTimeSeconds=20)
        publisher.sns.publish(TopicArn=topic, Message="hello")
        assert poll.result(timeout=10) == ["hello"]


def test_a_route_made_on_one_node_binds_the_next_publish_on_another(nodes):
    first, second = nodes
    topic = first.topic("news")
    for number in range(5):
        first.subscribe(topic, first.queue(f"q{number}"))
        second.sns.publish(TopicArn=topic, Message=str(number))
        assert first.bodies(f"q{number}") == [str(number)]


def test_racing_publishers_leave_one_order_without_duplicates(nodes):
    site = nodes[0]
    queues = site.queue("a.fifo"), site.queue("b.fifo")
    topic = site.topic("news.fifo", *queues, RawMessageDelivery="false")

    def publish(number):
        key = str(number // 2)
        reply = nodes[number % 2].sns.publish(
            TopicArn=topic, Message=key, MessageGroupId="g", MessageDeduplicationId=key
        )
        return reply["SequenceNumber"], reply["MessageId"]

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(publish, range(60)))
    assert replies[::2] == replies[1::2]
    for queue in queues:
        envelopes = map(json.loads, site.bodies(queue))
        assert [(e["SequenceNumber"], e["MessageId"]) for e in envelopes] == sorted(replies[::2])


def test_undeliverable_copies_go_to_the_dead_letter_queue(site):
    site.queue("small", MaximumMessageSize="1024")
    topic = site.topic("news", "gone", "small", site.queue("fine"), dead_letter=site.queue("dead"))
    site.sns.publish(TopicArn=topic, Message="x" * 2000)
    assert [len(site.drain(queue)) for queue in ("fine", "small", "dead")] == [1, 0, 2]


def test_a_fifo_dead_letter_queue_keeps_the_letter_of_each_route(site):
    topic = site.topic("news.fifo", "a.fifo", "b.fifo", dead_letter=site.queue("dead.fifo"))
    for _ in range(2):
        site.sns.publish(
            TopicArn=topic, Message="hello", MessageGroupId="g", MessageDeduplicationId="d"
        )
    assert site.bodies("dead.fifo") == ["hello", "hello"]


def test_a_disabled_key_sends_the_copy_to_the_dead_letter_queue(site, tmp_path):
    site.queue("secret", KmsMasterKeyId="alias/own")
    site.rule("all", "secret", dead_letter=site.queue("dead"))
    site.put()
    Commands(site.server.url, tmp_path).run("encryption-key", "disable", "alias/own")
    site.put()
    [letter] = site.drain("dead")
    assert letter["MessageAttributes"]["ERROR_CODE"]["StringValue"] == "KMS_DISABLED"


@pytest.mark.sqlite_only
def test_with_keys_a_queue_must_admit_this_very_topic(keyed):
    keyed.queue("mail"), keyed.queue("dead")
    news, other = (keyed.topic(name, "mail", dead_letter="dead") for name in ("news", "other"))
    keyed.sns.publish(TopicArn=news, Message="admitted nowhere")
    keyed.set_policy("mail", news)
    keyed.set_policy("dead", other)
    keyed.sns.publish(TopicArn=news, Message="admitted")
    keyed.sns.publish(TopicArn=other, Message="refused")
    assert (keyed.bodies("mail"), keyed.bodies("dead")) == (["admitted"], ["refused"])


@pytest.mark.sqlite_only
def test_with_keys_a_queue_must_admit_the_rule(keyed):
    keyed.set_policy(keyed.queue("mail"), keyed.rule("admitted", "mail"))
    keyed.rule("refused", "mail")
    keyed.put()
    assert len(keyed.drain("mail")) == 1


@pytest.mark.sqlite_only
def test_a_declared_route_is_granted_unless_the_queue_denies_it(start_server, tmp_path):
    config = tmp_path / "keepq.toml"
    config.write_text('[queues.mail]\n[topics.news]\nsubscriptions = ["mail"]\n')
    site = Site(start_server(config=config, admin_key=ADMIN_KEY))
    topic = site.sns.list_topics()["Topics"][0]["TopicArn"]
    site.sns.publish(TopicArn=topic, Message="granted")
    site.set_policy("mail", topic, "Deny")
    site.sns.publish(TopicArn=topic, Message="denied")
    assert len(site.drain("mail")) == 1


@pytest.mark.parametrize(("limit", "value"), [("COPIES_MAX", 2), ("COPIES_BYTES_MAX", 12)])
def test_a_publish_past_the_bounds_stores_nothing(site, monkeypatch, limit, value):
    monkeypatch.setattr(fanout, limit, value)
    topic = site.topic("news", *map(site.queue, "abc"))
    with pytest.raises(ClientError, match="Nothing was published"):
        site.sns.publish(TopicArn=topic, Message="hello")
    assert site.drain("a") == []


def test_large_publishes_go_one_at_a_time_and_all_arrive(site, monkeypatch):
    monkeypatch.setattr(fanout, "_LARGE_COPIES", 2)
    topic = site.topic("news", *map(site.queue, "abcde"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: site.sns.publish(TopicArn=topic, Message=text), "1234"))
    assert [sorted(site.bodies(queue)) for queue in "abcde"] == [list("1234")] * 5
