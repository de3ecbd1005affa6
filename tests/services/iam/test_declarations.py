"""Roles and policies as a stack declares them."""

import pytest
from msgspec.structs import replace

from keepq.auth.authorizer import AccessRequest, Resource
from keepq.resources.plans import SpecError, Specs
from keepq.services.iam.declarations import InlinePolicySpec, ManagedPolicySpec, RoleSpec
from keepq.services.lambda_.documents import LATEST, Function, FunctionDeclaration, Program
from tests.declarations.test_reconciler import ONE, TWO, ZIP, apply, at, core  # noqa: F401
from tests.services.iam.support import AWS_POLICY, trusting
from tests.support.accounts import HOME, allow, arn, policy
from tests.support.functions import ROLE

# ruff: noqa: F811

SCHEDULER = "scheduler.amazonaws.com"
WORKER = RoleSpec(
    name="worker",
    trust_policy=trusting({"Service": SCHEDULER}),
    inline_policies={"own": policy(allow("sqs:SendMessage"))},
    managed_policy_arns=(AWS_POLICY + "AmazonSQSReadOnlyAccess",),
)


def specs(**by_kind):
    return Specs("app", {kind.replace("_", "-"): {kind: spec} for kind, spec in by_kind.items()})


def rights(core):
    core.keys.required = True
    schedule = f"arn:aws:scheduler:us-east-1:{HOME}:schedule/default/nightly"
    caller = core.roles.service_caller(SCHEDULER, ROLE, schedule)
    return caller and [
        action
        for action in ("SendMessage", "ListQueueTags", "PurgeQueue", "DeleteQueue")
        if not core.authorizer.refusal(
            AccessRequest(caller, f"sqs:{action}", Resource(arn("jobs"), HOME))
        )
    ]


async def test_two_stacks_share_a_role_and_each_takes_back_only_its_own(core, apply):
    on_worker = {"name": "extra", "role_names": ("worker",)}
    inline = InlinePolicySpec(document=policy(allow("sqs:PurgeQueue")), **on_worker)
    managed = ManagedPolicySpec(document=policy(allow("sqs:DeleteQueue")), **on_worker)
    extras = specs(role_policy=inline, managed_policy=managed)
    with pytest.raises(SpecError, match="there is no role worker"):
        await apply(TWO, extras)
    assert rights(core) is None

    await apply(ONE, specs(role=WORKER))
    await apply(TWO, extras)
    assert await apply(ONE, specs(role=WORKER)) == await apply(TWO, extras) == []
    assert rights(core) == ["SendMessage", "ListQueueTags", "PurgeQueue", "DeleteQueue"]
    with pytest.raises(SpecError, match="belongs to the stack one"):
        await apply(TWO, specs(role=WORKER))

    await apply(ONE, specs(role=replace(WORKER, inline_policies={}, managed_policy_arns=())))
    assert rights(core) == ["PurgeQueue", "DeleteQueue"]
    await apply(TWO, specs(managed_policy=replace(managed, document=inline.document)))
    assert rights(core) == ["PurgeQueue"]

    await apply(ONE, specs())
    assert rights(core) == []
    await apply(ONE, specs(role=WORKER))
    assert rights(core) == ["SendMessage", "ListQueueTags"]


async def test_a_declared_function_has_a_role_and_tags(core, apply):
    bare = FunctionDeclaration("f", Program(code=ZIP))
    functions = core.catalog.collection("function", Function)

    def declared():
        function = functions.get(at("f")).value
        latest = function.versions[LATEST]
        return latest.role.rpartition("/")[2], function.tags

    whole = replace(bare, role=ROLE, tags={"a": "b"})
    await apply(ONE, specs(function=whole))
    assert declared() == ("worker", {"a": "b"})
    await apply(ONE, specs(function=bare))
    assert declared() == ("keepq", {})
