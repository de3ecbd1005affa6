"""Each target takes any bytes, and raises only for a fault. Refusing the input is not one."""

import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fuzz import http_heads
from keepq.auth import policies
from keepq.auth.authorizer import AccessRequest, Resource, decide
from keepq.base.address import Address, Caller
from keepq.base.errors import AwsError, StartupError
from keepq.declarations.toml import load_config
from keepq.patterns import (
    Budget,
    InvalidPattern,
    PatternIndex,
    TooCostly,
    compile_pattern,
    parse_event,
)
from keepq.patterns.documents import parse_json
from keepq.services.events.documents import Target, Transformer
from keepq.services.events.envelope import Event, EventEntry
from keepq.services.events.errors import EntryError
from keepq.services.events.inputs import OutputTooLarge, compile_input
from keepq.services.sns import shapes as sns
from keepq.services.sns.filters import compile_filter
from keepq.services.sqs import shapes as sqs
from keepq.services.sqs.received import Handles
from keepq.store.postgres.address import parse_address
from keepq.store.records import Receipt
from keepq.wire import json_protocol, query_protocol, sigv4

ACCOUNT, REGION = "000000000000", "us-east-1"
QUEUE_ARN = f"arn:aws:sqs:{REGION}:{ACCOUNT}:jobs"
NOW_S = 1_767_225_600
_SHAPES = (sqs.SendMessageBatch, sqs.ReceiveMessage, sqs.CreateQueue, sns.PublishBatch)
_HANDLES, _RECEIPT = Handles(b"secret", 1), Receipt(7, "0a1b-2c3d", 2)
_HANDLE = _HANDLES.write(_RECEIPT)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def query(data: bytes) -> None:
    for shape in _SHAPES:
        for decode in (query_protocol.decode, query_protocol.decode_flat):
            try:
                decode(query_protocol.parse_form(data), shape)
            except AwsError as error:
                query_protocol.encode_error(error, namespace="n", request_id="r", as_json=False)


def json_request(data: bytes) -> None:
    for shape in _SHAPES:
        try:
            json_protocol.decode(data, shape)
        except AwsError as error:
            json_protocol.encode_error(error, "n")


def signature(data: bytes) -> None:
    """A URL, and then a header on each line."""
    url, *lines = data.split(b"\n")
    path, _, query = url.partition(b"?")
    header_lines = [line.partition(b":")[::2] for line in lines]
    headers = dict(header_lines)
    try:
        if claim := sigv4.read_signature(headers, header_lines, query):
            sigv4.check_time(claim, NOW_S)
            signed = sigv4.SignedParts("POST", path, query, headers, header_lines, b"")
            sigv4.verify(claim, signed, "secret")
            raise AssertionError("A made-up signature was accepted")
    except AwsError as error:
        json_protocol.encode_error(error, "n")


