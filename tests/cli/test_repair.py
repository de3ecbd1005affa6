import json
import os
import pty
import signal

from tests.support.accounts import Key, allow, arn, deny
from tests.support.commands import Commands, lines_of, only_on
from tests.support.sqs import create, depth
from tests.support.waiting import eventually

CONFIG = """
[queues.jobs]
dead_letter = { queue = "dead", max_receives = 1 }
[queues.dead]
[functions.work]
handler = "app.handler"
code = "."
runtime = "python"
[[mappings]]
queue = "jobs"
function = "work"
batch_size = 1
retry_backoff = { initial = 1 }
"""
HANDLER = """
def handler(event, context):
    body = event["Records"][0]["body"]
    print("got \\x1b[2J" + body)
    raise ValueError("no price \\x1b[2J")
"""


def test_the_cause_of_a_dead_letter_is_shown_and_output_is_followed(
    start_server, server_options, commands_for, tmp_path
):
    (tmp_path / "keepq.toml").write_text(CONFIG)
    (tmp_path / "app.py").write_text(HANDLER)
    server = start_server(config=tmp_path / "keepq.toml", **server_options)
    keepq, sqs = commands_for(server), server.client("sqs")

    with keepq.start("logs", "work", "--follow") as follower:
        try:
            (sent,) = keepq.rows("send", "jobs", stdin="one\n\x9b2J\u202e".encode())
            assert rb"got \x1b[2Jone" in follower.stdout.readline()
        finally:
            follower.send_signal(signal.SIGINT)
        assert b"Traceback" not in follower.stderr.read()
    eventually(lambda: server.advance(1) or depth(sqs, "dead") == 1)

    (row,) = keepq.rows("peek", "dead", "--contains", "no price")
    assert (row["MessageId"], row["State"]) == (sent["MessageId"], "ready")
    assert (row["Body"], row["LastError"]["Type"]) == ("one\n\x9b2J\u202e", "ValueError")
    table, _ = keepq.run("peek", "dead")
    assert r"one\n\x9b2J\u202e" in table and r"ValueError: no price \x1b[2J" in table
    whole, _ = keepq.run("peek", "dead", "--id", row["MessageId"])
    assert "app.py" in whole and not set(whole) & set("\x1b\x9b\u202e")
    command = table.partition("Output: keepq ")[2].split()[:4]
    invocation = [line["Text"].partition(" ")[0] for line in keepq.rows(*command)]
    assert invocation[:2] + invocation[-2:] == ["START", "got", "END", "REPORT"]
    assert invocation.count("START") == 1
    assert '    File "' in keepq.run(*command)[0]
    assert "  work  " in keepq.run("logs", "--since", "1H 30m", "--contains", "GOT")[0]
    assert keepq.rows("logs", "--since", "2999-01-01") == []
    if server_options:
        blind = Key(server, allow(), deny("sqs:ReceiveMessage"))
        assert "receivemessage" in Commands(server.url, tmp_path, blind.pair).complaint(
            "logs", "work"
        )


def test_only_the_chosen_messages_are_redriven(keepq, sqs):
    create(sqs, "dead")
    create(sqs, "jobs", "dead")
    entries = [{"Id": body, "MessageBody": body} for body in ("red1", "red2", "a", "b", "c")]
    sent = sqs.send_message_batch(QueueUrl="jobs", Entries=entries)["Successful"]
    ids = {each["Id"]: each["MessageId"] for each in sent}
    for _ in range(2):
        sqs.receive_message(QueueUrl="jobs", MaxNumberOfMessages=10, VisibilityTimeout=0)

    assert keepq.rows("redrive", "dead", "--contains", "red")[0]["Moved"] == 2
    assert keepq.complaint("redrive", "dead", "--id", ids["a"], "nobody", "--id", ids["b"]) == (
        "keepq: No message matches --id nobody. Redrove 2 messages."
    )
    assert [row["Body"] for row in keepq.rows("peek", "jobs")] == ["red1", "red2", "a", "b"]
    assert [(row["Name"], row["Ready"]) for row in keepq.rows("queues")] == [
        ("dead", 1),
        ("jobs", 4),
    ]


