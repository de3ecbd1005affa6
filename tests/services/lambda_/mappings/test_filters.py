import json
from urllib.request import Request, urlopen

import pytest
from botocore.exceptions import ClientError

from keepq.base.address import Address
from keepq.base.errors import StartupError
from keepq.base.limits import Limits
from keepq.base.messages import Content, MessageAttribute
from keepq.services.lambda_.mappings.batches import record_of
from keepq.services.lambda_.mappings.rules import first_unknown_key
from keepq.services.sqs.received import ReceivedMessage
from keepq.store.records import Payload, Receipt
from tests.support.mappings import waiting

NO_BODY = 'filters = [{ kind = ["photo"] }]'


def unknown_key(pattern):
    return first_unknown_key([json.dumps(pattern)], Limits())


@pytest.mark.parametrize(
    ("pattern", "fix"),
    [
        ({"kind": ["a"]}, '{"body": {"kind": [...]}}'),
        ({"body": {"a": [1]}, "kind": [{"exists": True}]}, '{"body": {"kind": [...]}}'),
        ({"$or": [{"body": ["a"]}, {"kind": ["a"]}]}, '{"body": {"kind": [...]}}'),
        ({"Body": {"kind": ["a"]}}, '"body.kind"'),
        ({"messageId": {"kind": ["a"]}}, '"body"'),
        ({"messageAttributes": {"kind": ["a"]}}, '{"kind": {"stringValue": [...]}}'),
        ({"messageAttributes.kind.StringValue": ["a"]}, '{"kind": {"stringValue": [...]}}'),
        ({"attributes": {"kind": ["a"]}}, '{"messageAttributes": {"kind"'),
        ({"attributes": {"messageGroupId": ["a"]}}, '"MessageGroupId"'),
    ],
)
def test_a_key_that_no_record_has_gets_its_likely_fix(pattern, fix):
    assert fix in unknown_key(pattern).fix


def test_every_key_of_a_record_may_be_asked_for():
    attributes = {
        "a.b": MessageAttribute("String", "x"),
        "c": MessageAttribute("Binary", None, b"x"),
    }
    content, stored = Content("b", attributes, "s", "t"), (Receipt(1, "id", 1), Payload(0, b""))
    message = ReceivedMessage("id", "h", content, 1, 1, 1, "g", "d", "1", "arn", *stored, 0, 1)

    def pattern_of(record):
        return {
            key: pattern_of(value) if isinstance(value, dict) else [value]
            for key, value in record.items()
            if value != []
        }

    assert unknown_key(pattern_of(record_of(message, Address("0", "r", "q")))) is None
    assert unknown_key({"kind": [{"exists": False}], "body.any.thing": [1]}) is None


@pytest.mark.sqlite_only
def test_such_a_filter_is_refused_in_the_file_and_over_the_api(rig):
    with pytest.raises(StartupError, match=r'mappings\[1\].filters\[1\].*"kind".*"body"'):
        rig(NO_BODY)
    with pytest.raises(ClientError, match=r'InvalidParameterValue.*"kind".*"body"'):
        rig().update(FilterCriteria={"Filters": [{"Pattern": '{"kind": ["photo"]}'}]})


def test_one_that_is_already_stored_pauses_its_mapping(rig, endpoint, tmp_path, caplog):
    rig(NO_BODY, data=tmp_path / "data", like_aws=True).server.stop()
    jobs = rig(NO_BODY, data=tmp_path / "data")
    jobs.queue.send('{"kind": "photo"}')
    jobs.server.wait_until_idle()
    assert [each["ReceiveCount"] for each in jobs.peek()] == [0]
    [finding], [series] = waiting(jobs.server)
    assert '"body"' in finding["Fix"] and 'reason="filter"' in series
    assert "can never match" in caplog.text

    jobs.update(FilterCriteria={"Filters": [{"Pattern": '{"body": {"kind": ["photo"]}}'}]})
    assert endpoint.next().receive_counts == [1]
    assert waiting(jobs.server) == ([], [])


def test_a_message_that_matches_no_filter_is_kept_as_discarded(rig, endpoint, caplog):
    jobs = rig('filters = [{ body = ["wanted"] }]')
    jobs.queue.fill("unwanted", "wanted")
    assert endpoint.next().bodies == ["wanted"]
    search = Request(
        f"{jobs.server.url}/_keepq/api/queues/jobs/search",
        b'{"Discarded": true}',
        {"Content-Type": "application/json"},
    )
    with urlopen(search) as reply:
        [kept] = [each for line in reply for each in json.loads(line).get("Messages", [])]
    assert (kept["Body"], kept["Reason"]) == ("unwanted", "filtered")
    assert "no filter matched" in caplog.text


def test_the_message_behind_an_expired_fifo_head_is_handled(rig, endpoint):
    jobs = rig(name="jobs.fifo", queue="message_retention_period = 60\nvisibility_timeout = 600")
    jobs.queue.send("head", group="g")
    endpoint.next().fail()
    jobs.failures_noted()
    jobs.server.advance(58)
    jobs.queue.send("behind", group="g")
    assert endpoint.is_quiet()
    jobs.server.advance(2)
    assert endpoint.next().bodies == ["behind"]
