"""AssumeRole, and the ways in which it must not give more than an admin granted."""

import pytest

from tests.services.iam.support import (
    ACCOUNT,
    AWS_POLICY,
    LAMBDA,
    assume,
    grant,
    make_role,
    remove_role,
    trusting,
)
from tests.support.accounts import (
    ADMIN_KEY,
    HOME,
    OTHER,
    Key,
    allow,
    deny,
    policy,
    refused,
    set_policy,
)
from tests.support.functions import create, refusal
from tests.support.processes import run_keepq

BOOTSTRAP_ROLE = f"arn:aws:iam::{HOME}:role/cdk-hnb659fds-deploy-role-{HOME}-us-east-1"


@pytest.fixture
def server(start_server):
    return start_server(admin_key=ADMIN_KEY, allow_code_upload=True)


@pytest.fixture
def iam(server):
    return server.client("iam")


def keys_command(server, credentials, tmp_path, *arguments):
    env = {name.upper(): value for name, value in credentials.items()}
    return run_keepq("access-key", *arguments, "--endpoint", server.url, cwd=tmp_path, env=env)


def test_the_trust_policy_and_the_callers_own_decide_who_assumes(server, iam):
    keys = {
        "plain": Key(server),
        "narrow": Key(server, allow("sqs:*")),
        "allowed": Key(server, allow("sts:AssumeRole")),
        "denied": Key(server, allow(), deny("sts:AssumeRole")),
        "stranger": Key(server, account=OTHER),
        "narrow stranger": Key(server, allow("sqs:*"), account=OTHER),
    }
    clients = {name: key.client("sts") for name, key in keys.items()}
    named = {"AWS": [keys[each].arn for each in ("narrow", "denied", "narrow stranger")]}
    secret = {"StringEquals": {"sts:ExternalId": "sesame"}}
    arn = make_role(iam, "r", LAMBDA)
    for trust, options, admitted in [
        (trusting(LAMBDA), {}, []),
        (trusting(ACCOUNT), {}, ["plain", "allowed"]),
        (trusting(named), {}, ["narrow"]),
        (trusting({"AWS": "*"}), {}, ["plain", "allowed", "stranger"]),
        (trusting({"AWS": OTHER}, Condition=secret), {}, []),
        (trusting({"AWS": OTHER}, Condition=secret), {"ExternalId": "sesame"}, ["stranger"]),
    ]:
        iam.update_assume_role_policy(RoleName="r", PolicyDocument=trust)
        for name, sts in clients.items():
            if name in admitted:
                assume(sts, arn, **options)
            else:
                assert refusal(assume, sts, arn, **options).startswith("403"), (trust, name)
    assert refusal(assume, clients["plain"], arn + "2").startswith("403 AccessDenied")


def test_a_session_has_what_its_role_its_boundary_and_its_own_policy_all_allow(server, iam):
    url = server.client("sqs").create_queue(QueueName="jobs")["QueueUrl"]
    arn = make_role(iam, "r", ACCOUNT, allow(["sqs:SendMessage", "sqs:ReceiveMessage"]))
    sts = server.client("sts")
    whole = server.client("sqs", **assume(sts, arn))
    own_policy = policy(allow(["sqs:SendMessage", "sqs:PurgeQueue"]))
    narrowed = server.client("sqs", **assume(sts, arn, Policy=own_policy))

    narrowed.send_message(QueueUrl=url, MessageBody="a")
    assert "no session policy" in refusal(narrowed.receive_message, QueueUrl=url)
    assert "no identity-based policy" in refusal(narrowed.purge_queue, QueueUrl=url)
    [message] = whole.receive_message(QueueUrl=url, AttributeNames=["SenderId"])["Messages"]
    role_id = iam.get_role(RoleName="r")["Role"]["RoleId"]
    assert message["Attributes"]["SenderId"] == f"{role_id}:visit"

    # A grant to the account leaves it to the role. Not even an admin's session may undo a Deny.
    set_policy(server.client("sqs"), url, allow(Principal=ACCOUNT))
    assert "no identity-based policy" in refusal(whole.list_queue_tags, QueueUrl=url)
    with refused():
        set_policy(whole, url)
    set_policy(server.client("sqs"), url, allow(Principal={"AWS": arn}))
    whole.list_queue_tags(QueueUrl=url)

    boundary = AWS_POLICY + "AmazonSQSReadOnlyAccess"
    iam.put_role_permissions_boundary(RoleName="r", PermissionsBoundary=boundary)
    assert "no permissions boundary" in refusal(whole.receive_message, QueueUrl=url)


