"""What an update and a deletion keep, and what stacks owe each other."""

import asyncio

import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

OTHER = "Resources: {Other: {Type: AWS::SQS::Queue, Properties: {QueueName: other}}}"


def queue(rest="", logical_id="Jobs"):
    return f"Resources:\n  {logical_id}: {{Type: AWS::SQS::Queue, {rest}}}\n"


class Stacks:
    def __init__(self, server):
        self.server, self.api, self.sqs = server, *map(server.client, ("cloudformation", "sqs"))
        self.service = server._run.server.services.cloudformation

    def deploy(self, template, name="shop", **options):
        """Gives the reasons in the stack's events, newest first."""
        present = [each["StackName"] for each in self.api.describe_stacks()["Stacks"]]
        action = self.api.update_stack if name in present else self.api.create_stack
        action(StackName=name, TemplateBody=template, **options)
        events = self.api.describe_stack_events(StackName=name)["StackEvents"]
        return "\n".join(each.get("ResourceStatusReason", "") for each in events)

    def delete(self, name="shop"):
        self.api.delete_stack(StackName=name)

    def ids(self, name="shop"):
        found = self.api.describe_stack_resources(StackName=name)["StackResources"]
        return {each["LogicalResourceId"]: each["PhysicalResourceId"] for each in found}

    def names(self):
        return {url.rpartition("/")[2] for url in self.sqs.list_queues().get("QueueUrls", [])}

    def bodies(self, name):
        return [each["Body"] for each in self.sqs.receive_message(QueueUrl=name)["Messages"]]


@pytest.fixture
def stacks(start_server):
    return Stacks(start_server(allow_code_upload=True))


def test_a_generated_name_lasts_until_a_replacement(stacks):
    stacks.deploy(queue(logical_id="J" * 100))
    [first] = stacks.names()
    assert len(first) == 80
    fifo = queue("Properties: {FifoQueue: true, DelaySeconds: 1}", "J" * 100)
    made = stacks.api.create_change_set(StackName="shop", ChangeSetName="next", TemplateBody=fifo)
    [change] = stacks.api.describe_change_set(ChangeSetName=made["Id"])["Changes"]
    targets = [each["Target"] for each in change["ResourceChange"]["Details"]]
    assert change["ResourceChange"]["Replacement"] == "True"
    assert {each["Name"]: each["RequiresRecreation"] for each in targets} == {
        "FifoQueue": "Always",
        "DelaySeconds": "Never",
    }
    assert stacks.names() == {first}

    stacks.deploy(fifo)
    [name] = stacks.names()
    stacks.deploy(fifo.replace("DelaySeconds: 1", "DelaySeconds: 2"))
    assert stacks.names() == {name}
    assert (len(name), name[-5:]) == (80, ".fifo")


def test_an_update_leaves_a_queue_with_messages_and_its_dead_letter_queue(stacks):
    redrive = "RedrivePolicy: {deadLetterTargetArn: !GetAtt Dead.Arn, maxReceiveCount: 2}"
    others = "  Dead: {Type: AWS::SQS::Queue}\n  Empty: {Type: AWS::SQS::Queue}"
    stacks.deploy(queue(f"Properties: {{{redrive}}}") + others)
    jobs, dead = (stacks.ids()[name].rpartition("/")[2] for name in ("Jobs", "Dead"))
    stacks.sqs.send_message(QueueUrl=jobs, MessageBody="kept")
    assert f"the queue {jobs} is left outside the stack" in stacks.deploy(OTHER)
    stacks.delete()
    assert stacks.names() == {jobs, dead}
    assert stacks.bodies(jobs) == ["kept"]


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_a_message_that_arrives_during_an_update_keeps_its_queue(stacks, monkeypatch):
    stacks.deploy(queue("Properties: {QueueName: jobs}") + "  Empty: {Type: AWS::SQS::Queue}")
    commit = stacks.service.commit

    async def send_then_commit(*arguments):
        monkeypatch.undo()
        await asyncio.to_thread(stacks.sqs.send_message, QueueUrl="jobs", MessageBody="late")
        await commit(*arguments)

    monkeypatch.setattr(stacks.service, "commit", send_then_commit)
    stacks.deploy(OTHER)
    assert stacks.names() == {"jobs", "other"}
    stacks.deploy(queue("Properties: {QueueName: jobs}"))
    assert stacks.bodies("jobs") == ["late"]
    stacks.delete()
    assert stacks.names() == set()


def test_deleting_a_stack_erases_its_queues_unless_a_policy_retains_them(stacks):
    replaced = "UpdateReplacePolicy: Retain, Properties: {QueueName: %s}"
    retained = (
        "  Kept: {Type: AWS::SQS::Queue, DeletionPolicy: Retain, Properties: {QueueName: kept}}"
    )
    stacks.deploy(queue(replaced % "old") + retained)
    stacks.deploy(queue(replaced % "new") + retained)
    stacks.sqs.send_message(QueueUrl="new", MessageBody="erased")
    stacks.delete()
    assert stacks.names() == {"old", "kept"}
    again = queue(replaced % "old") + "  More: {Type: AWS::SQS::Queue}"
    assert "Resources.Jobs: this queue already exists" in stacks.deploy(again)
    assert stacks.names() == {"old", "kept"}


