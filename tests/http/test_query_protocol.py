import json
from base64 import b64encode
from hashlib import md5

import pytest

from tests.support.http import ACCOUNT, call_json, call_query, request

JOBS = f"/{ACCOUNT}/jobs"


@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize("at_root", [True, False])
def test_message_goes_round(server, queue, method, at_root):
    def call(action, **form):
        if at_root:
            return call_query(server, action, {"QueueUrl": queue, **form}, method=method)
        return call_query(server, action, form, path=JOBS, method=method)

    body = "a+b <&> 100%\r\né😀"
    sent = call("SendMessage", MessageBody=body)
    assert sent.headers["Content-Type"] == "text/xml"
    assert sent.text("RequestId") == sent.headers["x-amzn-RequestId"]
    assert sent.text("MD5OfMessageBody") == md5(body.encode()).hexdigest()
    received = call("ReceiveMessage", VisibilityTimeout=0)
    assert received.text("Message/Body") == body
    assert call("DeleteMessage", ReceiptHandle=received.text("ReceiptHandle")).status == 200
    assert b"<ReceiveMessageResult/>" in call("ReceiveMessage").body


def test_batches_carry_attributes_and_report_each_entry(server, queue):
    def batch(action, *entries):
        form = {
            f"{action}RequestEntry.{number}.{name}": value
            for number, entry in enumerate(entries, 1)
            for name, value in entry.items()
        }
        return call_query(server, action, form, path=JOBS)

    blob = b64encode(b"\x00\xff").decode()
    attribute = {"Name": "raw", "Value.DataType": "Binary", "Value.BinaryValue": blob}
    good = {"Id": "good", "MessageBody": "x"}
    good |= {f"MessageAttribute.1.{name}": value for name, value in attribute.items()}
    sent = batch("SendMessageBatch", good, {"Id": "bad", "MessageBody": b"\xff"})
    assert sent.text("SendMessageBatchResultEntry/Id") == "good"
    assert sent.text("BatchResultErrorEntry/Code") == "InvalidMessageContents"
    assert sent.text("BatchResultErrorEntry/SenderFault") == "true"

    names = {"MessageAttributeName.1": "All", "AttributeName.1": "ApproximateReceiveCount"}
    received = call_query(server, "ReceiveMessage", names, path=JOBS)
    assert received.text("MessageAttribute/Value/BinaryValue") == blob
    assert received.text("MD5OfMessageAttributes") == sent.text("MD5OfMessageAttributes")
    assert received.text("Message/Attribute/Value") == "1"

    held = {"Id": "a", "ReceiptHandle": received.text("ReceiptHandle")}
    changed = batch("ChangeMessageVisibilityBatch", held | {"VisibilityTimeout": 5})
    assert changed.text("ChangeMessageVisibilityBatchResultEntry/Id") == "a"
    deleted = batch("DeleteMessageBatch", held, {"Id": "b", "ReceiptHandle": "forged"})
    assert deleted.text("DeleteMessageBatchResultEntry/Id") == "a"
    assert deleted.text("BatchResultErrorEntry/Code") == "ReceiptHandleIsInvalid"


def test_queue_is_managed_from_creation_to_deletion(server):
    def call(action, form=None):
        reply = call_query(server, action, form, path=JOBS)
        assert reply.status == 200, reply.body
        return reply

    def attribute(name):
        return call("GetQueueAttributes", {"AttributeName.1": name}).texts("Attribute/Value")

    creation = {"QueueName": "jobs", "Tag.1.Key": "a", "Tag.1.Value": "1"}
    url = call_query(server, "CreateQueue", creation).text("QueueUrl")
    assert call_query(server, "GetQueueUrl", {"QueueName": "jobs"}).text("QueueUrl") == url
    call("SetQueueAttributes", {"Attribute.Name": "DelaySeconds", "Attribute.Value": "7"})
    assert attribute("DelaySeconds") == ["7"]
    call("TagQueue", {"Tag.1.Key": "b", "Tag.1.Value": "2"})
    assert call("ListQueueTags").texts("Tag/Value") == ["1", "2"]
    call("UntagQueue", {"TagKey.1": "a"})
    assert call("ListQueueTags").texts("Tag/Key") == ["b"]
    call("AddPermission", {"Label": "l", "AWSAccountId.1": "1" * 12, "ActionName.1": "SendMessage"})
    assert "SQS:SendMessage" in attribute("Policy")[0]
    call("RemovePermission", {"Label": "l"})
    assert attribute("Policy") == []
    call("PurgeQueue")
    call("DeleteQueue")
    assert call_query(server, "ListQueues").texts("QueueUrl") == []


def test_dead_letter_actions(server, queue):
    arn = f"arn:aws:sqs:us-east-1:{ACCOUNT}:jobs"
    policy = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 1})
    creation = {"QueueName": "source", "Attributes": {"RedrivePolicy": policy}}
    source = call_json(server, "CreateQueue", creation).json["QueueUrl"]
    assert call_query(server, "ListDeadLetterSourceQueues", path=JOBS).text("QueueUrl") == source
    assert call_query(server, "StartMessageMoveTask", {"SourceArn": arn}).text("TaskHandle")
    listed = call_query(server, "ListMessageMoveTasks", {"SourceArn": arn})
    assert listed.text("ListMessageMoveTasksResultEntry/SourceArn") == arn
    cancelled = call_query(server, "CancelMessageMoveTask", {"TaskHandle": "forged"})
    assert cancelled.error == (400, "InvalidParameterValue")


def test_parameter_wins_over_path_and_missing_queue_has_the_query_wording(server, queue):
    reply = call_query(server, "PurgeQueue", {"QueueUrl": queue + "-2"}, path=JOBS)
    assert reply.error == (400, "AWS.SimpleQueueService.NonExistentQueue")
    assert reply.text("Message") == "The specified queue does not exist for this wsdl version."


def test_accept_header_turns_replies_and_errors_into_json(server, queue):
    accept = {"Accept": "application/json"}
    listed = call_query(server, "ListQueues", headers=accept).json
    assert listed["ListQueuesResponse"]["ListQueuesResult"] == {"QueueUrl": [queue]}
    assert call_query(server, "Nope", headers=accept).json["Error"]["Code"] == "InvalidAction"


@pytest.mark.parametrize("action", ["CreateQueue", "ListQueues", "Nope<\x00"])
def test_action_that_a_queue_url_does_not_serve(server, queue, action):
    assert call_query(server, action, path=JOBS).error == (400, "InvalidAction")


def test_queue_url_without_an_action_is_not_found(server, queue):
    reply = request(server, "GET", JOBS)
    assert (reply.status, reply.body) == (404, b"<UnknownOperationException/>")


def test_head_request_takes_no_message(server, queue):
    call_query(server, "SendMessage", {"MessageBody": "x"}, path=JOBS)
    assert call_query(server, "ReceiveMessage", path=JOBS, method="HEAD").status == 405
    assert call_query(server, "ReceiveMessage", path=JOBS).text("Body") == "x"


def test_sts_names_the_account(start_server):
    identity = start_server(account_id="123456789012").client("sts").get_caller_identity()
    assert identity["Account"] == "123456789012"
    assert identity["Arn"] == "arn:aws:iam::123456789012:root"
