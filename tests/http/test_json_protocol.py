import pytest

from tests.support.http import ACCOUNT, call_json, call_query, signed


def test_error_has_both_of_its_codes(server):
    reply = call_json(server, "GetQueueUrl", {"QueueName": "absent"})
    assert reply.headers["x-amzn-query-error"] == "AWS.SimpleQueueService.NonExistentQueue;Sender"
    assert reply.json == {
        "__type": "com.amazonaws.sqs#QueueDoesNotExist",
        "message": "The specified queue does not exist.",
    }


def test_empty_collections_are_left_out(server, queue):
    for action in ["ReceiveMessage", "ListQueueTags", "GetQueueAttributes", "PurgeQueue"]:
        assert call_json(server, action, {"QueueUrl": queue}).json == {}


@pytest.mark.parametrize("url", ["jobs", f"https://elsewhere.example/{ACCOUNT}/jobs/"])
def test_queue_is_found_by_name_or_path_also_when_posted_to_its_url(server, queue, url):
    reply = call_json(server, "PurgeQueue", {"QueueUrl": url}, path=f"/{ACCOUNT}/jobs")
    assert reply.status == 200


@pytest.mark.parametrize(
    ("action", "body", "error"),
    [
        ("Nope", {}, (400, "InvalidAction")),
        ("ListQueues", b"{", (400, "MalformedInput")),
        ("ListQueues", {"NextToken": "é*"}, (400, "InvalidParameterValue")),
        ("ListQueues", {"MaxResults": 0}, (400, "InvalidParameterValue")),
        ("PurgeQueue", {}, (400, "MissingParameter")),
        ("PurgeQueue", {"QueueUrl": "http://[/"}, (404, "InvalidAddress")),
        ("CreateQueue", {"QueueName": "\ud800"}, (400, "InvalidParameterValue")),
    ],
)
def test_bad_input_gets_an_aws_error(server, action, body, error):
    assert call_json(server, action, body).error == error


def test_lone_surrogate_is_invalid_contents_and_fails_alone_in_a_batch(server, queue):
    single = call_json(server, "SendMessage", {"QueueUrl": queue, "MessageBody": "\ud800"})
    assert single.error == (400, "InvalidMessageContents")
    attribute = {"\ud800": {"DataType": "\ud800", "StringValue": "\ud800"}}
    entries = [
        {"Id": "body", "MessageBody": "\udfff"},
        {"Id": "good", "MessageBody": "😀"},
        {"Id": "name", "MessageBody": "x", "MessageAttributes": attribute},
        {"Id": "system", "MessageBody": "x", "MessageSystemAttributes": attribute},
        {"Id": "empty", "MessageBody": ""},
    ]
    batch = call_json(server, "SendMessageBatch", {"QueueUrl": queue, "Entries": entries}).json
    assert [entry["Id"] for entry in batch["Successful"]] == ["good"]
    assert {entry["Id"]: entry["Code"] for entry in batch["Failed"]} == {
        "body": "InvalidMessageContents",
        "name": "InvalidParameterValue",
        "system": "InvalidParameterValue",
        "empty": "EmptyValue",
    }


def test_trace_header_travels_with_the_message(server, queue):
    message = {"QueueUrl": queue, "MessageBody": "x"}
    sent = call_json(server, "SendMessage", message, headers={"X-Amzn-Trace-Id": "Root=1-a-b"})
    assert "MD5OfMessageSystemAttributes" not in sent.json
    receive = {"QueueUrl": queue, "MessageSystemAttributeNames": ["AWSTraceHeader"]}
    [received] = call_json(server, "ReceiveMessage", receive).json["Messages"]
    assert received["Attributes"] == {"AWSTraceHeader": "Root=1-a-b"}


def test_queue_url_follows_the_host_that_was_called(server):
    reply = call_json(server, "CreateQueue", {"QueueName": "q"}, headers={"Host": "a.localhost:1"})
    assert reply.json["QueueUrl"] == f"http://a.localhost:1/{ACCOUNT}/q"


def test_region_is_the_signatures_else_the_hosts_else_the_servers(start_server):
    server = start_server(public_url="https://{region}.example/", region="ap-south-1")
    host = {"Host": "sqs.eu-west-2.localhost"}
    presigned = {"X-Amz-Credential": "key/20260101/sa-east-1/sqs/aws4_request"}
    for region, headers, form in [
        ("us-west-1", host | signed("us-west-1"), {}),
        ("sa-east-1", host, presigned),
        ("eu-west-2", host, {}),
        ("ap-south-1", {}, {}),
    ]:
        reply = call_query(server, "CreateQueue", {"QueueName": "q", **form}, headers=headers)
        assert reply.text("QueueUrl") == f"https://{region}.example/{ACCOUNT}/q"
