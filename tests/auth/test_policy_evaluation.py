import json

import pytest
from msgspec import structs

from keepq.auth.authorizer import AccessRequest, Decision, Resource, decide, tagging_context
from keepq.auth.conditions import is_arn_like, is_like
from keepq.auth.policies import parse_identity_policy, parse_queue_policy
from keepq.base.address import Address, Caller, Origin, function_caller
from keepq.base.errors import InvalidAttributeValue, InvalidParameterValue
from tests.support.accounts import HOME, OTHER, allow, arn, deny, policy

NOW_MS = 1_893_456_000_000  # 2030-01-01
TOPIC = f"arn:aws:sns:us-east-1:{OTHER}:news"


def key(account, **fields):
    user = f"arn:aws:iam::{account}:user/AKIA1"
    return Caller(
        account=account, region="us-east-1", principal_id="AKIA1", arn=user, kind="key", **fields
    )


CALLERS = {
    "key": key(OTHER, origin=Origin(secure=False, ip="::ffff:10.1.2.3", user_agent="Boto3/1.4")),
    "function": function_caller(Address(OTHER, "us-east-1", "work"), "eu-west-1"),
    "anonymous": structs.replace(key(HOME), kind="anonymous", arn="anonymous"),
    "service": structs.replace(
        key(OTHER), kind="service", arn="sns.amazonaws.com", origin=Origin(source_arn=TOPIC)
    ),
}


def allowed(caller, *statements, shareable=True):
    held = parse_queue_policy(policy(*statements)) if statements else None
    resource = Resource(arn("jobs"), HOME, held, {"Team": "blue", "Size": "7"})
    context = tagging_context({"a": "1", "b": "2"})
    request = AccessRequest(caller, "sqs:SendMessage", resource, shareable, context)
    return decide(request, NOW_MS) is Decision.ALLOWED


@pytest.mark.parametrize(
    ("identity", "resource", "at_home", "abroad"),
    [
        (None, None, True, False),
        (None, allow, True, True),
        (None, deny, False, False),
        (allow(), None, True, False),
        (allow(), allow, True, True),
        (allow(), deny, False, False),
        (allow("s3:*"), None, False, False),
        (allow("s3:*"), allow, True, False),
        (deny(), allow, False, False),
    ],
)
def test_one_allow_is_enough_at_home_and_abroad_it_takes_both(identity, resource, at_home, abroad):
    statements = [resource(Principal="*")] if resource else []
    text = identity and policy(identity)
    assert allowed(key(HOME, policy=text), *statements) == at_home
    assert allowed(key(OTHER, policy=text), *statements) == abroad


def test_a_deny_beats_an_allow_but_never_binds_an_unchecked_caller():
    both = allow(Principal="*"), deny(Principal="*")
    assert not allowed(key(OTHER), *both)
    assert not allowed(key(HOME, admin=True), *both)
    assert allowed(structs.replace(key(OTHER), kind="unchecked"), *both)


def test_no_policy_shares_an_action_that_is_the_owners_alone():
    assert not allowed(key(OTHER), allow(Principal="*"), shareable=False)


@pytest.mark.parametrize(
    ("principal", "covered"),
    [
        ("*", set(CALLERS)),
        ({"AWS": "*"}, set(CALLERS)),
        ({"AWS": OTHER}, {"key", "function"}),
        ({"AWS": f"arn:aws:iam::{OTHER}:root"}, {"key", "function"}),
        ({"AWS": f"arn:aws:iam::{OTHER}:user/AKIA1"}, {"key"}),
        ({"AWS": f"arn:aws:lambda:us-east-1:{OTHER}:function:work"}, {"function"}),
        ({"AWS": [HOME, f"arn:aws:iam::{OTHER}:user/AKIA2"]}, set()),
        ({"Service": "sns.amazonaws.com"}, {"service"}),
        ({"Service": "events.amazonaws.com", "Federated": OTHER}, set()),
    ],
)
def test_a_principal_covers_its_callers_and_its_not_form_the_rest(principal, covered):
    for name, caller in CALLERS.items():
        assert allowed(caller, allow(Principal=principal)) == (name in covered)
        assert allowed(caller, allow(NotPrincipal=principal)) == (name not in covered)


def test_signing_for_another_partition_does_not_shake_off_a_deny():
    caller = key(HOME)
    in_china = structs.replace(caller, arn=caller.arn.replace(":aws:", ":aws-cn:"))
    assert not allowed(in_china, deny(Principal={"AWS": caller.arn}))
    assert not allowed(in_china, deny(Principal={"AWS": f"arn:aws:iam::{HOME}:root"}))


def test_a_statement_without_a_principal_allows_nobody_and_denies_everybody():
    assert not allowed(key(OTHER), allow())
    assert not allowed(key(HOME), deny())


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({"Action": "SQS:send*"}, True),
        ({"Action": "sqs:Send?essage", "Resource": "arn:aws:sqs:*:*:j*"}, True),
        ({"Action": "sqs:SendMessageBatch"}, False),
        ({"Action": "*", "Resource": arn("Jobs")}, False),
        ({"NotAction": "sqs:Receive*", "NotResource": arn("other")}, True),
        ({"NotAction": "sqs:Send*"}, False),
        ({"Action": "*", "NotResource": "arn:*"}, False),
    ],
)
def test_actions_ignore_case_and_resources_do_not(elements, expected):
    assert allowed(key(OTHER), {"Effect": "Allow", "Principal": "*", **elements}) == expected


