"""CloudFormation's API, as deploy tools expect it to answer."""

import json

import pytest
from botocore.exceptions import ClientError

from tests.support.accounts import ADMIN_KEY, Key, allow
from tests.support.console import Visitor
from tests.support.processes import run_keepq


def template(**sections):
    queue = {"Type": "AWS::SQS::Queue", "Properties": sections.pop("queue", {})}
    return json.dumps({"Resources": {"Jobs": queue} | sections.pop("more", {})} | sections)


def refusal(action, **request):
    with pytest.raises(ClientError) as raised:
        action(**request)
    return "{Code}: {Message}".format(**raised.value.response["Error"])


def describe(api, name="shop"):
    return api.describe_stacks(StackName=name)["Stacks"][0]


def events(api, name="shop"):
    pages = api.get_paginator("describe_stack_events").paginate(StackName=name)
    return pages.build_full_result()["StackEvents"][::-1]


def propose(api, body, kind="UPDATE", **request):
    made = api.create_change_set(
        StackName="shop", ChangeSetName="next", ChangeSetType=kind, TemplateBody=body, **request
    )
    return api.describe_change_set(ChangeSetName=made["Id"])


@pytest.fixture
def server(start_server):
    return start_server(allow_code_upload=True, frozen=True)


@pytest.fixture
def api(server):
    return server.client("cloudformation")


def test_change_sets_take_a_stack_from_review_to_deletion(server, api):
    assert refusal(api.describe_stacks, StackName="shop") == (
        "ValidationError: Stack with id shop does not exist"
    )
    first = template(more={"Table": {"Type": "AWS::DynamoDB::Table"}})
    propose(api, first, "CREATE")
    api.delete_change_set(StackName="shop", ChangeSetName="next")
    api.delete_change_set(StackName="shop", ChangeSetName="next")
    assert describe(api)["StackStatus"] == "REVIEW_IN_PROGRESS"
    made = propose(api, first, "CREATE", Tags=[{"Key": "team", "Value": "a"}])
    assert "QueueUrls" not in server.client("sqs").list_queues()
    for _ in range(2):
        api.execute_change_set(ChangeSetName=made["ChangeSetId"], ClientRequestToken="once")
    assert describe(api)["StackStatus"] == "CREATE_COMPLETE"
    assert api.get_template(StackName="shop")["TemplateBody"] == json.loads(first)
    assert "placeholder" in str([each.get("ResourceStatusReason") for each in events(api)])

    same = propose(api, first)
    assert (same["Status"], same["ExecutionStatus"]) == ("FAILED", "UNAVAILABLE")
    assert same["StatusReason"].startswith("The submitted information didn't contain changes.")
    assert "InvalidChangeSetStatus" in refusal(
        api.execute_change_set, ChangeSetName=same["ChangeSetId"]
    )
    api.delete_change_set(ChangeSetName=same["ChangeSetId"])
    second = propose(api, template(queue={"DelaySeconds": 5}))
    modified, removed = (each["ResourceChange"] for each in second["Changes"])
    assert (modified["Replacement"], removed["Action"]) == ("False", "Remove")
    assert [each["Target"] for each in modified["Details"]] == [
        {"Attribute": "Properties", "Name": "DelaySeconds", "RequiresRecreation": "Never"}
    ]
    api.execute_change_set(StackName="shop", ChangeSetName="next")
    assert describe(api)["Tags"] == [{"Key": "team", "Value": "a"}]
    assert api.list_change_sets(StackName="shop")["Summaries"] == []

    api.update_termination_protection(StackName="shop", EnableTerminationProtection=True)
    assert "TerminationProtection" in refusal(api.delete_stack, StackName="shop")
    api.update_termination_protection(StackName="shop", EnableTerminationProtection=False)
    api.delete_stack(StackName="shop")
    assert "QueueUrls" not in server.client("sqs").list_queues()
    assert "does not exist" in refusal(api.describe_stacks, StackName="shop")
    assert describe(api, made["StackId"])["StackStatus"] == "DELETE_COMPLETE"
    history = events(api, made["StackId"])
    times = [each["Timestamp"] for each in history]
    assert times == sorted(set(times))
    assert [each["ResourceStatus"] for each in history if each["LogicalResourceId"] == "shop"] == [
        "REVIEW_IN_PROGRESS",
        *("CREATE_IN_PROGRESS", "CREATE_COMPLETE", "UPDATE_IN_PROGRESS", "UPDATE_COMPLETE"),
        *("DELETE_IN_PROGRESS", "DELETE_COMPLETE"),
    ]


