"""Every action and route of the server, tried by everyone who must not get through."""

import json
from base64 import b64encode
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import urlencode

import pytest

from keepq.http import server as http_server
from tests.auth.cloudformation_rows import CLOUDFORMATION_ROWS, cloudformation_caller
from tests.auth.cloudwatch_rows import CLOUDWATCH_ROWS, cloudwatch_caller
from tests.auth.events_rows import EVENTS_ROWS, events_caller
from tests.auth.iam_rows import IAM_ROWS, iam_caller
from tests.auth.logs_rows import LOGS_ROWS, logs_caller
from tests.auth.scheduler_rows import SCHEDULER_ROWS, scheduler_caller
from tests.auth.sns_rows import SNS_ROWS, sns_caller
from tests.support.accounts import HOME, OTHER, Key, allow, arn, deny, request
from tests.support.functions import ARN, ROLE, create, zipped

ADMINS = "admins"
ANY_KEY = "any key"
PRIVATE = "private"
"""It is in the name of everything that the other account must not see."""


class Row(NamedTuple):
    right: str
    """The action that policies name, `ADMINS` or `ANY_KEY`."""
    members: dict | None = None
    other_account: int = 403
    """Where it is not 403, the call is about the caller's own account."""
    query: str = ""


QUEUE = {"QueueUrl": f"/{HOME}/{PRIVATE}"}
DEAD = {"SourceArn": arn(f"{PRIVATE}-dead")}
HANDLE = {"ReceiptHandle": "x"}
HIDE = HANDLE | {"VisibilityTimeout": 1}
BODY = {"MessageBody": "hello"}
GRANT = {"Label": "a", "AWSAccountIds": ["222222222222"], "Actions": ["SendMessage"]}
TASK = b64encode(json.dumps({"taskId": "x", "sourceArn": DEAD["SourceArn"]}).encode()).decode()
ZIP = {"ZipFile": b64encode(zipped()).decode()}
NEW_FUNCTION = {"FunctionName": "g", "Role": ROLE, "Runtime": "python3.12", "Handler": "a.b"}
FUNCTION = "/2015-03-31/functions/{FunctionName}"
CONCURRENCY = "/functions/{FunctionName}/concurrency"
RECURSION = "/2024-08-31/functions/{FunctionName}/recursion-config"
LAYER = "/2018-10-31/layers/{LayerName}/versions"
INVOKE_CONFIG = "/2019-09-25/functions/{FunctionName}/event-invoke-config"
NO_RETRIES = {"MaximumRetryAttempts": 0}
MAPPINGS = "/2015-03-31/event-source-mappings"
TAGS = "/2017-03-31/tags/{Resource}"
OWN_QUEUE = "/_keepq/api/queues/{Queue}"
KMS_KEY = {"KeyId": PRIVATE}


def batch(entry):
    return QUEUE | {"Entries": [{"Id": "1", **entry}]}