@pytest.mark.parametrize(
    ("caller", "operator", "name", "value", "expected"),
    [
        ("key", "StringEquals", "AWS:PrincipalAccount", [HOME, OTHER], True),
        ("key", "StringNotEquals", "aws:PrincipalAccount", [HOME, OTHER], False),
        ("key", "StringEquals", "aws:ResourceTag/team", "Blue", False),
        ("key", "StringEqualsIgnoreCase", "aws:ResourceTag/team", "Blue", True),
        ("key", "StringNotEqualsIgnoreCase", "aws:ResourceTag/team", "Blue", False),
        ("key", "StringLike", "aws:UserAgent", "Boto?/*", True),
        ("key", "StringNotLike", "aws:UserAgent", "curl/*", True),
        ("key", "ArnLike", "aws:PrincipalArn", "arn:aws:iam::*:user/*", True),
        ("key", "Bool", "aws:SecureTransport", False, True),
        ("function", "Bool", "aws:SecureTransport", "false", False),
        ("key", "IpAddress", "aws:SourceIp", ["::1", "10.0.0.0/8"], True),
        ("key", "NotIpAddress", "aws:SourceIp", "10.1.2.3", False),
        ("key", "DateGreaterThan", "aws:CurrentTime", "2030-01-01T00:30:00+01:00", True),
        ("key", "DateLessThan", "aws:CurrentTime", "2030-01-01", False),
        ("key", "DateEquals", "aws:EpochTime", "2030-01-01", True),
        ("key", "NumericLessThanEquals", "aws:EpochTime", NOW_MS // 1000, True),
        ("key", "NumericGreaterThanEquals", "aws:ResourceTag/Size", 10, False),
        ("key", "NumericEquals", "aws:ResourceTag/Team", 1, False),
        ("key", "StringEquals", "aws:RequestTag/a", "1", True),
        ("key", "ForAllValues:StringEquals", "aws:TagKeys", ["a"], False),
        ("key", "ForAllValues:StringEquals", "aws:TagKeys", ["a", "b", "c"], True),
        ("key", "ForAnyValue:StringNotEquals", "aws:TagKeys", ["a"], True),
        ("key", "ArnEquals", "aws:SourceArn", TOPIC, False),
        ("key", "ArnNotEquals", "aws:SourceArn", TOPIC, True),
        ("key", "ArnEqualsIfExists", "aws:SourceArn", TOPIC, True),
        ("key", "ForAllValues:ArnLike", "aws:SourceArn", TOPIC, True),
        ("key", "ForAnyValue:ArnNotLike", "aws:SourceArn", TOPIC, False),
        ("key", "Null", "aws:SourceArn", True, True),
        ("service", "Null", "aws:SourceArn", True, False),
        ("service", "ArnEquals", "aws:SourceArn", TOPIC, True),
        ("service", "ArnEqualsIfExists", "aws:SourceArn", TOPIC + "2", False),
        ("service", "StringEquals", "aws:SourceAccount", OTHER, True),
        ("service", "StringEquals", "aws:SourceOwner", HOME, False),
        ("anonymous", "StringEquals", "aws:PrincipalAccount", HOME, False),
    ],
)
def test_conditions(caller, operator, name, value, expected):
    statement = allow(Principal="*", Condition={operator: {name: value}})
    assert allowed(CALLERS[caller], statement) == expected


def test_wildcards_take_other_signs_as_text_and_never_backtrack():
    assert is_like("a[b].c", "a[b].*")
    assert not is_like("ab.c", "a[b].*")
    assert not is_like("a" * 1000, "*a" * 200 + "*b")
    assert not is_arn_like(f"arn:aws:sns:us-east-1:{OTHER}:x:{HOME}:t", f"arn:aws:sns:*:{HOME}:t")


@pytest.mark.parametrize(
    "elements",
    [
        {"Resource": arn("${aws:username}")},
        {"Principal": {"AWS": "${aws:PrincipalAccount}"}},
        {"Condition": {"StringEquals": {"aws:ResourceTag/owner": "${aws:userid}"}}},
    ],
)
def test_a_policy_variable_is_refused(elements):
    with pytest.raises(InvalidAttributeValue, match="variables"):
        parse_queue_policy(policy(deny(**elements)))


def test_an_identity_policy_has_looser_quotas_than_a_queues():
    statements = [allow([f"s3:Get{n}x{m}" for m in range(9)]) for n in range(30)]
    assert len(parse_identity_policy(policy(*statements)).statements) == 30


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (policy(allow(Principal="*")), "Principal"),
        (policy({"Effect": "Allow", "Action": "*"}), "Resource"),
        (policy(allow(Sid="x" * 11_000)), "Bytes"),
        (policy(allow()) + " " * 65_536, "longer than"),
        (json.dumps({}), "Statement"),
    ],
    ids=["principal", "no resource", "large", "padded", "empty"],
)
def test_a_bad_identity_policy_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidParameterValue, match=cause):
        parse_identity_policy(text)
