"""A kind that no service has, to show that a `Kind` is all that a new one needs."""

import json
from dataclasses import replace

import pytest
from msgspec import Struct, structs

from keepq.auth.policies import parse_function_policy
from keepq.base.address import Address, Caller
from keepq.base.clock import Clock
from keepq.base.errors import AccessDenied, AwsError, ResourceNotFoundException
from keepq.base.limits import Limits
from keepq.resources.core import Core
from keepq.resources.kinds import Kind, Resources
from keepq.resources.tags import TAGS_MAX, TagRules
from keepq.store.sqlite import SqliteStore
from tests.support.accounts import ADMIN_KEY, HOME, OTHER

EAST, WEST = "us-east-1", "us-west-2"
ADMIN = Caller(
    account=HOME,
    region=EAST,
    principal_id=ADMIN_KEY[0],
    arn=f"arn:aws:iam::{HOME}:user/admin",
    kind="key",
    admin=True,
)
USER = structs.replace(ADMIN, admin=False)
OUTSIDER = structs.replace(ADMIN, account=OTHER)
A = Address(HOME, EAST, "a")


class Alarm(Struct, frozen=True):
    tags: dict[str, str] = {}
    policy: str | None = None
    declaration: str | None = None


class WrongRegion(AwsError):
    pass


ALARM = Kind(
    name="alarm",
    document=Alarm,
    action_prefix="alarms",
    arn=lambda address: address.arn("alarms"),
    not_found=lambda address: ResourceNotFoundException(f"No {address.name}."),
    policy=lambda entry: entry.value.policy and parse_function_policy(entry.value.policy),
    shareable_actions={"Read"},
    tags=TagRules(too_many=lambda: AwsError("Too many.")),
)


def policy(effect, action="*", **elements):
    statement = {"Effect": effect, "Action": action, "Resource": "*"}
    return json.dumps({"Statement": statement | elements})


def core_on(store):
    return Core(store, Clock(), Limits(), account=HOME, region=EAST, admin_key=ADMIN_KEY)


@pytest.fixture
async def core():
    store = SqliteStore(None, Clock())
    yield core_on(store)
    await store.close()


@pytest.fixture
def alarms(core):
    return Resources(core, ALARM)


async def put(alarms, address, **fields):
    await alarms.catalog.write(alarms.collection.put(address, Alarm(**fields)))


async def test_a_region_sees_its_own_the_declared_and_the_global(alarms):
    await put(alarms, A)
    await put(alarms, Address(HOME, EAST, "declared"), declaration="file")
    await put(alarms, Address(HOME, EAST, "shadowed"), declaration="file")
    await put(alarms, Address(HOME, WEST, "shadowed"))
    await put(alarms, Address(HOME, "", "global"))
    await put(alarms, Address(OTHER, WEST, "foreign"))

    async def seen_from_west():
        found = await alarms.find_all(structs.replace(USER, region=WEST), "List")
        return {each.address.name: each.address.region for each in found}

    assert await seen_from_west() == {"declared": EAST, "shadowed": WEST, "global": ""}
    await alarms.save(alarms.declared(HOME, "declared"), declaration=None)
    await alarms.catalog.write(alarms.get(Address(HOME, WEST, "shadowed")).removed())
    assert await seen_from_west() == {"shadowed": EAST, "global": ""}


@pytest.mark.parametrize("method", ["find", "find_cached"])
async def test_to_another_account_a_missing_resource_is_a_forbidden_one(alarms, method):
    find = getattr(alarms, method)
    with pytest.raises(ResourceNotFoundException):
        await find(USER, A, "Read")
    with pytest.raises(AccessDenied) as missing:
        await find(OUTSIDER, A, "Read")
    await put(alarms, A, policy=policy("Deny", Principal="*"))
    with pytest.raises(AccessDenied) as forbidden:
        await find(OUTSIDER, A, "Read")
    assert missing.value.message == forbidden.value.message

    await put(alarms, A, policy=policy("Allow", Principal="*"))
    assert (await find(OUTSIDER, A, "Read")).address == A
    assert not alarms.permits(OUTSIDER, A, "Read", "Delete")


async def test_the_cached_look_up_asks_the_store_before_it_refuses(core, alarms):
    other_node = Resources(core_on(core.store), ALARM)
    await put(other_node, A)
    await alarms.find_cached(USER, A, "Read")
    await put(other_node, A, policy=policy("Allow", Principal="*"))

    assert (await alarms.find_cached(USER, A, "Read")).value.policy is None
    assert (await alarms.find_cached(OUTSIDER, A, "Read")).value.policy is not None


async def test_only_a_declared_resource_is_in_reach_from_another_region(core):
    alarms = Resources(core, replace(ALARM, wrong_region=lambda *_: WrongRegion("")))
    far = structs.replace(USER, region=WEST)
    await put(alarms, A)
    with pytest.raises(WrongRegion):
        await alarms.find_cached(far, A, "Read")
    await put(alarms, A, declaration="file")
    assert (await alarms.find_cached(far, A, "Read")).address == A


async def test_only_the_accounts_admin_gets_past_a_deny_to_edit_the_policy(alarms):
    await put(alarms, A, policy=policy("Deny", Principal="*"))

    edits = [alarms.policy_editor(caller, A) for caller in (ADMIN, USER, OUTSIDER)]

    assert [alarms.permits(caller, A, "SetPolicy") for caller in edits] == [True, False, False]
    assert not alarms.permits(ADMIN, A, "Read")


async def test_tags_are_merged_limited_and_seen_by_policies(alarms):
    await put(alarms, A, tags={"team": "blue", "old": ""})
    of_red = {"StringEquals": {"aws:ResourceTag/team": "red"}}
    red = structs.replace(USER, policy=policy("Allow", Condition=of_red))
    assert not alarms.permits(red, A, "Read")

    await alarms.tag(USER, A, {"team": "red"})
    await alarms.untag(red, A, ["old", "unknown"])
    with pytest.raises(AwsError, match="Too many"):
        await alarms.tag(red, A, {str(number): "" for number in range(TAGS_MAX)})

    assert await alarms.tags(red, A) == {"team": "red"}


async def test_tags_on_a_new_resource_need_the_right_to_tag(alarms):
    creator = structs.replace(USER, policy=policy("Allow", "alarms:Create"))
    alarms.check_create(creator, A, "Create", {})
    with pytest.raises(AccessDenied, match="alarms:TagResource"):
        alarms.check_create(creator, A, "Create", {"team": "red"})