# What destroys comes last, because the owner goes through the table in order.
TABLE = {
    "GetCallerIdentity": Row(ANY_KEY, {}, 200),
    **{name: Row(*row) for name, row in IAM_ROWS.items()},
    "CreateQueue": Row("sqs:CreateQueue", {"QueueName": "new"}, 200),
    "ListQueues": Row("sqs:ListQueues", {}, 200),
    "GetQueueUrl": Row("sqs:GetQueueUrl", {"QueueName": PRIVATE, "QueueOwnerAWSAccountId": HOME}),
    "GetQueueAttributes": Row("sqs:GetQueueAttributes", QUEUE | {"AttributeNames": ["Policy"]}),
    "SetQueueAttributes": Row("sqs:SetQueueAttributes", QUEUE | {"Attributes": {"Policy": ""}}),
    "ListDeadLetterSourceQueues": Row("sqs:ListDeadLetterSourceQueues", QUEUE),
    "TagQueue": Row("sqs:TagQueue", QUEUE | {"Tags": {"a": "b"}}),
    "ListQueueTags": Row("sqs:ListQueueTags", QUEUE),
    "UntagQueue": Row("sqs:UntagQueue", QUEUE | {"TagKeys": ["a"]}),
    "AddPermission": Row("sqs:AddPermission", QUEUE | GRANT),
    "RemovePermission": Row("sqs:RemovePermission", QUEUE | {"Label": "a"}),
    "SendMessage": Row("sqs:SendMessage", QUEUE | BODY),
    "SendMessageBatch": Row("sqs:SendMessage", batch(BODY)),
    "ReceiveMessage": Row("sqs:ReceiveMessage", QUEUE),
    "DeleteMessage": Row("sqs:DeleteMessage", QUEUE | HANDLE),
    "DeleteMessageBatch": Row("sqs:DeleteMessage", batch(HANDLE)),
    "ChangeMessageVisibility": Row("sqs:ChangeMessageVisibility", QUEUE | HIDE),
    "ChangeMessageVisibilityBatch": Row("sqs:ChangeMessageVisibility", batch(HIDE)),
    "StartMessageMoveTask": Row("sqs:StartMessageMoveTask", DEAD),
    "ListMessageMoveTasks": Row("sqs:ListMessageMoveTasks", DEAD),
    "CancelMessageMoveTask": Row("sqs:CancelMessageMoveTask", {"TaskHandle": TASK}),
    **{name: Row(*row) for name, row in (SNS_ROWS | EVENTS_ROWS).items()},
    **{name: Row(*row) for name, row in (LOGS_ROWS | SCHEDULER_ROWS).items()},
    **{name: Row(*row) for name, row in CLOUDWATCH_ROWS.items()},
    **{name: Row(*row) for name, row in CLOUDFORMATION_ROWS.items()},
    "POST /2015-03-31/functions": Row(ADMINS, NEW_FUNCTION | {"Code": ZIP}),
    "GET /2015-03-31/functions": Row("lambda:ListFunctions", None, 200),
    "GET /2015-03-31/code/{Key}": Row("lambda:GetFunction", None, 404),
    f"GET {FUNCTION}": Row("lambda:GetFunction"),
    f"GET {FUNCTION}/configuration": Row("lambda:GetFunctionConfiguration"),
    f"PUT {FUNCTION}/configuration": Row(ADMINS, {"Timeout": 5}),
    f"PUT {FUNCTION}/code": Row(ADMINS, ZIP),
    f"POST {FUNCTION}/versions": Row("lambda:PublishVersion", {}),
    f"GET {FUNCTION}/versions": Row("lambda:ListVersionsByFunction"),
    f"POST {FUNCTION}/aliases": Row("lambda:CreateAlias", {"Name": "live", "FunctionVersion": "1"}),
    f"GET {FUNCTION}/aliases": Row("lambda:ListAliases"),
    f"GET {FUNCTION}/aliases/{{Name}}": Row("lambda:GetAlias"),
    f"PUT {FUNCTION}/aliases/{{Name}}": Row("lambda:UpdateAlias", {}),
    f"DELETE {FUNCTION}/aliases/{{Name}}": Row("lambda:DeleteAlias"),
    f"PUT {RECURSION}": Row("lambda:PutFunctionRecursionConfig", {"RecursiveLoop": "Allow"}),
    f"GET {RECURSION}": Row("lambda:GetFunctionRecursionConfig"),
    f"POST {LAYER}": Row(ADMINS, {"Content": ZIP}),
    f"GET {LAYER}": Row("lambda:ListLayerVersions"),
    f"GET {LAYER}/{{VersionNumber}}": Row("lambda:GetLayerVersion"),
    "GET /2018-10-31/layers?find=LayerVersion": Row(
        "lambda:GetLayerVersion", query=f"&Arn={ARN.replace(':function:', ':layer:')}:1"
    ),
    "GET /2018-10-31/layers": Row("lambda:ListLayers", None, 200),
    "GET /2018-10-31/code/{Key}": Row("lambda:GetLayerVersion", None, 404),
    f"DELETE {LAYER}/{{VersionNumber}}": Row("lambda:DeleteLayerVersion"),
    f"POST {FUNCTION}/invocations": Row("lambda:InvokeFunction", {}),
    f"POST {FUNCTION}/policy": Row(
        "lambda:AddPermission", {"StatementId": "a", "Action": "*", "Principal": "222222222222"}
    ),
    f"GET {FUNCTION}/policy": Row("lambda:GetPolicy"),
    f"DELETE {FUNCTION}/policy/{{StatementId}}": Row("lambda:RemovePermission"),
    f"PUT {INVOKE_CONFIG}": Row("lambda:PutFunctionEventInvokeConfig", NO_RETRIES),
    f"POST {INVOKE_CONFIG}": Row("lambda:UpdateFunctionEventInvokeConfig", NO_RETRIES),
    f"GET {INVOKE_CONFIG}": Row("lambda:GetFunctionEventInvokeConfig"),
    f"GET {INVOKE_CONFIG}/list": Row("lambda:ListFunctionEventInvokeConfigs"),
    f"DELETE {INVOKE_CONFIG}": Row("lambda:DeleteFunctionEventInvokeConfig"),
    f"PUT /2017-10-31{CONCURRENCY}": Row(
        "lambda:PutFunctionConcurrency", {"ReservedConcurrentExecutions": 1}
    ),
    f"GET /2019-09-30{CONCURRENCY}": Row("lambda:GetFunctionConcurrency"),
    f"DELETE /2017-10-31{CONCURRENCY}": Row("lambda:DeleteFunctionConcurrency"),
    "GET /2020-06-30/functions/{FunctionName}/code-signing-config": Row(
        "lambda:GetFunctionCodeSigningConfig"
    ),
    f"POST {TAGS}": Row("lambda:TagResource", {"Tags": {"a": "b"}}),
    f"GET {TAGS}": Row("lambda:ListTags"),
    f"DELETE {TAGS}": Row("lambda:UntagResource", query="?tagKeys=a"),
    f"POST {MAPPINGS}": Row(
        "lambda:CreateEventSourceMapping",
        {"EventSourceArn": DEAD["SourceArn"], "FunctionName": ARN, "Enabled": False},
    ),
    f"GET {MAPPINGS}": Row("lambda:ListEventSourceMappings", None, 200),
    f"GET {MAPPINGS}/{{UUID}}": Row("lambda:GetEventSourceMapping", None, 404),
    f"PUT {MAPPINGS}/{{UUID}}": Row("lambda:UpdateEventSourceMapping", {"Enabled": False}, 404),
    "GET /_keepq/api/identity": Row(ANY_KEY, None, 200),
    "GET /_keepq/api/queues": Row(ANY_KEY, None, 200),
    "GET /_keepq/api/stacks": Row(ANY_KEY, None, 200),
    "GET /_keepq/api/findings": Row(ANY_KEY, None, 200),
    f"GET {OWN_QUEUE}/messages": Row("sqs:ReceiveMessage"),
    f"GET {OWN_QUEUE}/send-rules": Row("sqs:SendMessage"),
    f"POST {OWN_QUEUE}/messages": Row("sqs:SendMessage", {"Messages": [{"Body": "hello"}]}),
    f"POST {OWN_QUEUE}/search": Row("sqs:ReceiveMessage", {}),
    f"POST {OWN_QUEUE}/redrive": Row("sqs:DeleteMessage", {}),
    f"POST {OWN_QUEUE}/delete-messages": Row("sqs:DeleteMessage", {"MessageIds": []}),
    f"POST {OWN_QUEUE}/release": Row("sqs:ChangeMessageVisibility", {}),
    "POST /_keepq/api/functions/{FunctionName}/output": Row("lambda:GetFunction", {}),
    "POST /_keepq/api/output": Row(ANY_KEY, {}, 200),
    "POST /_keepq/api/backup": Row(ADMINS),
    "POST /_keepq/api/reload": Row(ADMINS, {}),
    "GET /_keepq/metrics": Row(ADMINS),
    "POST /_keepq/api/access-keys": Row(ADMINS, {}),
    "GET /_keepq/api/access-keys": Row(ADMINS),
    "DELETE /_keepq/api/access-keys/{AccessKeyId}": Row(ADMINS),
    "GET /_keepq/api/encryption-keys": Row(ADMINS),
    "POST /_keepq/api/encryption-keys/rotate": Row(ADMINS, KMS_KEY),
    "POST /_keepq/api/encryption-keys/disable": Row(ADMINS, KMS_KEY),
    "POST /_keepq/api/encryption-keys/enable": Row(ADMINS, KMS_KEY),
    f"DELETE {MAPPINGS}/{{UUID}}": Row("lambda:DeleteEventSourceMapping", None, 404),
    f"DELETE {FUNCTION}": Row("lambda:DeleteFunction"),
    "PurgeQueue": Row("sqs:PurgeQueue", QUEUE),
    "DeleteQueue": Row("sqs:DeleteQueue", QUEUE),
}
WITH_MADE_UP_HANDLES = ("DeleteMessage", "ChangeMessageVisibility", "CancelMessageMoveTask")