def test_an_export_in_use_cannot_change_or_go(stacks):
    exporting = queue() + "Outputs: {Name: {Value: %s, Export: {Name: shared}}}"
    stacks.deploy(exporting % "first")
    stacks.deploy(queue("Properties: {QueueName: !ImportValue shared}"), "user")
    assert "first" in stacks.names()
    assert "shared cannot be updated as it is in use by user" in stacks.deploy(exporting % "second")
    with pytest.raises(ClientError, match="shared cannot be deleted"):
        stacks.delete()
    assert "already exported by stack shop" in stacks.deploy(exporting % "third", "rival")
    stacks.delete("user")
    stacks.delete()
    assert stacks.names() == set()


@pytest.mark.sqlite_only
def test_a_stack_reads_an_output_without_holding_on_to_it(stacks):
    def reading(arguments):
        return queue(f"Properties: {{QueueName: !GetStackOutput {{{arguments}}}}}")

    stacks.deploy(OTHER + "\nOutputs: {Name: {Value: near}}", "source")
    europe = stacks.server.client("cloudformation", region_name="eu-west-1")
    europe.create_stack(StackName="source", TemplateBody=OTHER + "\nOutputs: {Name: {Value: far}}")
    for region, name in (("!Ref AWS::Region", "near"), ("eu-west-1", "far")):
        stacks.deploy(reading(f"StackName: source, OutputName: Name, Region: {region}"))
        assert stacks.names() == {"other", name}
    for arguments, cause in {
        "StackName: source, OutputName: name": "no output name. Did you mean Name?",
        "StackName: source, OutputName: Name, Region: us-west-2": "no stack source in us-west-2",
        "StackName: source": "needs StackName and OutputName",
        "StackName: source, OutputName: Name, RoleArn: 'arn:aws:iam::111111111111:role/a'": (
            "another account's stack"
        ),
    }.items():
        assert cause in stacks.deploy(reading(arguments))
    europe.delete_stack(StackName="source")
    assert stacks.names() == {"other", "far"}


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_a_nested_stack_is_read_from_a_bucket_and_never_lost_with_its_object(stacks):
    def nesting(url):
        return f"Resources: {{Inner: {{Type: AWS::CloudFormation::Stack, Properties: {url}}}}}"

    s3, url = stacks.server.client("s3"), "TemplateURL: 'https://s3.amazonaws.com/builds/inner'"
    assert "placeholder, and does nothing: its template is not" in stacks.deploy(
        nesting(f"{{{url}}}")
    )
    inner = OTHER + "\nOutputs: {Name: {Value: exported, Export: {Name: shared}}}"
    s3.create_bucket(Bucket="builds")
    s3.put_object(Bucket="builds", Key="inner", Body=inner)
    stacks.deploy(nesting(f"{{{url}}}"))
    [inner_id] = stacks.ids().values()
    assert stacks.ids(inner_id)["Other"].endswith("/other")
    assert stacks.api.get_template(StackName=inner_id)["TemplateBody"] == inner
    assert stacks.api.list_exports()["Exports"] == [
        {"ExportingStackId": inner_id, "Name": "shared", "Value": "exported"}
    ]

    s3.delete_object(Bucket="builds", Key="inner")
    assert "TemplateURL must name an object" in stacks.deploy(nesting(f"{{{url}, Tags: []}}"))
    stacks.api.delete_stack(StackName="shop", RetainResources=["Inner"])
    assert stacks.names() == {"other"}


@pytest.mark.sqlite_only
def test_only_sam_is_shown_a_nested_url_with_amazons_host(stacks):
    template = "Resources: {A: {Type: AWS::CloudFormation::Stack, Properties: {TemplateURL: %s}}}"
    path = f"/builds/{'a1' * 16}.template"
    sent = template % f"'{stacks.server.url}{path}'"
    stacks.deploy(sent)
    sam = stacks.server.client("cloudformation", config=Config(user_agent_extra="aws-sam-cli/1.1"))
    shown = sam.get_template(StackName="shop")["TemplateBody"]
    assert shown == template % f"'https://s3.amazonaws.com{path}'"
    assert stacks.api.get_template(StackName="shop")["TemplateBody"] == sent


def test_templates_and_parameters_are_not_stored_in_the_clear(stacks):
    template = queue() + "# marker\nParameters: {P: {Type: String}}\nOutputs: {O: {Value: !Ref P}}"
    stacks.deploy(template, Parameters=[{"ParameterKey": "P", "ParameterValue": "hunter22"}])
    read = stacks.service.core.store.catalog_read(0)
    documents = asyncio.run_coroutine_threadsafe(read, stacks.server._run.loop).result().changed
    assert not any(word in each.body for word in (b"hunter22", b"marker") for each in documents)
    assert stacks.api.get_template(StackName="shop")["TemplateBody"] == template
    assert stacks.api.describe_stacks()["Stacks"][0]["Outputs"][0]["OutputValue"] == "hunter22"
