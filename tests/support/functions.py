"""Functions through boto3."""

import io
import json
import zipfile

import pytest
from botocore.exceptions import ClientError

ROLE = "arn:aws:iam::000000000000:role/worker"
ARN = "arn:aws:lambda:us-east-1:000000000000:function:f"

# It notes each call in the file `log`, waits for the file `until`, and fails if told to.
SOURCE = """
import os, time

def handler(event, context):
    print("handling")
    if "log" in event:
        with open(event["log"], "a") as log:
            log.write(context.aws_request_id + "\\n")
    while "until" in event and not os.path.exists(event["until"]):
        time.sleep(0.01)
    if event.get("fail"):
        raise KeyError("asked to")
    custom = context.client_context and context.client_context.custom
    return {"event": event, "version": context.function_version, "custom": custom}
"""


def zipped(source=SOURCE, files=None):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in {"app.py": source, **(files or {})}.items():
            writer.writestr(zipfile.ZipInfo(name), content)
    return archive.getvalue()


def create(client, name="f", **settings):
    defaults = {
        "Role": ROLE,
        "Runtime": "python3.12",
        "Handler": "app.handler",
        "Timeout": 30,
        "Code": {"ZipFile": zipped()},
    }
    return client.create_function(FunctionName=name, **defaults | settings)


def create_reaching(client, folder, **settings):
    """Its /tmp is private, but for the paths that its variables name."""
    return create(client, Environment={"Variables": {"FOLDER": str(folder)}}, **settings)


def invoke(client, event=None, **options):
    reply = client.invoke(**{"FunctionName": "f", "Payload": json.dumps(event or {})} | options)
    return reply | {"Payload": json.loads(reply["Payload"].read() or "null")}


def refusal(call, *arguments, **options):
    """As `status Code: message`."""
    with pytest.raises(ClientError) as caught:
        call(*arguments, **options)
    reply = caught.value.response
    status = reply["ResponseMetadata"]["HTTPStatusCode"]
    return f"{status} {reply['Error']['Code']}: {reply['Error']['Message']}"


def calls(log):
    return log.read_text().split() if log.exists() else []
