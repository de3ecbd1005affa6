"""The rows of CloudWatch Logs in the table of every route."""

import json

from tests.support.accounts import HOME, request

ARN = f"arn:aws:logs:us-east-1:{HOME}:log-group:private"
NAME = {"logGroupName": "private"}
STREAM = {"logStreamName": "s"}
BY_ARN = {"logGroupIdentifier": ARN}
TAGGED = {"resourceArn": ARN}

# With a status, the action takes only a name, so another account asks about its own group.
_ROWS = {
    "DescribeLogGroups": ({}, 200),
    "PutRetentionPolicy": (NAME | {"retentionInDays": 1}, 404),
    "DeleteRetentionPolicy": (NAME, 404),
    "DescribeSubscriptionFilters": (NAME, 404),
    "TagResource": (TAGGED | {"tags": {"a": "b"}},),
    "ListTagsForResource": (TAGGED,),
    "UntagResource": (TAGGED | {"tagKeys": ["a"]},),
    "TagLogGroup": (NAME | {"tags": {"a": "b"}}, 404),
    "ListTagsLogGroup": (NAME, 404),
    "UntagLogGroup": (NAME | {"tags": ["a"]}, 404),
    "CreateLogStream": (NAME | STREAM, 404),
    "PutLogEvents": (NAME | STREAM | {"logEvents": [{"timestamp": 1, "message": "a"}]}, 404),
    "DescribeLogStreams": (BY_ARN,),
    "GetLogEvents": (BY_ARN | STREAM,),
    "FilterLogEvents": (BY_ARN,),
    "DeleteLogGroup": (NAME, 404),
    "CreateLogGroup": ({"logGroupName": "new"}, 200),
}
LOGS_ROWS = {f"logs:{name}": (f"logs:{name}", *row) for name, row in _ROWS.items()}
_USUAL_STATUSES = {"AccessDeniedException": 403, "ResourceNotFoundException": 404}
"""The service gives all its errors the status 400."""


def logs_caller(server):
    server.client("logs").create_log_group(**NAME)

    def call(name, members, key):
        headers = {
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": name.replace("logs:", "Logs_20140328."),
        }
        body = json.dumps(members).encode()
        status, reply = request(server, key, "logs", "POST", "/", body, headers)
        return _USUAL_STATUSES.get(json.loads(reply).get("__type"), status), reply

    return call
