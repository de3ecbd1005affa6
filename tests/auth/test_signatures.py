"""A signature admits the request that it was made for, and no other."""

import json
import tracemalloc
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from unittest.mock import patch
from urllib.request import urlopen

import pytest
from botocore.auth import SigV4Auth, SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from tests.support.accounts import ADMIN_KEY
from tests.support.functions import zipped
from tests.support.http import connect, read_reply, request

JOBS = "/000000000000/jobs"
SEND = "Action=SendMessage&MessageBody=hello"
MISMATCH = (403, "SignatureDoesNotMatch")
INCOMPLETE = (400, "IncompleteSignature")


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture(autouse=True)
def queues(sqs):
    for name in ("jobs", "other"):
        sqs.create_queue(QueueName=name)


def sign(server, path=JOBS, body=SEND, headers=None, *, method="POST", service="sqs", **options):
    """The arguments of `request`. With `expires`, the signature goes in the URL."""
    signed_at = datetime.now(UTC) - timedelta(seconds=options.pop("age_s", 0))
    signer = SigV4QueryAuth if options else SigV4Auth
    unsigned = AWSRequest(method, server.url + path, headers, body.encode())
    with patch("botocore.auth.get_current_datetime", return_value=signed_at):
        signer(Credentials(*ADMIN_KEY), service, "us-east-1", **options).add_auth(unsigned)
    path = unsigned.url.removeprefix(server.url)
    return {"method": method, "path": path, "body": body, "headers": dict(unsigned.headers)}


def presign(server, **options):
    return sign(server, f"{JOBS}?{SEND}", "", method="GET", **{"expires": 60} | options)


def with_headers(sent, headers):
    return sent | {"headers": sent["headers"] | headers}


def ready(sqs):
    names = ["ApproximateNumberOfMessages"]
    found = sqs.get_queue_attributes(QueueUrl="jobs", AttributeNames=names)
    return int(found["Attributes"][names[0]])


@pytest.mark.parametrize("make", [sign, presign])
def test_a_signed_request_cannot_be_changed(server, sqs, make):
    sent = make(server)
    path = sent["path"]
    changes = [
        ({"path": path.replace("jobs", "other")}, MISMATCH),
        ({"path": path.replace("jobs", "other/../jobs")}, MISMATCH),
        ({"path": path + ("&" if "?" in path else "?") + "DelaySeconds=9"}, MISMATCH),
        ({"body": "Action=PurgeQueue"}, MISMATCH),
        ({"method": "GET" if sent["method"] == "POST" else "POST"}, MISMATCH),
        (with_headers(sent, {"Host": "other.test"}), MISMATCH),
        (with_headers(sent, {"X-Amz-Target": "AmazonSQS.ListQueues"}), INCOMPLETE),
        (with_headers(sent, {"X-Amz-Invocation-Type": "Event"}), INCOMPLETE),
        (
            with_headers(sent, {"Content-Type": "application/x-amz-json-1.0"}),
            (400, "InvalidAction"),
        ),
    ]
    for change, error in changes:
        assert request(server, **sent | change).error == error, change
    assert ready(sqs) == 0
    assert request(server, **sent).status == 200
    assert ready(sqs) == 1


@pytest.mark.parametrize("stated", ["UNSIGNED-PAYLOAD", sha256(SEND.encode()).hexdigest()])
def test_a_stated_hash_does_not_stand_in_for_the_body(server, stated):
    sent = sign(server, headers={"X-Amz-Content-SHA256": stated})
    assert request(server, **sent | {"body": "Action=PurgeQueue"}).error == MISMATCH


def test_repeats_whose_order_would_matter_are_refused(server):
    sent = sign(server, f"{JOBS}?Action=GetQueueAttributes&%41ction=PurgeQueue", "")
    assert request(server, **sent).error == INCOMPLETE

    sent = sign(server, "/", "", {"X-Amz-Target": "Other.Call,AmazonSQS.ListQueues"})
    head = "".join(f"{name}: {value}\r\n" for name, value in sent["headers"].items())
    head = head.replace("Call,", "Call\r\nX-Amz-Target: ")
    with connect(server) as connection:
        connection.sendall(
            f"POST / HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\n{head}\r\n".encode()
        )
        assert read_reply(connection).error == INCOMPLETE


def test_a_broken_signature_never_counts_as_none(server):
    sent = sign(server)
    good = sent["headers"]["Authorization"]
    for header in ["", "Bearer x", good.replace("host;", ""), good[:60], good + "x" * 5000]:
        assert request(server, **with_headers(sent, {"Authorization": header})).error == INCOMPLETE
    for date in ["soon", "20261399T000000Z", ""]:
        assert request(server, **with_headers(sent, {"X-Amz-Date": date})).error == INCOMPLETE
    assert request(server, **with_headers(sent, {"Authorization": good + "é"})).error == MISMATCH
    url = presign(server)["path"]
    for path in [url.partition("&X-Amz-Signature")[0], url.replace("Expires=60", "Expires=-1")]:
        assert request(server, "GET", path).error == INCOMPLETE
    assert request(server, "GET", url, headers=sent["headers"]).error == INCOMPLETE