@only_on("sqlite")
def test_a_redrive_that_leaves_messages_or_has_an_empty_filter_fails(keepq, sqs):
    create(sqs, "jobs")
    sqs.send_message(QueueUrl="jobs", MessageBody="never dead")
    assert "a destination must be named" in keepq.complaint("redrive", "jobs")
    assert "--contains is empty" in keepq.complaint("redrive", "jobs", "--contains", "")


@only_on("sqlite")
def test_ctrl_c_stops_a_redrive_on_the_server_too(keepq, sqs):
    create(sqs, "dead")
    create(sqs, "jobs")
    keepq.run("import", "dead", stdin=lines_of(["x"] * 10_000))
    screen, terminal = pty.openpty()
    with keepq.start("redrive", "dead", "--to", "jobs", stderr=terminal) as process:
        os.close(terminal)
        assert b"of 10,000, moved" in os.read(screen, 1024)
        process.send_signal(signal.SIGINT)
        said = b""
        while b"for the rest" not in said:
            said += os.read(screen, 1024)
    os.close(screen)
    assert process.returncode == 130

    left = [row["Ready"] for row in keepq.rows("queues")]
    assert left == [depth(sqs, "dead"), depth(sqs, "jobs")]
    assert sum(left) == 10_000 and left[0] > 0
    assert f"Redrove {left[1]:,}. Run it again".encode() in said
    [report] = keepq.rows("redrive", "dead", "--to", "jobs")
    assert report["Moved"] == report["Scanned"] == report["Total"] == left[0]


@only_on("sqlite-with-keys")
def test_queues_are_found_in_any_region_unless_the_name_is_ambiguous(keepq, server, tmp_path):
    west = server.client("sqs", region_name="eu-west-1")
    url = create(west, "jobs")
    options = ("--attribute", "n:Number=7", "--attribute", "raw:Binary=AP8=", "--delay", "60")
    keepq.run("send", url, "hello", *options)
    create(server.client("sqs"), "jobs")

    in_west = "arn:aws:sqs:eu-west-1:000000000000:jobs"
    assert f"by its ARN: {in_west} or {arn('jobs')}" in keepq.complaint("peek", "jobs")
    (row,) = keepq.rows("peek", in_west)
    assert row["State"] == "delayed"
    assert row["MessageAttributes"] == {
        "n": {"DataType": "Number", "StringValue": "7"},
        "raw": {"DataType": "Binary", "BinaryValue": "AP8="},
    }
    limited = Commands(server.url, tmp_path, Key(server, allow(Resource=in_west)).pair)
    assert json.loads(limited.run("export", "jobs")[0])["Body"] == "hello"
    assert [row["QueueArn"] for row in limited.rows("queues")] == [in_west]
    stranger = Commands(server.url, tmp_path, Key(server, account="111111111111").pair)
    assert "There is no queue jobs" in stranger.complaint("peek", "jobs")


def test_a_group_is_unblocked_by_releasing_moving_or_deleting_its_head(keepq, server):
    sqs = server.client("sqs")
    for name in ("pay.fifo", "aside.fifo"):
        fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
        sqs.create_queue(QueueName=name, Attributes=fifo)
    for body in "abc":
        sqs.send_message(QueueUrl="pay.fifo", MessageBody=body, MessageGroupId="g")

    def hold(body, name="pay.fifo"):
        [message] = sqs.receive_message(QueueUrl=name, VisibilityTimeout=3600)["Messages"]
        assert message["Body"] == body
        return "pay.fifo", "--id", message["MessageId"]

    hold("a")
    assert keepq.rows("release", "pay.fifo", "--group", "g")[0]["Released"] == 1
    keepq.run("redrive", *hold("a"), "--to", "aside.fifo", "--even-in-flight")
    hold("a", "aside.fifo")
    chosen = hold("b")
    assert "add --even-in-flight" in keepq.complaint("delete", *chosen)
    assert "choose the messages" in keepq.complaint("delete", "pay.fifo")
    assert keepq.rows("delete", *chosen, "--even-in-flight")[0]["Deleted"] == 1
    hold("c")
