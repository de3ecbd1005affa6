import json
from datetime import UTC, datetime
from ipaddress import ip_network

import pytest

from keepq.auth.policies import parse_queue_policy
from keepq.base.errors import InvalidAttributeValue, OverLimit

ARN = "arn:aws:sqs:us-east-1:000000000000:orders"
ACCOUNT = "111122223333"


def policy(**elements):
    statement = {"Effect": "Allow", "Principal": "*", "Action": "sqs:*"} | elements
    return json.dumps({"Statement": {k: v for k, v in statement.items() if v is not None}})


def condition(operator, value):
    [statement] = parse_queue_policy(policy(Condition={operator: {"aws:Key": value}})).statements
    [parsed] = statement.conditions
    return parsed


def test_single_values_and_not_forms_become_sets_with_flags():
    text = policy(Action=None, NotAction="SQS:PurgeQueue", Resource=ARN)
    [statement] = parse_queue_policy(text).statements
    assert (statement.principals, statement.not_principals) == ({("AWS", "*")}, False)
    assert (statement.actions, statement.not_actions) == ({"sqs:purgequeue"}, True)
    assert (statement.resources, statement.not_resources) == ({ARN}, False)


def test_an_operator_is_taken_apart():
    parsed = condition("ForAnyValue:StringNotLikeIfExists", ["a*", "b*"])
    assert (parsed.quantifier, parsed.operator) == ("ForAnyValue", "StringLike")
    assert (parsed.negated, parsed.if_exists, parsed.key) == (True, True, "aws:key")


def test_operands_get_the_type_of_their_operator():
    assert condition("Bool", "False").operands == {False}
    assert condition("StringEquals", True).operands == {"true"}
    assert condition("NumericLessThan", "1.5").operands == {1.5}
    assert condition("NotIpAddress", "127.0.0.1/8").operands == {ip_network("127.0.0.0/8")}
    moments = condition("DateEquals", [86_400, "1970-01-02", "1970-01-02T00:00:00Z"]).operands
    assert moments == {datetime(1970, 1, 2, tzinfo=UTC)}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[]", "not an object"),
        ('{"Version":"2020-01-01"}', "Version"),
        ('{"Statement":[],"Statement":[]}', "repeated"),
        (policy(Effect="allow"), "Effect"),
        (policy(Conditions={}), "Conditions"),
        (policy(Principal={"User": "x"}), "Principal"),
        (policy(Action=None), "needs an Action"),
        (policy(Action="SendMessage"), "not of the form"),
        (policy(NotAction="sqs:*"), "both Action and NotAction"),
        (policy(Condition={"BinaryEquals": {"k": "v"}}), "BinaryEquals is not supported"),
        (policy(Condition={"ForSome:Bool": {"k": True}}), "is not supported"),
        (policy(Condition={"IpAddress": {"k": "home"}}), "home is not a value"),
        (policy(Condition={"NumericEquals": {"k": "sNaN"}}), "is not a value"),
        (policy(Condition={"DateEquals": {"k": "9" * 30}}), "is not a value"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_policy_is_refused_with_the_reason(text, reason):
    with pytest.raises(InvalidAttributeValue, match=reason):
        parse_queue_policy(text)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (policy(Sid="x" * 8192), "maximum allowed is 8192"),
        (policy(Action=["sqs:*"] * 8), "maximum allowed is 7"),
        (policy(Principal={"AWS": [f"{n:012}" for n in range(51)]}), "maximum allowed is 50"),
        (policy(Condition={"Null": dict.fromkeys("abcdefghijk", True)}), "maximum allowed is 10"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_policy_past_a_quota_is_over_the_limit(text, reason):
    with pytest.raises(OverLimit, match=reason):
        parse_queue_policy(text)


@pytest.mark.parametrize("name", ["11112222333", "AKIAEXAMPLE", "arn:aws:iam::1111:root"])
def test_a_mistyped_principal_is_refused(name):
    with pytest.raises(InvalidAttributeValue, match="is not"):
        parse_queue_policy(policy(Effect="Deny", Principal={"AWS": name}))
