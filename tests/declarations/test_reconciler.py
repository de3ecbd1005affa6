"""Several owners, dry runs and extra writes, with specs that come from no file."""

import pytest
from msgspec.structs import replace

from keepq.base.address import Address
from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.resources.core import Core
from keepq.resources.plans import Owner, SpecError, Specs
from keepq.services.events.declarations import RuleSpec
from keepq.services.events.documents import RuleDeclaration, Target
from keepq.services.lambda_.documents import (
    EventSourceMapping,
    FunctionDeclaration,
    Program,
    Upload,
)
from keepq.services.reconciler import Reconciler
from keepq.services.registry import Services
from keepq.services.sns.declarations import SubscriptionSpec
from keepq.services.sns.documents import TopicDeclaration
from keepq.services.sqs.documents import QueueDeclaration
from keepq.store.sqlite import SqliteStore

ACCOUNT, REGION = "000000000000", "us-east-1"
FILE = Owner(ACCOUNT, REGION)
ONE, TWO = Owner(ACCOUNT, REGION, "the stack one"), Owner(ACCOUNT, REGION, "the stack two")
ZIP = Upload("python3.12", "app.handler", "ab" * 32, 3)


def at(name):
    return Address(ACCOUNT, REGION, name)


def app(name, **attributes):
    """One of each kind, with a rule on the default bus, which nobody owns."""
    queue = at(name).arn("sqs")
    program = Program(code=ZIP, environment={"TOKEN": "hunter2"})
    rule = RuleDeclaration(name=name, pattern='{"a": [1]}', targets=(Target(id="q", arn=queue),))
    function_arn = at(f"function:{name}").arn("lambda")
    specs = {
        "queue": QueueDeclaration(name=name, attributes=attributes),
        "function": FunctionDeclaration(name, program),
        "mapping": EventSourceMapping(queue_arn=queue, function_arn=function_arn),
        "topic": TopicDeclaration(name=name),
        "subscription": SubscriptionSpec(topic_arn=at(name).arn("sns"), target_arn=queue),
        "rule": RuleSpec("default", rule),
    }
    return Specs("app", {kind: {kind.title(): spec} for kind, spec in specs.items()})


@pytest.fixture
async def core():
    clock = Clock()
    core = Core(SqliteStore(None, clock), clock, Limits(), account=ACCOUNT, region=REGION)
    await core.master_key.unlock(file=None, data=None)
    await core.store.blob_write(ZIP.sha256, b"zip")
    yield core
    await core.store.close()


@pytest.fixture
def apply(core):
    reconciler = Reconciler(core, Services(core).sqs.drops)

    async def apply(owner, specs, **options):
        return list(map(str, (await reconciler.reconcile(owner, specs, **options)).changes))

    return apply


async def documents(core):
    return {each.key: each.body for each in (await core.store.catalog_read(0)).changed}


async def test_each_owner_removes_only_its_own(apply):
    owners = {"one": ONE, "two": TWO, "file": FILE}
    for name, owner in owners.items():
        assert len(await apply(owner, app(name))) == 6
        assert await apply(owner, app(name)) == []
    for name, owner in owners.items():
        assert await apply(owner, Specs("app")) == [
            f"keep queue {name}: it is no longer declared, but stays with its messages"
            if owner.is_config_file
            else f"delete queue {name}",
            f"delete function {name}",
            f"delete mapping from {name} to {name}",
            f"delete subscription of {name} to {name}",
            f"keep topic {name}: it is no longer declared, but stays"
            if owner.is_config_file
            else f"delete topic {name}",
            f"delete rule default/{name}",
        ]
        assert await apply(owner, Specs("app")) == []


@pytest.mark.parametrize(("first", "second"), [(ONE, TWO), (ONE, FILE), (FILE, ONE)])
async def test_no_owner_takes_what_another_has(core, apply, first, second):
    await apply(first, app("jobs"))
    before = await documents(core)
    for kind in ("queue", "function", "mapping", "topic", "subscription", "rule"):
        taken = Specs("app", {kind: app("jobs").of(kind)})
        with pytest.raises(SpecError, match=f"app: {kind.title()}: .* belongs to {first.name}"):
            await apply(second, taken)
    assert await documents(core) == before


async def test_another_owners_resources_are_regional_and_get_no_grant(core, apply):
    await apply(ONE, app("jobs", DelaySeconds="5"))
    assert await apply(ONE, app("jobs")) == ["update queue jobs: delay_seconds 5 -> 0"]
    stored = {key.kind: body for key, body in (await documents(core)).items()}
    assert all(b'"declaration":null' in stored[k] for k in ("queue", "function", "topic", "rule"))
    assert b'"declared":false' in stored["mapping"]
    assert b'"granted_arns":[]' in stored["subscription"]
    assert not any(b"hunter2" in body for body in (await documents(core)).values())


async def test_extra_writes_share_the_transaction_and_are_made_again_after_a_conflict(core, apply):
    records = core.catalog.collection("record", int)
    tries = []

    def record():
        tries.append(core.catalog.holds_any("queue"))
        put = records.put(at("applied"), len(tries))
        return [replace(put, expected_version=404) if len(tries) == 2 else put]

    before = await documents(core)
    planned = await apply(FILE, app("jobs"), dry_run=True, extra=record)
    assert await documents(core) == before
    assert await apply(FILE, app("jobs"), extra=record) == planned
    assert tries == [False, False, False]
    assert records.get(at("applied")).value == 3


async def test_a_stack_declares_what_becomes_of_events_and_can_drop_it(apply):
    def function(**settings):
        spec = FunctionDeclaration("f", Program(code=ZIP), **settings)
        return Specs("app", {"function": {"F": spec}})

    specs = function(dead_letter_arn=at("dead").arn("sqs"))
    assert await apply(ONE, specs) == ["create function f"]
    assert await apply(ONE, specs) == []
    [change] = await apply(ONE, function())
    assert "dead_letter" in change
    with pytest.raises(SpecError, match="not a standard queue or topic"):
        await apply(ONE, function(dead_letter_arn=at("dead.fifo").arn("sqs")))
