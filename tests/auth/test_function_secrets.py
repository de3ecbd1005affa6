"""What a function holds or has printed reaches only those with the right to it."""

from base64 import b64decode
from hashlib import sha256
from urllib.request import urlopen

import pytest

from tests.auth.test_function_credentials import deploy
from tests.support.accounts import HOME, Key, allow, arn, deny, refused, request, set_policy
from tests.support.console import Visitor
from tests.support.functions import ARN, create, invoke, zipped
from tests.support.waiting import eventually

# Like a program whose output is buffered, it prints each event again during the next.
PRINTS_LATE = """
last = None

def handler(event, context):
    global last
    print("now", event, "before", last)
    last = event
"""


@pytest.fixture
def server(start_keyed_server):
    return start_keyed_server(allow_code_upload=True)


def output(server, key, name="f"):
    path = f"/_keepq/api/functions/{name}/output"
    status, body = request(server, key, "keepq", "POST", path, b"{}")
    return body.decode() if status == 200 else status


@pytest.mark.sqlite_only
def test_a_function_reads_no_other_functions_variables_code_or_output(server):
    admin = deploy(server)
    admin.update_function_configuration(FunctionName="f", Environment={"Variables": {"MY": "own"}})
    create(admin, "g", Environment={"Variables": {"TOKEN": "hunter2"}}, Publish=True)
    credentials = invoke(admin)["Payload"]
    client, triple = server.client("lambda", **credentials), tuple(credentials.values())
    code_path = f"/2015-03-31/code/{sha256(zipped()).hexdigest()}"
    grant = {"StatementId": "a", "Action": "lambda:GetFunction", "Principal": ARN}

    for name in ("g", "g:1", "g:$LATEST", ARN.removesuffix("f") + "g"):
        for call in (client.get_function, client.get_function_configuration):
            with refused():
                call(FunctionName=name)
    for call, members in (
        (client.list_versions_by_function, {}),
        (client.publish_version, {}),
        (client.update_function_configuration, {"Description": "mine"}),
        (client.update_function_code, {"ZipFile": zipped(), "DryRun": True}),
        (client.add_permission, grant),
    ):
        with refused():
            call(FunctionName="g", **members)
    assert request(server, triple, "lambda", "GET", code_path)[0] == 404
    assert output(server, triple, "g") == 403
    assert Visitor(server).log_in(triple).status == 403
    own, *others = client.list_functions(FunctionVersion="ALL")["Functions"]
    assert own["Environment"] == {"Variables": {"MY": "own"}}
    assert [list(each["Environment"]) for each in others] == [["Error"], ["Error"]]

    assert invoke(client, FunctionName="g")["Payload"]["version"] == "$LATEST"
    assert urlopen(client.get_function(FunctionName="f")["Code"]["Location"]).status == 200
    admin.add_permission(FunctionName="g", **grant)
    granted = client.get_function(FunctionName="g")
    assert granted["Configuration"]["Environment"]["Variables"] == {"TOKEN": "hunter2"}
    assert urlopen(granted["Code"]["Location"]).read() == zipped()


@pytest.mark.parametrize("ending", ["deleted", "repointed"])
@pytest.mark.parametrize("store_kind", ["sqlite"])
def test_output_stays_bound_to_the_queues_that_fed_it(server, sqs, admin_key, ending):
    admin = server.client("lambda")
    sqs.create_queue(QueueName="jobs")
    for name in "fg":
        create(admin, name, Code={"ZipFile": zipped(PRINTS_LATE)})
    reader, shut_out = Key(server), Key(server)
    no_receiver = Key(server, allow(), deny("sqs:ReceiveMessage"))
    set_policy(sqs, "jobs", deny("sqs:ReceiveMessage", Principal={"AWS": shut_out.arn}))
    invoke(admin, {"said": "public"})
    mapping = admin.create_event_source_mapping(EventSourceArn=arn("jobs"), FunctionName="f")
    sqs.send_message(QueueUrl="jobs", MessageBody="private")
    server.wait_until_idle()
    if ending == "deleted":
        admin.delete_event_source_mapping(UUID=mapping["UUID"])
    else:
        admin.update_event_source_mapping(UUID=mapping["UUID"], FunctionName="g")

    tail = b64decode(invoke(no_receiver.client("lambda"), LogType="Tail")["LogResult"])
    _, withheld, end, _ = tail.splitlines()
    assert withheld.startswith(b"[keepq withheld output")
    assert end.startswith(b"END ")
    assert b"now" in b64decode(invoke(reader.client("lambda"), LogType="Tail")["LogResult"])
    assert output(server, reader.pair).count("private") == 2
    for key in (no_receiver, shut_out):
        page = Visitor(server, key.pair).get(f"functions/{HOME}/us-east-1/f").text
        for text in (output(server, key.pair), page):
            assert "public" in text and "private" not in text
            assert text.count("withheld output") == 1

    sqs.delete_queue(QueueUrl="jobs")
    sqs.create_queue(QueueName="jobs")
    assert "private" not in output(server, shut_out.pair)
    assert "private" in output(server, admin_key)


@pytest.mark.sqlite_only
def test_the_logs_api_opens_no_output_even_once_its_function_is_made_again(server, sqs):
    admin, group = server.client("lambda"), {"logGroupName": "/aws/lambda/f"}
    sqs.create_queue(QueueName="jobs")
    create(admin, Code={"ZipFile": zipped(PRINTS_LATE)}, Tags={"kind": "secret"})
    mapping = admin.create_event_source_mapping(EventSourceArn=arn("jobs"), FunctionName="f")
    sqs.send_message(QueueUrl="jobs", MessageBody="private")
    server.wait_until_idle()
    by_tag = {"StringEquals": {"aws:ResourceTag/kind": "secret"}}
    reader = Key(server).client("logs")
    shut_out = [
        Key(server, allow(), denial).client("logs")
        for denial in (deny("sqs:ReceiveMessage"), deny("lambda:GetFunction", Condition=by_tag))
    ]
    for logs in shut_out:
        with pytest.raises(logs.exceptions.AccessDeniedException):
            logs.filter_log_events(**group)

    admin.delete_event_source_mapping(UUID=mapping["UUID"])
    admin.delete_function(FunctionName="f")
    create(admin)
    assert len(reader.filter_log_events(**group, filterPattern="private")["events"]) == 1
    for logs in shut_out:
        [note] = logs.filter_log_events(**group)["events"]
        assert "withheld output" in note["message"]
        assert logs.filter_log_events(**group, filterPattern="private")["events"] == []


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_output_from_another_node_is_bound_too(start_keyed_server, admin_key, tmp_path):
    here = start_keyed_server(data=tmp_path, allow_code_upload=True)
    admin, sqs = here.client("lambda"), here.client("sqs")
    sqs.create_queue(QueueName="jobs")
    create(admin, Code={"ZipFile": zipped(PRINTS_LATE)})
    there = start_keyed_server(data=tmp_path)
    mapping = admin.create_event_source_mapping(EventSourceArn=arn("jobs"), FunctionName="f")
    sqs.send_message(QueueUrl="jobs", MessageBody="private")
    eventually(lambda: all("private" in output(each, admin_key) for each in (here, there)))
    admin.delete_event_source_mapping(UUID=mapping["UUID"])

    key = Key(here, allow(), deny("sqs:ReceiveMessage")).pair
    assert all("withheld output" in output(each, key) for each in (here, there))
