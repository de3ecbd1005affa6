# ruff: noqa: F811

from keepq.resources.plans import Specs
from keepq.services.kms.declarations import AliasSpec, KeySpec
from tests.declarations.test_reconciler import ONE, apply, core  # noqa: F401
from tests.support.accounts import HOME
from tests.support.functions import refusal


def test_a_key_locks_the_queues_that_name_it_and_its_deletion_can_be_undone(server, sqs):
    kms = server.client("kms")
    key = kms.create_key(Description="orders")["KeyMetadata"]
    named = {"KeyId": key["KeyId"]}
    kms.create_alias(AliasName="alias/orders", TargetKeyId=key["Arn"])
    assert kms.describe_key(KeyId="alias/orders")["KeyMetadata"] == key
    urls = [
        sqs.create_queue(QueueName=f"q{n}", Attributes={"KmsMasterKeyId": name})["QueueUrl"]
        for n, name in enumerate([key["KeyId"], key["Arn"], "alias/orders"])
    ]
    for url in urls:
        sqs.send_message(QueueUrl=url, MessageBody="kept")

    kms.schedule_key_deletion(**named, PendingWindowInDays=7)
    kms.delete_alias(AliasName="alias/orders")
    assert kms.describe_key(**named)["KeyMetadata"]["KeyState"] == "PendingDeletion"
    assert "is pending deletion" in refusal(kms.enable_key, **named)
    for url in urls:
        assert "is disabled" in refusal(sqs.receive_message, QueueUrl=url)

    kms.cancel_key_deletion(**named)
    kms.enable_key(**named)
    for url in urls:
        assert sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"] == "kept"
    assert "is reserved" in refusal(kms.create_alias, AliasName="orders", TargetKeyId=key["Arn"])
    assert "only what encrypts a queue" in refusal(kms.create_key, KeySpec="RSA_2048")
    assert "[endpoints]" in refusal(kms.encrypt, **named, Plaintext=b"a")


async def test_a_stacks_key_outlives_it_and_can_be_declared_again(core, apply):
    declared = {
        "kms-key": {"Key": KeySpec(key_id="one")},
        "kms-alias": {"Alias": AliasSpec(name="alias/a", key_id="one")},
    }
    await apply(ONE, Specs("app", declared))
    assert await apply(ONE, Specs("app", declared)) == []
    key_id = await core.vault.named_key_id(HOME, "alias/a", 300)
    assert core.keyring.by_id[key_id].address.name == "one"
    payload = core.vault.encrypt(key_id, "id", b"kept")

    await apply(ONE, Specs("app"))
    assert list(core.keyring.aliases) == []
    assert await core.vault.decrypt("id", payload) == b"kept"
    await apply(ONE, Specs("app", declared))
    assert await core.vault.named_key_id(HOME, "alias/a", 300) == key_id