@pytest.fixture
def served(monkeypatch):
    """The names in the tables from which the next server dispatches."""
    names = set()

    class Observed(http_server.Dispatcher):
        def __init__(self, settings, authenticator, services, *rest):
            super().__init__(settings, authenticator, services, *rest)
            for row in services:  # They share the names of some actions.
                is_rest = row.path_pattern and not row.target_prefix
                prefix = "" if is_rest or row.name in ("sqs", "sts") else f"{row.name}:"
                for protocol in row.load().protocols:
                    names.update(prefix + name for name in protocol.actions)

    monkeypatch.setattr(http_server, "Dispatcher", Observed)
    return names


@pytest.fixture
def server(served, start_keyed_server):
    return start_keyed_server(allow_code_upload=True)


@pytest.fixture
def call(server, sqs):
    """Makes a row's request, about resources that exist."""
    lambda_ = server.client("lambda")
    sqs.create_queue(QueueName=f"{PRIVATE}-dead")
    redrive = json.dumps({"deadLetterTargetArn": DEAD["SourceArn"], "maxReceiveCount": 9})
    sqs.create_queue(
        QueueName=PRIVATE, Attributes={"RedrivePolicy": redrive, "KmsMasterKeyId": PRIVATE}
    )
    sqs.send_message(QueueUrl=PRIVATE, MessageBody=PRIVATE)
    create(lambda_, Description=PRIVATE)
    mapping = lambda_.create_event_source_mapping(
        EventSourceArn=arn(PRIVATE), FunctionName="f", Enabled=False
    )
    labels = {
        "FunctionName": ARN,
        "Resource": ARN,
        "Name": "live",
        "LayerName": ARN.replace(":function:", ":layer:"),
        "VersionNumber": 1,
        "StatementId": "a",
        "Key": sha256(zipped()).hexdigest(),
        "UUID": mapping["UUID"],
        "Queue": arn(PRIVATE),
        "AccessKeyId": Key(server).pair[0],
    }

    call_sns, call_events = sns_caller(server), events_caller(server)
    call_cloudformation = cloudformation_caller(server)
    call_iam, call_scheduler = iam_caller(server), scheduler_caller(server)
    call_logs, call_cloudwatch = logs_caller(server), cloudwatch_caller(server)

    def call(name, key):
        row = TABLE[name]
        if name in CLOUDFORMATION_ROWS:
            return call_cloudformation(name, row.members, key)
        if name in IAM_ROWS:
            return call_iam(name, row.members, key)
        if name in SCHEDULER_ROWS:
            return call_scheduler(name, row, key)
        if name in LOGS_ROWS:
            return call_logs(name, row.members, key)
        if name in CLOUDWATCH_ROWS:
            return call_cloudwatch(name, row.members, key)
        if name in EVENTS_ROWS:
            return call_events(name, row.members, key)
        if name in SNS_ROWS:
            return call_sns(name, row.members, key)
        body = b"" if row.members is None else json.dumps(row.members).encode()
        if " " in name:
            method, path = name.format(**labels).split()
            service = "keepq" if path.startswith("/_keepq/") else "lambda"
            headers = {"Content-Type": "application/json"}
            return request(server, key, service, method, path + row.query, body, headers)
        if name == "GetCallerIdentity":
            query = urlencode({"Action": name, "Version": "2011-06-15"})
            return request(server, key, "sts", "GET", f"/?{query}")
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": f"AmazonSQS.{name}",
        }
        return request(server, key, "sqs", "POST", "/", body, headers)

    return call


