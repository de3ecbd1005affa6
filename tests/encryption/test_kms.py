"""SSE-KMS: named keys, and what waits while one is disabled."""

import json
from urllib.request import Request, urlopen

import pytest

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.resources.core import Core
from keepq.services.sqs.service import Sqs
from keepq.store.sqlite import SqliteStore
from tests.support.mappings import Rig, write_config
from tests.support.sqs import ACCOUNT, Queue, bodies, redrive_to, refused
from tests.support.waiting import eventually

KEY = "alias/app"
DISABLED = "KMS.DisabledException"


def change(server, verb, key_id=KEY):
    url = f"{server.url}/_keepq/api/encryption-keys/{verb}"
    body = json.dumps({"KeyId": key_id}).encode()
    urlopen(Request(url, body, {"Content-Type": "application/json"})).close()


def receive_counts(messages):
    return [int(each["Attributes"]["ApproximateReceiveCount"]) for each in messages]


@pytest.fixture
def rig(start_server):
    """`queue` has the key, and `other` takes its dead letters after one receive."""
    rig = Rig(start_server(frozen=True))
    dead = Queue.create(rig.queue.sqs, "other")
    Queue.create(rig.queue.sqs, "jobs", KmsMasterKeyId=KEY, RedrivePolicy=redrive_to(dead.arn))
    return rig


def test_messages_stay_readable_across_rotations(rig):
    for text in ("first", "second"):
        rig.queue.send(text)
        change(rig.server, "rotate")
    assert bodies(rig.queue.receive()) == ["first", "second"]


def test_a_disabled_key_refuses_sends_and_receives_and_costs_nothing(rig):
    rig.queue.send("kept")
    change(rig.server, "disable", f"arn:aws:kms:eu-west-1:{ACCOUNT}:{KEY}")
    for call in (lambda: rig.queue.send("no"), lambda: rig.queue.fill("no"), rig.queue.receive):
        with refused(DISABLED, KEY):
            call()
    [shown] = rig.peek()
    assert (shown["Body"], shown["Unreadable"], shown["ReceiveCount"]) == (None, "locked", 0)

    change(rig.server, "enable")
    messages = rig.queue.receive()
    assert (bodies(messages), receive_counts(messages)) == (["kept"], [1])


def test_a_key_can_be_disabled_before_its_first_use(rig):
    change(rig.server, "disable")
    with refused(DISABLED):
        rig.queue.send("no")


def test_a_message_stays_locked_after_its_queue_changes_key(rig):
    for key_id, text in [("", "ahead"), (KEY, "locked"), ("alias/next", "behind")]:
        rig.queue.set(KmsMasterKeyId=key_id)
        rig.queue.send(text)
    change(rig.server, "disable")

    assert bodies(rig.queue.receive()) == ["ahead"]
    with refused(DISABLED, KEY):
        rig.queue.receive(VisibilityTimeout=0)

    change(rig.server, "enable")
    messages = rig.queue.receive()
    assert (bodies(messages), receive_counts(messages)) == (["locked", "behind"], [1, 1])


def test_a_locked_message_is_not_dead_lettered_and_a_locked_dead_letter_waits_to_move(rig):
    rig.queue.send("kept")
    rig.queue.receive(VisibilityTimeout=0)
    rig.queue.set(SqsManagedSseEnabled="true")
    change(rig.server, "disable")
    with refused(DISABLED):
        rig.queue.receive()
    assert rig.other.counts() == (0, 0, 0)

    change(rig.server, "enable")
    assert rig.queue.receive() == []
    change(rig.server, "disable")
    with refused(DISABLED):
        rig.other.receive()
    rig.queue.sqs.start_message_move_task(SourceArn=rig.other.arn)
    assert not rig.queue.receive()
    [task] = rig.queue.sqs.list_message_move_tasks(SourceArn=rig.other.arn)["Results"]
    assert (task["Status"], rig.other.counts()) == ("RUNNING", (1, 0, 0))

    change(rig.server, "enable")
    assert bodies(eventually(rig.queue.receive)) == ["kept"]


def test_a_mapping_notes_a_failure_then_says_once_that_it_waits_for_its_key(
    start_server, endpoint, tmp_path, caplog
):
    config = write_config(tmp_path, endpoint, queue=f'kms_master_key_id = "{KEY}"')
    rig = Rig(start_server(config=config, frozen=True))
    rig.queue.send("kept")
    running = endpoint.next()
    change(rig.server, "disable")
    running.fail()
    assert endpoint.is_quiet()
    rig.server.advance(600)
    assert endpoint.is_quiet()
    [warning] = [each for each in caplog.records if each.levelname in ("WARNING", "ERROR")]
    assert "under a disabled key" in warning.getMessage()

    change(rig.server, "enable")
    again = endpoint.next()
    assert (again.bodies, again.receive_counts) == (["kept"], [2])
    assert rig.peek()[0]["LastError"]


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_another_node_finds_a_new_key_a_new_version_and_an_enabling_at_once(start_server, tmp_path):
    one, two = (Rig(start_server(data=tmp_path)) for _ in range(2))
    Queue.create(one.queue.sqs, "jobs", KmsMasterKeyId=KEY)
    for verb in ("rotate", "disable", "rotate"):
        one.queue.send(verb)
        assert bodies(two.queue.receive()) == [verb]
        change(one.server, verb)
        change(one.server, "enable")


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_a_data_key_lasts_for_the_reuse_period_and_each_account_has_its_own(store_kind):
    clock = Clock(frozen=True)
    store = SqliteStore(None, clock)
    sqs = Sqs(Core(store, clock, Limits(), account=ACCOUNT, region="us-east-1"))
    await sqs.core.master_key.unlock()
    vault = sqs.payloads.vault

    async def data_key_after(ms):
        clock.advance(ms)
        return vault.encrypt(await vault.named_key_id(ACCOUNT, KEY, 60), "id", b"").data[:20]

    first = await data_key_after(0)
    assert await data_key_after(59_999) == first
    second = await data_key_after(1)
    await sqs.core.keyring.rotate(ACCOUNT, KEY)
    assert len({first, second, await data_key_after(0)}) == 3

    arn = f"arn:aws:kms:us-east-1:{ACCOUNT}:{KEY}"
    await sqs.core.keyring.set_enabled(ACCOUNT, arn, enabled=False)
    assert not vault.is_disabled(await vault.named_key_id("111122223333", arn, 60))
    await store.close()
