import json

import pytest

from keepq.base.errors import AwsError, InvalidAttributeValue, InvalidParameterValue
from keepq.base.limits import Limits
from keepq.base.text import forbidden_character
from keepq.resources.tags import check_tags
from keepq.services.sqs.documents import QueueSettings, RedrivePolicy
from keepq.services.sqs.errors import InvalidAttributeName
from keepq.services.sqs.queue_attributes import (
    changed_settings,
    default_attribute,
    first_difference,
    new_settings,
    settings_attributes,
)

ARN = "arn:aws:sqs:us-east-1:000000000000:dead"
EVERY_ATTRIBUTE = {
    "DelaySeconds": "1",
    "MaximumMessageSize": "2048",
    "MessageRetentionPeriod": "61",
    "ReceiveMessageWaitTimeSeconds": "2",
    "VisibilityTimeout": "3",
    "Policy": '{"Statement":[{"Effect":"Allow","Principal":"*","Action":["sqs:A","sqs:B"]}]}',
    "RedrivePolicy": f'{{"deadLetterTargetArn":"{ARN}","maxReceiveCount":4}}',
    "RedriveAllowPolicy": f'{{"redrivePermission":"byQueue","sourceQueueArns":["{ARN}"]}}',
    "SqsManagedSseEnabled": "false",
    "KmsMasterKeyId": "alias/key",
    "KmsDataKeyReusePeriodSeconds": "62",
    "FifoQueue": "true",
    "ContentBasedDeduplication": "true",
    "DeduplicationScope": "messageGroup",
    "FifoThroughputLimit": "perMessageGroupId",
}
FULL = new_settings("full.fifo", EVERY_ATTRIBUTE, Limits())


def change(settings=None, **attributes):
    return changed_settings(settings or QueueSettings(), attributes, Limits())


def test_every_attribute_reads_back_as_it_was_set():
    assert settings_attributes(FULL) == EVERY_ATTRIBUTE


def test_every_attribute_can_be_put_back_to_its_default():
    names = EVERY_ATTRIBUTE.keys() - {"FifoQueue"}
    defaults = {name: default_attribute(name, Limits()) for name in names}
    assert change(FULL, **defaults) == QueueSettings(fifo=True)


@pytest.mark.parametrize(
    ("name", "lowest", "highest"),
    [
        ("DelaySeconds", 0, 900),
        ("MaximumMessageSize", 1024, 1_048_576),
        ("MessageRetentionPeriod", 60, 1_209_600),
        ("ReceiveMessageWaitTimeSeconds", 0, 20),
        ("VisibilityTimeout", 0, 43_200),
        ("KmsDataKeyReusePeriodSeconds", 60, 86_400),
    ],
)
def test_integers_keep_to_their_range(name, lowest, highest):
    for value in (str(lowest), str(highest)):
        assert settings_attributes(change(FULL, **{name: value}))[name] == value
    for value in (str(lowest - 1), str(highest + 1), "", f"{highest}.0", f"{highest}\n"):
        with pytest.raises(InvalidAttributeValue, match=f"for the parameter {name}"):
            change(FULL, **{name: value})


@pytest.mark.parametrize("name", [*EVERY_ATTRIBUTE, "\ud800"])
def test_hostile_values_get_a_short_error_that_xml_can_carry(name):
    nested = '{"a":' * 5000 + "1" + "}" * 5000
    for value in ("\ud800", "\x00", "9" * 5000, " " * 10**6, nested, '{"Id":"\\ud800"}é'):
        with pytest.raises(AwsError) as caught:
            change(FULL, **{name: value})
        assert len(caught.value.message) < 2500
        assert forbidden_character(caught.value.message) is None


def test_a_name_has_eighty_characters_at_most_with_its_suffix():
    assert not new_settings("a" * 80, {"FifoQueue": "false"}, Limits()).fifo
    assert new_settings("a" * 75 + ".fifo", {"FifoQueue": "TRUE"}, Limits()).fifo
    for name in (".fifo", "a" * 76 + ".fifo", "a.b.fifo", "a.fifo\n"):
        with pytest.raises(InvalidParameterValue):
            new_settings(name, {"FifoQueue": "true"}, Limits())


def test_fifo_attributes_need_a_fifo_queue():
    with pytest.raises(InvalidAttributeName, match="Unknown Attribute ContentBased"):
        change(ContentBasedDeduplication="false")
    with pytest.raises(InvalidAttributeName, match="only when FifoQueue is set to true"):
        change(DeduplicationScope="queue")


def test_high_throughput_needs_group_scope():
    with pytest.raises(InvalidAttributeValue, match="must be messageGroup"):
        change(FULL, DeduplicationScope="queue")


def test_a_queue_has_one_kind_of_encryption_and_loses_it_only_on_request():
    with pytest.raises(InvalidAttributeName, match="one type of server-side encryption"):
        change(KmsMasterKeyId="key", SqsManagedSseEnabled="true")
    assert change(FULL, KmsMasterKeyId="").managed_encryption
    assert not change(FULL, KmsMasterKeyId="", SqsManagedSseEnabled="false").managed_encryption


def test_a_repeated_create_is_compared_by_meaning():
    same = {
        "FifoQueue": "True",
        "DelaySeconds": "01",
        "RedrivePolicy": json.dumps({"maxReceiveCount": "4", "deadLetterTargetArn": ARN}),
        "Policy": json.dumps(
            {"Statement": {"Action": ["sqs:B", "SQS:A"], "Effect": "Allow", "Principal": "*"}}
        ),
    }
    assert first_difference(FULL, same, Limits()) is None
    assert first_difference(FULL, same | {"Policy": ""}, Limits()) == "Policy"


def test_a_redrive_policy_allows_ten_receives_unless_it_says_otherwise():
    policy = json.dumps({"deadLetterTargetArn": ARN})
    assert change(RedrivePolicy=policy).redrive == RedrivePolicy(ARN, 10)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("RedrivePolicy", []),
        ("RedrivePolicy", {"maxReceiveCount": 1}),
        ("RedrivePolicy", {"deadLetterTargetArn": "dead"}),
        ("RedrivePolicy", {"deadLetterTargetArn": ARN, "maxReceives": 1}),
        *(
            ("RedrivePolicy", {"deadLetterTargetArn": ARN, "maxReceiveCount": count})
            for count in (0, 1001, 1.5, True, None, "many")
        ),
        ("RedriveAllowPolicy", {"redrivePermission": ["allowAll"]}),
        ("RedriveAllowPolicy", {"redrivePermission": "byQueue"}),
        ("RedriveAllowPolicy", {"redrivePermission": "byQueue", "sourceQueueArns": [ARN] * 11}),
        ("RedriveAllowPolicy", {"redrivePermission": "denyAll", "sourceQueueArns": [ARN]}),
    ],
)
def test_bad_redrive_policies_are_refused(name, document):
    with pytest.raises(InvalidParameterValue, match=f"for parameter {name} is invalid"):
        change(**{name: json.dumps(document)})


def test_tags_keep_to_their_lengths_and_characters():
    check_tags({"k" * 128: "v" * 256, "é _.:/=+-@": ""})
    for tags in ({"": ""}, {"k" * 129: ""}, {"k": "v" * 257}, {"k": "<"}, {"k": "\x1c"}):
        with pytest.raises(InvalidParameterValue):
            check_tags(tags)