@pytest.mark.sqlite_only
@pytest.mark.usefixtures("server")
def test_the_table_has_every_action_and_route_of_the_server(served):
    """S3's requests are signed in another way, and tests/services/s3 goes through them all."""
    assert {name for name in served if not name.startswith("s3:")} == set(TABLE)


def test_only_those_who_have_the_right_get_through(server, call, admin_key):
    revoked = Key(server, admin=True)
    assert call("ListQueues", revoked.pair)[0] == 200
    revoked.revoke()
    nobodies = {"no key": None, "wrong secret": (admin_key[0], "wrong"), "revoked": revoked.pair}
    stranger, plain = Key(server, account=OTHER), Key(server)

    for name, row in TABLE.items():
        for who, key in nobodies.items():
            assert call(name, key)[0] == 403, f"{name} with {who}"

        status, body = call(name, stranger.pair)
        assert status == row.other_account, f"{name} from another account: {body}"
        assert status == 403 or PRIVATE.encode() not in body, name

        if row.right != ANY_KEY:
            lacking = plain if row.right == ADMINS else Key(server, allow(), deny(row.right))
            refusal = 404 if "/code/" in name else 403
            assert call(name, lacking.pair)[0] == refusal, f"{name} without {row.right}"

        # The refusals mean something only if the same request works for the owner.
        status, body = call(name, admin_key)
        if name.endswith("/backup"):  # Neither store here has a file to copy.
            assert status == 400, body
            continue
        assert status == 404 if name in WITH_MADE_UP_HANDLES else status < 300, f"{name}: {body}"
