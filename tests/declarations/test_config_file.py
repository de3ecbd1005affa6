"""keepq.toml: the queues that it declares, and what is said of its mistakes."""

import json

import pytest

from keepq.base.errors import StartupError
from keepq.declarations.toml import load_config

EXAMPLE = """\
[queues.orders]
visibility_timeout = 60
dead_letter = { queue = "orders-dead", max_receives = 3 }
tags = { team = "café" }
policy = '''
{"Statement": [{"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage"}]}
'''

[queues.orders-dead]
redrive_allow_policy = { redrivePermission = "allowAll" }

[queues."payments.fifo"]
content_based_deduplication = true

[[queues."payments.fifo".policy.Statement]]
Effect = "Deny"
Principal = "*"
Action = "sqs:PurgeQueue"
"""


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "keepq.toml"
    path.write_text(EXAMPLE, encoding="utf-8")
    return path


def attributes(sqs, name):
    url = sqs.get_queue_url(QueueName=name)["QueueUrl"]
    return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]


def test_declared_queues_exist_at_start(start_server, config):
    sqs = start_server(config=config).client("sqs")
    orders, payments = attributes(sqs, "orders"), attributes(sqs, "payments.fifo")
    assert orders["VisibilityTimeout"] == "60"
    assert json.loads(orders["RedrivePolicy"]) == {
        "deadLetterTargetArn": attributes(sqs, "orders-dead")["QueueArn"],
        "maxReceiveCount": 3,
    }
    assert json.loads(orders["Policy"])["Statement"][0]["Effect"] == "Allow"
    assert json.loads(payments["Policy"])["Statement"][0]["Effect"] == "Deny"
    assert (payments["FifoQueue"], payments["ContentBasedDeduplication"]) == ("true", "true")
    url = sqs.get_queue_url(QueueName="orders")["QueueUrl"]
    assert sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"team": "café"}


def test_a_declared_queue_is_the_same_queue_from_every_region(start_server, config):
    server = start_server(config=config)
    paris, tokyo = (server.client("sqs", region_name=r) for r in ("eu-west-3", "ap-northeast-1"))
    url = paris.get_queue_url(QueueName="orders")["QueueUrl"]
    paris.send_message(QueueUrl=url, MessageBody="bonjour")
    assert tokyo.receive_message(QueueUrl=url)["Messages"][0]["Body"] == "bonjour"


def test_the_file_governs_only_what_it_says_or_once_said(start_server, config, tmp_path):
    first = start_server(config=config, data=tmp_path / "data")
    sqs = first.client("sqs")
    url = sqs.get_queue_url(QueueName="orders")["QueueUrl"]
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"DelaySeconds": "7"})
    sqs.tag_queue(QueueUrl=url, Tags={"added": "by hand"})
    first.stop()

    config.write_text("[queues.orders]\nmessage_retention_period = 600\n")
    sqs = start_server(config=config, data=tmp_path / "data").client("sqs")
    orders = attributes(sqs, "orders")
    assert orders["MessageRetentionPeriod"] == "600"
    assert (orders["VisibilityTimeout"], orders["DelaySeconds"]) == ("30", "7")
    assert orders.keys().isdisjoint({"RedrivePolicy", "Policy"})
    assert sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"added": "by hand"}
    assert len(sqs.list_queues()["QueueUrls"]) == 3


def test_a_file_saved_on_windows_reads_the_same(config):
    clean = load_config({}, {}, config)
    config.write_text(EXAMPLE, encoding="utf-8-sig", newline="\r\n")
    assert load_config({}, {}, config) == clean


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_dots_in_strings_and_comments_are_not_keys(config, quote):
    dots = "a." * 100
    config.write_text(f"# it's {dots}\nqueues.a.tags = {{ b = {quote}{dots}{quote} }} # {dots}")
    assert load_config({}, {}, config).specs.of("queue")["queues.a"].tags == {"b": dots}


def test_a_file_in_another_encoding_is_refused(config):
    config.write_text(EXAMPLE, encoding="utf-16")
    with pytest.raises(StartupError, match="Save it as UTF-8"):
        load_config({}, {}, config)