def test_a_failed_deploy_changes_nothing_and_says_why(server, api):
    bad = template(queue={"DelaySeconds": 9999}, more={"Fine": {"Type": "AWS::SQS::Queue"}})
    api.create_stack(StackName="shop", TemplateBody=bad)
    assert describe(api)["StackStatus"] == "ROLLBACK_COMPLETE"
    [failed] = [each for each in events(api) if each["ResourceStatus"] == "CREATE_FAILED"]
    assert failed["LogicalResourceId"] == "Jobs"
    assert "DelaySeconds" in failed["ResourceStatusReason"]
    assert "can not be updated" in refusal(api.update_stack, StackName="shop", TemplateBody=bad)
    api.delete_stack(StackName="shop")

    api.create_stack(StackName="shop", TemplateBody=template())
    stale = propose(api, template(queue={"DelaySeconds": 1}))["ChangeSetId"]
    api.update_stack(StackName="shop", TemplateBody=bad)
    assert describe(api)["StackStatus"] == "UPDATE_ROLLBACK_COMPLETE"
    assert len(server.client("sqs").list_queues()["QueueUrls"]) == 1
    assert "No updates" in refusal(api.update_stack, StackName="shop", UsePreviousTemplate=True)
    api.update_stack(StackName="shop", TemplateBody=template(queue={"DelaySeconds": 2}))
    assert "OBSOLETE" in refusal(api.execute_change_set, ChangeSetName=stale)

    for on_failure, status in (("DELETE", "DELETE_COMPLETE"), ("DO_NOTHING", "CREATE_FAILED")):
        made = api.create_stack(StackName="other", TemplateBody=bad, OnFailure=on_failure)
        assert describe(api, made["StackId"])["StackStatus"] == status
    for body, cause in [
        ("{", "Template format error"),
        (template(queue={"QueueName": {"Ref": "Nobody"}}), "Unresolved resource dependencies"),
        (template(queue={"QueueName": {"Fn::Sub": "${Jobs.Arn}"}}), "Circular dependency"),
        (template(Parameters={"Stage": {"Type": "String"}}), "[Stage] must have values"),
    ]:
        assert cause in refusal(api.create_stack, StackName="third", TemplateBody=body)


def test_exports_bind_stacks_and_events_come_in_pages(api):
    output = {"Value": {"Ref": "Jobs"}, "Export": {"Name": "jobs"}}
    many = {f"Table{n}": {"Type": "AWS::DynamoDB::Table"} for n in range(101)}
    api.create_stack(StackName="shop", TemplateBody=template(Outputs={"Url": output}))
    body = template(Outputs={"Url": output}, more=many)
    api.update_stack(StackName="shop", TemplateBody=body)
    user = template(Outputs={"Url": {"Value": {"Fn::ImportValue": "jobs"}}})
    api.create_stack(StackName="user", TemplateBody=user)

    [export] = api.list_exports()["Exports"]
    assert describe(api, "user")["Outputs"][0]["OutputValue"] == export["Value"]
    assert api.list_imports(ExportName="jobs")["Imports"] == ["user"]
    assert "in use by user" in refusal(api.delete_stack, StackName="shop")
    assert len({each["EventId"] for each in events(api)}) == 4 + 2 + 2 * 101
    pages = api.get_paginator("list_stack_resources").paginate(StackName="shop")
    assert [len(page["StackResourceSummaries"]) for page in pages] == [100, 2]
    found = api.describe_stack_resources(
        PhysicalResourceId=export["Value"], LogicalResourceId="Jobs"
    )
    assert [each["StackName"] for each in found["StackResources"]] == ["shop"]


@pytest.mark.sqlite_only
def test_a_url_names_an_object_of_this_server(server, api):
    s3 = server.client("s3")
    s3.create_bucket(Bucket="builds")
    s3.put_object(Bucket="builds", Key="a:b/t.json", Body=template(Description="found"))
    for start in (f"{server.url}/builds", "s3://builds", "http://builds.s3.localhost"):
        reply = api.validate_template(TemplateURL=f"{start}/a%3Ab/t.json")
        assert reply["Description"] == "found"
    assert "fetches no URL" in refusal(api.validate_template, TemplateURL=f"{server.url}/health")


