"""SNS's rows of the table in test_every_route.py, as (right, parameters, status for a stranger)."""

from urllib.parse import urlencode

from tests.support.accounts import HOME, arn, request

TOPIC_ARN = f"arn:aws:sns:us-east-1:{HOME}:private"
TOPIC = {"TopicArn": TOPIC_ARN}
RESOURCE = {"ResourceArn": TOPIC_ARN}
SUBSCRIPTION = {"SubscriptionArn": None}
ENTRY = "PublishBatchRequestEntries.member.1"
GRANT = {"Label": "a", "AWSAccountId.member.1": "222222222222", "ActionName.member.1": "Publish"}


def row(action, parameters, other_account=403, right=None):
    return f"sns:{action}", (f"sns:{right or action}", parameters, other_account)


SNS_ROWS = dict(
    [
        row("CreateTopic", {"Name": "new"}, 200),
        row("ListTopics", {}, 200),
        row("ListSubscriptions", {}, 200),
        row("GetTopicAttributes", TOPIC),
        row("SetTopicAttributes", TOPIC | {"AttributeName": "DisplayName", "AttributeValue": "a"}),
        row("AddPermission", TOPIC | GRANT),
        row("RemovePermission", TOPIC | {"Label": "a"}),
        row("TagResource", RESOURCE | {"Tags.member.1.Key": "a", "Tags.member.1.Value": "b"}),
        row("ListTagsForResource", RESOURCE),
        row("UntagResource", RESOURCE | {"TagKeys.member.1": "a"}),
        row("Subscribe", TOPIC | {"Protocol": "sqs", "Endpoint": arn("private-dead")}),
        row("ListSubscriptionsByTopic", TOPIC),
        row("GetSubscriptionAttributes", SUBSCRIPTION),
        row("SetSubscriptionAttributes", SUBSCRIPTION | {"AttributeName": "FilterPolicy"}),
        row("Publish", TOPIC | {"Message": "hello"}),
        row("PublishBatch", TOPIC | {f"{ENTRY}.Id": "1", f"{ENTRY}.Message": "a"}, right="Publish"),
        row("Unsubscribe", SUBSCRIPTION),
        row("DeleteTopic", TOPIC),
    ]
)


def sns_caller(server):
    """Makes the topic and the subscription that the rows are about."""
    sns = server.client("sns")
    sns.create_topic(Name="private")
    made = sns.subscribe(TopicArn=TOPIC_ARN, Protocol="sqs", Endpoint=arn("private"))

    def call(name, parameters, key):
        form = {field: value or made[field] for field, value in parameters.items()}
        form |= {"Action": name.removeprefix("sns:"), "Version": "2010-03-31"}
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return request(server, key, "sns", "POST", "/", urlencode(form).encode(), headers)

    return call