def test_a_session_is_an_admins_only_if_its_caller_was(server, iam, tmp_path):
    everything = make_role(iam, "all", ACCOUNT, allow())
    narrow = make_role(iam, "narrow", ACCOUNT, allow("lambda:*"))
    plain, admin = Key(server), server.client("sts")
    once = assume(plain.client("sts"), everything)
    twice = assume(server.client("sts", **once), everything)

    for credentials in (once, twice):
        assert "only admins" in refusal(grant, server.client("iam", **credentials), "all", allow())
        assert "admin key" in refusal(create, server.client("lambda", **credentials))
    assert "is not an admin" in keys_command(server, twice, tmp_path, "list").stderr
    assert "only admins" in refusal(make_role, plain.client("iam"), "mine", ACCOUNT)

    assert keys_command(server, assume(admin, everything), tmp_path, "list").returncode == 0
    deployer = assume(admin, narrow)
    assert "is not an admin" in keys_command(server, deployer, tmp_path, "list").stderr
    functions = server.client("lambda", **deployer)
    create(functions)
    assert "iam:PutRolePolicy" in refusal(
        grant, server.client("iam", **deployer), "narrow", allow()
    )

    # The function's role comes to exist, so its code is now a way to that role's rights.
    make_role(iam, "worker", LAMBDA, allow())
    assert "iam:PassRole" in refusal(create, functions, "g")
    assert "iam:PassRole" in refusal(functions.update_function_configuration, FunctionName="f")


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_a_session_ends_with_its_key_its_role_and_its_time(server, iam):
    arn, key = make_role(iam, "r", ACCOUNT, allow()), Key(server)
    first = assume(key.client("sts"), arn)
    chained = server.client("sqs", **assume(server.client("sts", **first), arn))
    brief = server.client("sqs", **assume(server.client("sts"), arn, DurationSeconds=900))
    lasting = server.client("sqs", **assume(server.client("sts"), arn))
    assert "MaxSessionDuration" in refusal(assume, server.client("sts"), arn, DurationSeconds=3601)
    for client in (chained, brief, lasting):
        client.list_queues()

    key.revoke()
    assert refusal(chained.list_queues).startswith("403 InvalidClientTokenId")
    server.advance(900)
    assert refusal(brief.list_queues).startswith("403 ExpiredToken")
    remove_role(iam, "r")
    make_role(iam, "r", ACCOUNT, allow())
    assert "its role has been deleted" in refusal(lasting.list_queues)


def test_a_bootstrap_role_gives_the_caller_its_own_rights(server):
    key = Key(server, allow("sqs:ListQueues"))
    credentials = assume(key.client("sts"), BOOTSTRAP_ROLE)
    sqs = server.client("sqs", **credentials)
    sqs.list_queues()
    assert key.arn in refusal(sqs.create_queue, QueueName="jobs")
    create(server.client("lambda", **assume(server.client("sts"), BOOTSTRAP_ROLE)))
    with refused():
        assume(Key(server, account=OTHER).client("sts"), BOOTSTRAP_ROLE)


def test_a_session_from_before_the_first_key_ends_with_that_key(start_server, tmp_path):
    server = start_server()
    arn = make_role(server.client("iam"), "r", ACCOUNT, allow())
    credentials = assume(server.client("sts"), arn)
    sts = server.client("sts", **credentials)
    assert sts.get_caller_identity()["Arn"] == f"arn:aws:sts::{HOME}:assumed-role/r/visit"

    assert keys_command(server, {}, tmp_path, "create", "--admin").returncode == 0
    assert refusal(sts.get_caller_identity).startswith("403 InvalidClientTokenId")


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_a_session_holds_on_every_node_and_follows_its_role_there(start_server, tmp_path):
    here, there = (start_server(admin_key=ADMIN_KEY, data=tmp_path) for _ in range(2))
    arn = make_role(here.client("iam"), "r", ACCOUNT, allow())
    sqs = there.client("sqs", **assume(Key(here).client("sts"), arn))
    url = sqs.create_queue(QueueName="jobs")["QueueUrl"]
    grant(here.client("iam"), "r", deny())
    assert "explicit deny" in refusal(sqs.list_queue_tags, QueueUrl=url)


def test_roles_are_in_the_callers_region_and_listed_under_an_arn_without_one(server, iam):
    role = make_role(iam, "visitor", ACCOUNT)
    here = {"StringEquals": {"aws:RequestedRegion": "us-east-1"}}
    key = Key(server, allow(Resource=f"arn:aws:iam::{HOME}:role/*", Condition=here))
    assume(key.client("sts"), role)
    assert [each["Arn"] for each in key.client("iam").list_roles()["Roles"]] == [role]
    with refused():
        key.client("iam").list_policies()