def handle(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    assert _HANDLES.read(text) == (_RECEIPT if text == _HANDLE else None)
    assert Handles(b"secret", 2).read(text) is None


def policy(data: bytes) -> None:
    text = _text(data)
    caller = Caller(account=ACCOUNT, region=REGION, principal_id="key", arn="arn", kind="key")
    with suppress(AwsError):
        policies.parse_identity_policy(text)
    with suppress(AwsError):
        policies.parse_function_policy(text)
    try:
        parsed = policies.parse_queue_policy(text)
    except AwsError as error:
        json_protocol.encode_error(error, "n")
        return
    decide(
        AccessRequest(caller, "sqs:SendMessage", Resource(QUEUE_ARN, ACCOUNT, parsed)), NOW_S * 1000
    )
    assert policies.parse_queue_policy(json.dumps(json.loads(text))) == parsed


def pattern(data: bytes) -> None:
    """A pattern, and on the next line an event."""
    text, _, event_text = _text(data).partition("\n")
    with suppress(AwsError):
        compile_filter(text, "MessageBody")
    with suppress(InvalidPattern, TooCostly):
        compiled, event = compile_pattern(text), parse_event(event_text) or {}
        indexed = list(PatternIndex([compiled]).matching(event, Budget()))
        assert bool(indexed) == compiled.matches(event, Budget())


def template(data: bytes) -> None:
    """A path, an event's detail and a template, each from a new line."""
    path, detail, text = [*_text(data).split("\n", 2), "", ""][:3]
    with suppress(AwsError, EntryError, TooCostly, OutputTooLarge):
        transformer = Transformer(template=text, paths={"v": path})
        render = compile_input(Target(id="t", arn=QUEUE_ARN, transformer=transformer))
        entry = EventEntry(source="s", detail_type="d", detail=detail)
        event = Event(entry, account=ACCOUNT, region=REGION, now_ms=0)
        body = render(event, Address(ACCOUNT, REGION, "default/rule"), Budget())
        if "\n" not in text:
            parse_json(body)  # No value can break out of its place.


def config(data: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder, suppress(StartupError):
        path = Path(folder, "keepq.toml")
        path.write_bytes(data)
        load_config({}, {}, path)


def connection_string(data: bytes) -> None:
    """Only parsed: nothing connects."""
    with suppress(StartupError):
        parse_address(data.decode(errors="surrogateescape"))


class FuzzTarget(NamedTuple):
    run: Callable[[bytes], None]
    seeds: list[str]


_SCOPE = "key/20260101/us-east-1/sqs/aws4_request"
_ENTRY = "SendMessageBatchRequestEntry.1."
_CONDITIONS = {
    "IpAddress": {"aws:SourceIp": ["10.0.0.0/8"]},
    "DateLessThan": {"aws:CurrentTime": "2027-01-01T00:00:00Z"},
    "NumericLessThanIfExists": {"aws:EpochTime": 1.5},
    "ForAnyValue:StringLike": {"aws:TagKeys": "a*?"},
    "ArnLike": {"aws:SourceArn": "arn:aws:sns:*:*:news"},
    "Bool": {"aws:SecureTransport": True},
}
_STATEMENT = {"Effect": "Allow", "Action": ["sqs:Send*"], "Resource": QUEUE_ARN}
_CONFIG = """\
[server]
port = 9324
trusted_proxy = ["10.0.0.0/8"]
public_url = "http://localhost:9324"
[limits]
max_workers = 4
[queues.dead]
[queues.jobs]
visibility_timeout = 30
[functions.work]
url = "http://127.0.0.1:1/"
[[mappings]]
queue = "jobs"
function = "work"
batch_size = 10
filters = [{ body = ["wanted"] }]
[topics.news]
subscriptions = [{ queue = "jobs", filter_policy = { kind = ["x"] }, dead_letter = "dead" }]
[buses.shop.rules.placed]
pattern = { source = ["shop"] }
targets = ["jobs", { queue = "dead", input_template = '"<v>"', input_paths = { v = "$.id" } }]
"""
TARGETS = {
    "http": FuzzTarget(http_heads.compare, http_heads.SEEDS),
    "query": FuzzTarget(
        query,
        [
            f"QueueUrl=q&{_ENTRY}Id=a&{_ENTRY}MessageBody=%C3%A9+&{_ENTRY}DelaySeconds=1"
            f"&{_ENTRY}MessageAttribute.1.Name=n&{_ENTRY}MessageAttribute.1.Value.DataType=Binary"
            f"&{_ENTRY}MessageAttribute.1.Value.BinaryValue=AA%3D%3D",
            "QueueName=q&QueueUrl=q&Attribute.1.Name=a&Attribute.1.Value=1&AttributeName.2=All",
            "TopicArn=t&PublishBatchRequestEntries.member.1.Id=a"
            "&PublishBatchRequestEntries.member.1.Message=m",
        ],
    ),
    "json": FuzzTarget(
        json_request,
        [
            '{"QueueUrl":"q","Entries":[{"Id":"a","MessageBody":"\\u00e9","DelaySeconds":1,'
            '"MessageAttributes":{"n":{"DataType":"Binary","BinaryValue":"AA=="}}}],"x":null}'
        ],
    ),
    "signature": FuzzTarget(
        signature,
        [
            f"/a%20b?x=1\nhost:h\n{date}\nauthorization:AWS4-HMAC-SHA256 Credential={_SCOPE},"
            " SignedHeaders=host;x-amz-date, Signature=00"
            for date in ("x-amz-date:20260101T000000Z", "date:Thu, 01 Jan 2026 00:00:00 +0000")
        ]
        + [
            f"/?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={_SCOPE}&X-Amz-Expires=60"
            "&X-Amz-Date=20260101T000000Z&X-Amz-SignedHeaders=host&X-Amz-Signature=00\nhost:h"
        ],
    ),
    "handle": FuzzTarget(handle, [_HANDLE]),
    "policy": FuzzTarget(
        policy,
        [
            json.dumps({"Version": "2012-10-17", "Statement": [_STATEMENT | more]})
            for more in (
                {"Condition": _CONDITIONS},
                {"Sid": "s", "Principal": {"AWS": [ACCOUNT, "*"]}, "Condition": _CONDITIONS},
            )
        ],
    ),
    "pattern": FuzzTarget(
        pattern,
        [
            '{"a":{"b":[1,"x",null,{"numeric":[">",0,"<=",5e1]}]},"c":[{"exists":false}]}\n'
            '{"a":[{"b":[2]}],"a.b":true}',
            '{"$or":[{"a":[{"prefix":{"equals-ignore-case":"x"}},{"cidr":"10.0.0.0/8"}]},'
            '{"b":[{"anything-but":{"suffix":"y"}}]}],"c":[{"wildcard":"a*b"}]}\n'
            '{"a":"Xy","b":"10.0.0.1","c":"aab"}',
        ],
    ),
    "template": FuzzTarget(
        template,
        [
            '$.detail.a[0]\n{"a":["x\\"y",1e3]}\n{"v":<v>,"s":"is <v>","e":<aws.events.event>}',
            '$.detail[\'a\'].*\n{"a":{"b":{"c":"\\\\"}}}\n"<v> at <aws.events.event.json>"',
        ],
    ),
    "config": FuzzTarget(config, [_CONFIG]),
    "connection_string": FuzzTarget(
        connection_string,
        [
            "postgresql://u:p%40@localhost:5432,[::1]:5433/db?sslmode=require&connect_timeout=3",
            "host=localhost port=5432 dbname='a b' password=p\\'q ssl=true",
        ],
    ),
}
