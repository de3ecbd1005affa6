import base64
import hashlib
import json
import urllib.error
import urllib.request

import pytest
from botocore.config import Config

from keepq.base.errors import StartupError
from tests.support.functions import ARN, create, invoke, refusal, zipped


def test_a_new_function_is_active_and_its_code_can_be_downloaded(client):
    created = create(client, Environment={"Variables": {"KIND": "é"}}, Tags={"team": "a"})
    client.get_waiter("function_active_v2").wait(FunctionName="f")
    client.get_waiter("function_updated").wait(FunctionName=ARN)
    found = client.get_function(FunctionName="000000000000:function:f")

    assert created.pop("ResponseMetadata")["HTTPStatusCode"] == 201
    assert found["Configuration"] == created
    assert created["FunctionArn"] == ARN
    assert created["Environment"] == {"Variables": {"KIND": "é"}}
    assert created["CodeSha256"] == base64.b64encode(hashlib.sha256(zipped()).digest()).decode()
    assert found["Tags"] == {"team": "a"}
    assert urllib.request.urlopen(found["Code"]["Location"]).read() == zipped()
    assert list(client.get_function_code_signing_config(FunctionName="f")) == ["ResponseMetadata"]
    assert refusal(create, client) == "409 ResourceConflictException: Function already exist: f"

    client.delete_function(FunctionName="f")
    gone = refusal(client.get_function, FunctionName="f")
    assert gone == f"404 ResourceNotFoundException: Function not found: {ARN}"


@pytest.mark.sqlite_only
def test_an_update_merges_and_a_stale_revision_is_refused(client):
    first = create(client, Description="kept", Environment={"Variables": {"OLD": "1"}})
    update = {"FunctionName": "f", "RevisionId": first["RevisionId"], "MemorySize": 256}
    second = client.update_function_configuration(
        **update, Environment={"Variables": {"NEW": "2"}}, TracingConfig={"Mode": "Active"}
    )
    assert (second["Description"], second["Timeout"], second["MemorySize"]) == ("kept", 30, 256)
    assert second["Environment"]["Variables"] == {"NEW": "2"}
    assert second["TracingConfig"] == {"Mode": "Active"}
    assert refusal(client.update_function_configuration, **update).startswith("412 Precondition")


def test_a_published_version_keeps_its_code(client):
    assert create(client, Publish=True)["Version"] == "1"
    assert client.publish_version(FunctionName="f")["Version"] == "1"
    new_code = {"FunctionName": "f", "ZipFile": zipped("def handler(e, c): return 'new'")}
    client.update_function_code(**new_code, DryRun=True)
    assert invoke(client)["Payload"]["version"] == "$LATEST"
    assert client.update_function_code(**new_code, Publish=True)["FunctionArn"] == f"{ARN}:2"

    assert invoke(client)["Payload"] == "new"
    old = invoke(client, Qualifier="1")
    assert old["ExecutedVersion"] == old["Payload"]["version"] == "1"

    client.delete_function(FunctionName="f:1")
    versions = client.list_versions_by_function(FunctionName="f", MaxItems=10_000)["Versions"]
    assert [each["FunctionArn"] for each in versions] == [f"{ARN}:$LATEST", f"{ARN}:2"]
    assert refusal(invoke, client, Qualifier="1").endswith(f"Function not found: {ARN}:1")


@pytest.mark.sqlite_only
def test_lists_come_in_pages_and_by_region(server, client):
    for name in "cab":
        create(client, name)
    pages = client.get_paginator("list_functions").paginate(PaginationConfig={"PageSize": 2})
    names = [[each["FunctionName"] for each in page["Functions"]] for page in pages]
    assert names == [["a", "b"], ["c"]]
    assert server.client("lambda", region_name="eu-west-1").list_functions()["Functions"] == []


@pytest.mark.sqlite_only
def test_tags_and_concurrency_are_set_and_cleared(client):
    create(client)
    client.tag_resource(Resource=ARN, Tags={"a": "1", "b c/d": "2", "e": "3"})
    client.untag_resource(Resource=ARN, TagKeys=["a", "b c/d"])
    assert client.list_tags(Resource=ARN)["Tags"] == {"e": "3"}

    client.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=0)
    assert client.get_function(FunctionName="f")["Concurrency"] == {
        "ReservedConcurrentExecutions": 0
    }
    client.delete_function_concurrency(FunctionName="f")
    assert list(client.get_function_concurrency(FunctionName="f")) == ["ResponseMetadata"]