@pytest.mark.sqlite_only
def test_only_admins_deploy_and_read_secrets(start_server):
    server = start_server(admin_key=ADMIN_KEY, allow_code_upload=True)
    admin, user = server.client("cloudformation"), Key(server).client("cloudformation")
    inner = template(Parameters={"P": {"Type": "String"}}, Outputs={"P": {"Value": {"Ref": "P"}}})
    server.client("s3").create_bucket(Bucket="builds")
    server.client("s3").put_object(Bucket="builds", Key="inner", Body=inner)
    nested = {"TemplateURL": "s3://builds/inner", "Parameters": {"P": {"Ref": "Password"}}}
    body = template(
        more={"Inner": {"Type": "AWS::CloudFormation::Stack", "Properties": nested}},
        Parameters={"Password": {"Type": "String", "NoEcho": True}},
        Outputs={"Dsn": {"Value": {"Fn::Sub": "db:${Password}"}}, "Plain": {"Value": "plain"}},
    )
    given = [{"ParameterKey": "Password", "ParameterValue": "hunter2"}]
    admin.create_stack(StackName="shop", TemplateBody=body, Parameters=given)
    kept = [{"ParameterKey": "Password", "UsePreviousValue": True}]
    assert "didn't contain changes" in propose(admin, body, Parameters=kept)["StatusReason"]

    assert describe(admin)["Parameters"][0]["ParameterValue"] == "****"
    assert "Parameters" not in describe(user)
    assert [each["OutputValue"] for each in describe(user)["Outputs"]] == ["****", "plain"]
    found = user.describe_stack_resource(StackName="shop", LogicalResourceId="Inner")
    inner_id = found["StackResourceDetail"]["PhysicalResourceId"]
    assert describe(user, inner_id)["Outputs"][0]["OutputValue"] == "****"
    named = {"ChangeSetName": "next"}
    for action, more in [
        *((each, {}) for each in (user.create_stack, user.update_stack, user.delete_stack)),
        *((each, {}) for each in (user.get_template, user.get_template_summary)),
        *((each, named) for each in (user.create_change_set, user.execute_change_set)),
        *((each, named) for each in (user.describe_change_set, user.delete_change_set)),
        (user.list_change_sets, {}),
        (user.update_termination_protection, {"EnableTerminationProtection": True}),
    ]:
        assert "needs an admin key" in refusal(action, StackName="shop", **more)
    narrow = Key(server, allow("sqs:*")).client("cloudformation")
    for action in (narrow.describe_stacks, narrow.describe_stack_events):
        assert refusal(action, StackName="shop").startswith("AccessDenied")
    stranger = Key(server, account="111111111111").client("cloudformation")
    assert "not exist" in refusal(stranger.describe_stacks, StackName=describe(admin)["StackId"])


@pytest.mark.sqlite_only
def test_a_deploy_has_the_gate_of_create_function(start_server):
    api = start_server(allow_code_upload=False).client("cloudformation")
    assert "--allow-code-upload" in refusal(
        api.create_stack, StackName="shop", TemplateBody=template()
    )


@pytest.mark.sqlite_only
def test_the_command_and_the_console_name_what_was_left_out(server, api, tmp_path):
    body = template(
        queue={"Colour": "red"},
        more={"Table": {"Type": "AWS::DynamoDB::Table"}},
        Outputs={"Greeting": {"Value": "<b>hello</b>"}},
    )
    api.create_stack(StackName="shop", TemplateBody=body)
    printed = run_keepq("stacks", "--endpoint", server.url, cwd=tmp_path).stdout
    page = Visitor(server).get("stacks/000000000000/us-east-1/shop").text
    for word in ("CREATE_COMPLETE", "Jobs", "Table", "placeholder", "Colour", "hello"):
        assert word in printed
        assert word in page
    assert "<b>" not in page
    assert "stacks/000000000000/us-east-1/shop" in Visitor(server).get("stacks").text


@pytest.mark.sqlite_only
def test_only_a_deploy_tools_bucket_takes_plain_http_against_its_policy(start_server):
    server = start_server(admin_key=ADMIN_KEY, allow_code_upload=True)
    deny = {"Effect": "Deny", "Principal": "*", "Action": "s3:*", "Resource": "*"}
    deny["Condition"] = {"Bool": {"aws:SecureTransport": False}}
    resources = {}
    for key, name in (("Tool", "aws-sam-cli-managed-default-a"), ("Own", "photos")):
        policy = {"Bucket": {"Ref": key}, "PolicyDocument": {"Statement": [deny]}}
        resources[key] = {"Type": "AWS::S3::Bucket", "Properties": {"BucketName": name}}
        resources[f"{key}Policy"] = {"Type": "AWS::S3::BucketPolicy", "Properties": policy}
    api, s3 = server.client("cloudformation"), server.client("s3")
    api.create_stack(StackName="shop", TemplateBody=template(more=resources))

    s3.put_object(Bucket="aws-sam-cli-managed-default-a", Key="code")
    assert refusal(s3.put_object, Bucket="photos", Key="a").startswith("AccessDenied")
