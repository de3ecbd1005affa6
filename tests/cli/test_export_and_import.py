import io
import json
import re

import pytest

from keepq.cli.message_files import BadLine, read_messages
from tests.support.commands import lines_of, only_on
from tests.support.sqs import create, depth
from tests.support.waiting import eventually

BODIES = ["same", "same", " a\u2028b\x85c\r\nd\t\ufeff\U0001f600 ", '{"Body": "\\"}', "same"]
ATTRIBUTES = {
    "text": {"DataType": "String.label", "StringValue": "\u2029é"},
    "number": {"DataType": "Number", "StringValue": "1.5"},
    "bytes": {"DataType": "Binary", "BinaryValue": bytes(range(256))},
}
TRACE = "Root=1-5759e988-bd862e3fe1be46a994272793"


def test_an_export_imported_into_its_own_fifo_queue_doubles_every_message(keepq, sqs):
    create(sqs, "jobs.fifo", ContentBasedDeduplication="true")
    for number, body in enumerate(BODIES):
        sqs.send_message(
            QueueUrl="jobs.fifo",
            MessageBody=body,
            MessageGroupId=f"g{number % 2}",
            MessageDeduplicationId=str(number),
            MessageAttributes=ATTRIBUTES,
            MessageSystemAttributes={
                "AWSTraceHeader": {"DataType": "String", "StringValue": TRACE}
            },
        )
    exported, summary = keepq.run("export", "jobs.fifo")
    assert summary == "Exported 5 messages.\n"
    assert [json.loads(line)["Body"] for line in exported.splitlines()] == BODIES
    as_saved = "\ufeff" + exported.replace("\n", "\r\n \r\n").rstrip()
    assert keepq.rows("import", "jobs.fifo", stdin=as_saved.encode()) == [{"Imported": 5}]

    received = sqs.receive_message(
        QueueUrl="jobs.fifo",
        MaxNumberOfMessages=10,
        MessageAttributeNames=["All"],
        MessageSystemAttributeNames=["All"],
    )["Messages"]
    received.sort(key=lambda each: each["Attributes"]["SequenceNumber"])
    assert [each["Body"] for each in received] == BODIES * 2
    for number, each in enumerate(received):
        facts = each["Attributes"]
        assert each["MessageAttributes"] == ATTRIBUTES
        assert (facts["MessageGroupId"], facts["AWSTraceHeader"]) == (f"g{number % 5 % 2}", TRACE)
        assert facts["ApproximateReceiveCount"] == "1"


def test_order_holds_across_batches_and_a_closed_pipe_is_quiet(keepq, sqs):
    create(sqs, "jobs")
    bodies = [*map(str, range(450)), "é" * 2**19, "\n" * 2**20, "last"]
    keepq.run("import", "jobs", stdin=lines_of(bodies))
    assert [row["Body"] for row in keepq.rows("export", "jobs")] == bodies

    with keepq.start("export", "jobs") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@only_on("sqlite")
def test_a_line_that_the_queue_would_refuse_is_named_before_anything_is_sent(keepq, sqs, tmp_path):
    create(sqs, "small", MaximumMessageSize="1024")
    (tmp_path / "saved.jsonl").write_bytes(lines_of(["x"] * 300) + b"\n" + lines_of(["x" * 1025]))
    complaint = keepq.complaint("import", "small", "saved.jsonl")
    assert re.fullmatch(r"keepq: saved.jsonl, line 302: .*1024 bytes. Nothing was sent.", complaint)
    assert depth(sqs, "small") == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"Body": "caf\xe9"}', "not UTF-8"),
        (b'{"Body": "cut', "truncated"),
        (b'{"Body": {"a": 1}}', "Expected `str`"),
        (b'{"Body": "a", "MessageAtributes": {}}', "MessageAtributes"),
        (b'{"Body": ""}', "Body is empty"),
        (b'{"Body": "a"}', "use --group"),
        pytest.param(b'{"State": ' + b"[" * 100_000, "Each line is a message", id="deep"),
        pytest.param(b"x" * (2**23 + 1), "over 8 MiB", id="long"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(line, cause):
    file = io.BytesIO(lines_of(["fine"], MessageGroupId="g") + b"\r\n" + line)
    with pytest.raises(BadLine, match=f"^line 3: .*{cause}"):
        list(read_messages(file, fifo=True, group=None))


@only_on("sqlite")
def test_an_import_that_is_cut_off_says_where_to_go_on(keepq, sqs, tmp_path):
    create(sqs, "jobs")
    (tmp_path / "saved.jsonl").write_bytes(lines_of(map(str, range(1, 20_001))))
    with keepq.start("import", "jobs", "saved.jsonl") as process:
        eventually(lambda: depth(sqs, "jobs") > 0)
        sqs.delete_queue(QueueUrl="jobs")
        (complaint,) = process.stderr.read().decode().splitlines()
    sent, line = re.search(r"Imported ([\d,]+) of 20,000.*--from-line (\d+)", complaint).groups()
    assert process.returncode == 1 and int(line) == int(sent.replace(",", "")) + 1

    create(sqs, "jobs")
    keepq.run("import", "jobs", "--from-line", "3", stdin=lines_of("abc"))
    assert [each["Body"] for each in sqs.receive_message(QueueUrl="jobs")["Messages"]] == ["c"]


@only_on("sqlite")
def test_rows_of_peek_and_appended_outputs_of_receive_message_are_imported(keepq, sqs):
    create(sqs, "jobs")
    create(sqs, "copy")
    message = {"Body": '}"{é', "MessageGroupId": "g", "TraceHeader": TRACE}
    message["MessageAttributes"] = {"text": ATTRIBUTES["text"]}
    keepq.run("import", "jobs", stdin=json.dumps(message).encode())
    reply = sqs.receive_message(
        QueueUrl="jobs", AttributeNames=["All"], MessageAttributeNames=["All"]
    )
    output = json.dumps({"Messages": reply["Messages"]}, indent=4, ensure_ascii=False)
    saved = f'{output}\n\n{{}}\n{{\n"Messages": []\n}}\n{output}\n'.replace("\n", "\r\n")
    peeked, _ = keepq.run("peek", "jobs", "--json")
    for content in (peeked.encode(), saved.encode("utf-16"), b""):
        keepq.run("import", "copy", stdin=content)
    assert [{key: row[key] for key in message} for row in keepq.rows("peek", "copy")] == [
        message
    ] * 3