@pytest.mark.sqlite_only
def test_a_permission_is_added_read_and_removed(client):
    create(client)
    topic = "arn:aws:sns:us-east-1:000000000000:news"
    named = {"FunctionName": "f", "StatementId": "sns"}
    grant = {"Action": "lambda:InvokeFunction", "Principal": "sns.amazonaws.com", **named}
    client.add_permission(**grant, SourceArn=topic)
    assert json.loads(client.get_policy(FunctionName="f")["Policy"])["Statement"] == [
        {
            "Sid": "sns",
            "Effect": "Allow",
            "Principal": {"Service": "sns.amazonaws.com"},
            "Action": "lambda:InvokeFunction",
            "Resource": ARN,
            "Condition": {"ArnLike": {"AWS:SourceArn": topic}},
        }
    ]
    assert refusal(client.add_permission, **grant).startswith("409")
    client.remove_permission(**named)
    assert refusal(client.get_policy, FunctionName="f").startswith("404")


@pytest.mark.sqlite_only
def test_a_bad_function_is_refused_with_the_cause(server):
    client = server.client("lambda", config=Config(parameter_validation=False))
    for settings, cause in [
        ({"Code": {"ZipFile": b"text"}}, "Could not unzip uploaded file"),
        ({"Code": {"ZipFile": zipped(files={"../out": ""})}}, "InvalidParameterValueException"),
        ({"Code": {"S3Bucket": "code", "S3Key": "k"}}, "NoSuchBucket"),
        ({"Code": {"ImageUri": "image"}}, "does not support container images"),
        ({"Layers": ["layer"]}, "the ARN of a layer's version"),
        ({"Runtime": "java21"}, "does not support the runtime java21"),
        ({"Environment": {"Variables": {"AWS_REGION": "x"}}}, "this request: AWS_REGION"),
        ({"Environment": {"Variables": {"BIG": "x" * 4096}}}, "exceeded the 4KB limit"),
        ({"Role": "worker"}, "at 'role' failed to satisfy constraint"),
        ({"name": "a b"}, "at 'functionName' failed to satisfy constraint"),
        (
            {"Timeout": 0},
            "400 ValidationException: 1 validation error detected: Value '0' at 'timeout' failed"
            " to satisfy constraint: Member must have value greater than or equal to 1",
        ),
    ]:
        assert cause in refusal(create, client, **settings)
    assert client.list_functions()["Functions"] == []
    assert "does not support GET" in refusal(client.list_function_url_configs, FunctionName="f")


def test_only_a_server_that_allows_uploads_takes_code_of_any_size(start_server, client):
    large = {"ZipFile": zipped(files={"data": bytes(10 * 2**20)})}
    closed = start_server().client("lambda")
    assert "--allow-code-upload" in refusal(create, closed)
    assert "--allow-code-upload" in refusal(create, closed, Code=large)
    assert "--allow-code-upload" in refusal(closed.update_function_configuration, FunctionName="f")

    assert create(client, Code=large)["CodeSize"] == len(large["ZipFile"])
    too_large = refusal(client.invoke, FunctionName="f", Payload=large["ZipFile"])
    assert too_large.startswith("413 RequestEntityTooLargeException")


@pytest.mark.sqlite_only
def test_a_trailing_slash_is_accepted_and_broken_json_is_not(server):
    url = f"{server.url}/2015-03-31/functions/"
    assert json.load(urllib.request.urlopen(url)) == {"Functions": []}
    for body, code in [(b"{", "InvalidRequestContentException"), (b"{}", "ValidationException")]:
        with pytest.raises(urllib.error.HTTPError) as caught:
            urllib.request.urlopen(url, body)
        with caught.value as reply:
            assert reply.headers["x-amzn-errortype"] == code


@pytest.fixture
def config(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/app.py").write_text("def handler(event, context): return 'declared'")
    path = tmp_path / "keepq.toml"
    path.write_text('[functions.f]\nhandler = "app.handler"\ncode = "code"\nruntime = "python"\n')
    return path


def test_a_declared_function_is_seen_everywhere_and_follows_its_file(start_server, config):
    options = {"config": config, "data": config.parent / "data", "allow_code_upload": True}
    server = start_server(**options)
    client = server.client("lambda", region_name="eu-west-1")
    assert invoke(client)["Payload"] == "declared"
    client.tag_resource(Resource=ARN, Tags={"a": "1"})
    client.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=2)
    assert "keepq.toml" in refusal(client.update_function_code, FunctionName="f", ZipFile=zipped())
    assert "keepq.toml" in refusal(client.delete_function, FunctionName="f")
    server.stop()

    config.write_text(config.read_text() + "timeout = 9\n")
    server = start_server(**options)
    found = server.client("lambda").get_function(FunctionName="f")
    assert found["Configuration"]["Timeout"] == 9
    assert (found["Tags"], found["Concurrency"]) == (
        {"a": "1"},
        {"ReservedConcurrentExecutions": 2},
    )
    server.stop()

    config.write_text("")
    assert start_server(**options).client("lambda").list_functions()["Functions"] == []


@pytest.mark.sqlite_only
def test_the_file_never_replaces_an_uploaded_function(start_server, config):
    server = start_server(data=config.parent / "data", allow_code_upload=True)
    create(server.client("lambda"))
    server.stop()
    with pytest.raises(StartupError, match="created over the API"):
        start_server(data=config.parent / "data", config=config)
