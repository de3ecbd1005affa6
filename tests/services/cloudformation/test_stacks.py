"""What an update and a deletion keep, and what stacks owe each other."""

import asyncio

import pytest

from keepq.base.address import Address, Caller
from keepq.services.cloudformation.deployment import StackRequest
from keepq.services.cloudformation.errors import ValidationError

ACCOUNT, REGION = "000000000000", "us-east-1"
CALLER = Caller(account=ACCOUNT, region=REGION, principal_id=ACCOUNT, arn="root")
OTHER = "Resources: {Other: {Type: AWS::SQS::Queue, Properties: {QueueName: other}}}"


def queue(rest="", logical_id="Jobs"):
    return f"Resources:\n  {logical_id}: {{Type: AWS::SQS::Queue, {rest}}}\n"


class Stacks:
    def __init__(self, server):
        self.run, self.sqs = server._run, server.client("sqs")
        self.service = self.run.server.services.cloudformation

    def wait(self, call):
        return asyncio.run_coroutine_threadsafe(call, self.run.loop).result()

    def request(self, template, name="shop", **options):
        address = Address(ACCOUNT, REGION, name)
        return StackRequest(
            address=address, template=template, base_url="http://keepq", caller=CALLER, **options
        )

    def deploy(self, template, name="shop", **options):
        return self.wait(self.service.deploy(self.request(template, name, **options))).stack

    def delete(self, name="shop"):
        return self.wait(self.service.delete(Address(ACCOUNT, REGION, name)))

    def names(self):
        return {url.rpartition("/")[2] for url in self.sqs.list_queues().get("QueueUrls", [])}

    def bodies(self, name):
        return [each["Body"] for each in self.sqs.receive_message(QueueUrl=name)["Messages"]]


@pytest.fixture
def stacks(start_server):
    return Stacks(start_server())


def test_a_preview_names_what_the_deploy_then_makes(stacks):
    first = stacks.deploy(queue(logical_id="J" * 100)).resources["J" * 100]
    assert len(first.generated_name) == 80
    fifo = queue("Properties: {FifoQueue: true, DelaySeconds: 1}", "J" * 100)
    [change] = stacks.wait(stacks.service.preview(stacks.request(fifo))).changes
    assert (change.action, change.replacement) == ("Modify", True)
    assert change.properties == (("FifoQueue", None, True, True), ("DelaySeconds", None, 1, False))
    assert stacks.names() == {first.generated_name}

    stacks.deploy(fifo)
    stacks.deploy(fifo.replace("DelaySeconds: 1", "DelaySeconds: 2"))
    [name] = stacks.names()
    assert change.physical_id.endswith(f"/{name}")
    assert (len(name), name[-5:]) == (80, ".fifo")


def test_an_update_leaves_a_queue_with_messages_and_its_dead_letter_queue(stacks):
    redrive = "RedrivePolicy: {deadLetterTargetArn: !GetAtt Dead.Arn, maxReceiveCount: 2}"
    others = "  Dead: {Type: AWS::SQS::Queue}\n  Empty: {Type: AWS::SQS::Queue}"
    made = stacks.deploy(queue(f"Properties: {{{redrive}}}") + others).resources
    jobs, dead = made["Jobs"].generated_name, made["Dead"].generated_name
    stacks.sqs.send_message(QueueUrl=jobs, MessageBody="kept")
    notices = stacks.deploy(OTHER).notices
    assert f"the queue {jobs} is left outside the stack" in notices[0].text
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
    assert stacks.delete() is None
    with pytest.raises(ValidationError, match=r"Resources.Jobs: this queue already exists"):
        stacks.deploy(queue(replaced % "old") + "  More: {Type: AWS::SQS::Queue}")
    assert stacks.names() == {"old", "kept"}


def test_an_export_in_use_cannot_change_or_go(stacks):
    exporting = queue() + "Outputs: {Name: {Value: %s, Export: {Name: shared}}}"
    stacks.deploy(exporting % "first")
    stacks.deploy(queue("Properties: {QueueName: !ImportValue shared}"), "user")
    assert "first" in stacks.names()
    with pytest.raises(ValidationError, match="shared cannot be updated as it is in use by user"):
        stacks.deploy(exporting % "second")
    with pytest.raises(ValidationError, match="shared cannot be deleted"):
        stacks.delete()
    with pytest.raises(ValidationError, match="already exported by stack shop"):
        stacks.deploy(exporting % "third", "rival")
    stacks.delete("user")
    stacks.delete()
    assert stacks.names() == set()


def test_templates_and_parameters_are_not_stored_in_the_clear(stacks):
    template = queue() + "# marker\nParameters: {P: {Type: String}}\nOutputs: {O: {Value: !Ref P}}"
    stack = stacks.deploy(template, parameters={"P": "hunter22"})
    documents = stacks.wait(stacks.service.core.store.catalog_read(0)).changed
    assert not any(word in each.body for word in (b"hunter22", b"marker") for each in documents)
    contents = stacks.service.contents(stack)
    assert (contents.template, contents.outputs["O"].value) == (template, "hunter22")