MISTAKES = {
    "[queue.a]": "queue: unknown key. Did you mean queues?",
    "port = 1": "port: unknown key. Move it under [server].",
    "[server]\nprot = 1": "server.prot: unknown key. Did you mean port?",
    "[server]\nconfig = 'b.toml'": "server.config: one file cannot name another.",
    "[server]\naccount_id = 123456789012": "Use 12 digits as text",
    "[server]\ndata = 5": "server.data: 5 is not valid. Use a path.",
    "[server]\nno_auth = 'false'": 'server.no_auth: "false" is not valid. Use true or false.',
    "[server]\nno_auth = true\nno-auth = false": "no_auth is set twice",
    "[limits]\nmax_inflight = 1": "Did you mean max_in_flight?",
    "[limits]\nmax_message_bytes = 1": "Use a whole number from 1024 to 1048576.",
    "queues = ['a']": 'queues: ["a"] is not valid. Use a table.',
    "[queues.a": "not valid TOML: Expected ']'",
    "a = " + "[" * 5000: "nest more than 64 deep",
    "\n" + "a." * 20_000 + "a = 1": "line 2: keys, tables and lists nest more than 64 deep",
    "[" + "'a' . " * 20_000 + "a]": "the limit. Shorten this dotted key.",
    "queues.a.policy = " + "{a.a = " * 40 + "1" + "}" * 40: "queues: keys, tables and lists nest",
    "server.port = 0x" + "f" * 5000: "line 1: a key or number is over 1,000 characters",
    "b = [" + "1," * 400_000 + "]": "more than 400,000 keys and values",
    ("[" + "a." * 60 + "a]\n") * 2_500: "line 2460: the file has more than 150,000 tables",
    'c = "' + '\\"' * 100_000: "not valid TOML",
    "[server]\rport = 1": "Save the file with LF or CRLF.",
    "[server]\nport =\u00a01": "line 2, column 7. Replace the no-break space there.",
    "[queues.a.fifo]": 'Write [queues."a.fifo"]',
    "[queues.'a b']": 'queues."a b": the name is not valid. Use a name of up to 80',
    "[queues.a]\nVisibilityTimeout = 1": "Did you mean visibility_timeout?",
    "[queues.a]\nvisibility_timeout = 1.5": "queues.a.visibility_timeout: 1.5 is not valid.",
    "[queues.a]\ndelay_seconds = 901\nvisibility_timeout = 1": "queues.a.delay_seconds: ",
    "[queues.a]\ncontent_based_deduplication = true": "whose name ends in .fifo",
    "[queues.a]\nfifo_queue = true": "queues.a.fifo_queue: ",
    "[queues.a]\npolicy = '{'": "queues.a.policy: ",
    "[queues.a]\ntags = { n = 1 }": "queues.a.tags.n: 1 is not valid. Use text in quotes.",
    "[queues.a]\ntags = { '' = 'x' }": "queues.a.tags: ",
    "[queues.a]\ndead_letter = 'b'": 'Use { queue = "NAME", max_receives = 3 }.',
    "[queues.a]\ndead_letter = { queue = 'b' }": 'Use { queue = "NAME", max_receives = 3 }.',
    "[queues.a]\ndead_letter = { queue = 'b', max_receive = 1 }": "Did you mean max_receives?",
    "[queues.a]\ndead_letter = { queue = 'b', max_receives = 0 }": "from 1 to 1000",
    "[queues.a]\ndead_letter = { queue = 'a', max_receives = 1 }": "its own dead letters",
    "[queues.dead]\n[queues.a]\ndead_letter = { queue = 'ded', max_receives = 1 }": (
        "Add [queues.ded], or did you mean dead?"
    ),
    "[queues.b]\n[queues.'a.fifo']\ndead_letter = { queue = 'b', max_receives = 1 }": (
        'queues."a.fifo".dead_letter: only one of the two queues is FIFO.'
    ),
    "[queues.b]\nredrive_allow_policy = { redrivePermission = 'denyAll' }\n"
    "[queues.a]\ndead_letter = { queue = 'b', max_receives = 1 }": (
        "Change queues.b.redrive_allow_policy."
    ),
}


@pytest.mark.parametrize(("text", "said"), MISTAKES.items(), ids=lambda text: text[:40])
def test_a_mistake_names_the_file_the_key_and_the_fix(config, text, said):
    config.write_text(text, encoding="utf-8")
    with pytest.raises(StartupError) as refusal:
        load_config({}, {}, config)
    assert str(refusal.value).startswith(f"{config}: ")
    assert said in str(refusal.value)