def test_signatures_age_by_the_real_clock(server):
    server.advance(86_400)
    for age_s, status in {840: 200, -840: 200, 960: 403, -960: 403}.items():
        assert request(server, **sign(server, age_s=age_s)).status == status
    assert request(server, **sign(server, headers={"Date": "set by the signer"})).status == 200
    assert request(server, **presign(server, age_s=3000, expires=3600)).status == 200
    late = request(server, **presign(server, age_s=62))
    assert late.text("Error/Message").startswith("Signature expired")
    assert request(server, **presign(server, expires=604_801)).error == INCOMPLETE


def test_the_scope_must_name_the_routes_service(server):
    routes = {
        "sqs": "/?Action=ListQueues",
        "sts": "/?Action=GetCallerIdentity",
        "lambda": "/2015-03-31/functions",
        "keepq": "/_keepq/api/queues/jobs/messages",
    }
    for owner, path in routes.items():
        for service in routes:
            reply = request(server, **sign(server, path, "", method="GET", service=service))
            assert reply.status == (200 if service == owner else 403), (path, service)


@pytest.mark.parametrize(
    ("service", "action", "codes"),
    [
        ("sqs", "list_queues", ["InvalidClientTokenId", "SignatureDoesNotMatch"]),
        ("sts", "get_caller_identity", ["InvalidClientTokenId", "SignatureDoesNotMatch"]),
        ("lambda", "list_functions", ["UnrecognizedClientException", "InvalidSignatureException"]),
    ],
)
def test_each_protocol_has_its_own_codes(server, service, action, codes):
    wrongs = [
        ({"aws_access_key_id": "AKIDUNKNOWN"}, codes[0]),
        ({"aws_session_token": "made-up"}, codes[0]),
        ({"aws_secret_access_key": "wrong"}, codes[1]),
    ]
    for wrong, code in wrongs:
        with pytest.raises(ClientError) as caught:
            getattr(server.client(service, **wrong), action)()
        assert caught.value.response["Error"]["Code"] == code


def test_a_zip_from_an_unknown_key_is_refused_by_its_head(start_keyed_server):
    server = start_keyed_server(allow_code_upload=True)
    sent = sign(server, "/2015-03-31/functions", "x" * 20_000_000, service="lambda")
    header = sent["headers"]["Authorization"].replace(ADMIN_KEY[0], "AKIDUNKNOWN")
    sent = with_headers(sent, {"Authorization": header}) | {"body": sent["body"].encode()}
    tracemalloc.start()
    try:
        reply = request(server, **sent)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert reply.headers["x-amzn-errortype"] == "UnrecognizedClientException"
    assert peak_bytes < 10_000_000


def test_an_upload_that_states_its_hash_is_verified_by_its_head(start_keyed_server):
    server, body = start_keyed_server(allow_code_upload=True), b"x" * 20_000_000
    stated = {"X-Amz-Content-SHA256": sha256(body).hexdigest()}
    sent = sign(server, "/2015-03-31/functions", body.decode(), stated, service="lambda")
    sent["body"] = body
    assert request(server, **sent).status == 400  # Let in, and not JSON.
    forged = with_headers(sent, {"Authorization": sent["headers"]["Authorization"] + "0"})
    tracemalloc.start()
    try:
        reply = request(server, **forged)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert reply.headers["x-amzn-errortype"] == "InvalidSignatureException"
    assert peak_bytes < 10_000_000


def test_code_needs_an_admin_key_and_its_location_needs_none(start_keyed_server):
    server = start_keyed_server(allow_code_upload=True)
    function = {
        "FunctionName": "work",
        "Role": "arn:aws:iam::000000000000:role/any",
        "Runtime": "python3.12",
        "Handler": "app.handler",
        "Code": {"ZipFile": zipped()},
    }
    made = request(server, **sign(server, "/_keepq/api/access-keys", "{}", service="keepq"))
    key = json.loads(made.body)
    user = server.client(
        "lambda", aws_access_key_id=key["AccessKeyId"], aws_secret_access_key=key["SecretAccessKey"]
    )
    with pytest.raises(ClientError, match="admin key"):
        user.create_function(**function)
    arn = server.client("lambda").create_function(**function)["FunctionArn"]
    with pytest.raises(ClientError, match="admin key"):
        user.update_function_configuration(FunctionName="work", Timeout=5)

    location = user.get_function(FunctionName=arn)["Code"]["Location"]
    assert urlopen(location).read() == function["Code"]["ZipFile"]
    assert request(server, "GET", location.partition("?")[0]).status == 403
    user.untag_resource(Resource=arn, TagKeys=["b c", "a"])
