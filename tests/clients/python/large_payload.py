"""amazon-sqs-extended-client, with keepq's own buckets."""

import os

import boto3
from sqs_extended_client import SQSExtendedClientSession

PAYLOAD = "0123456789" * 500_000

# The extended client makes an S3 client of its own, which this variable aims.
url = os.environ["AWS_ENDPOINT_URL_S3"] = os.environ["ENDPOINT"]
s3 = boto3.client("s3", endpoint_url=url)
s3.create_bucket(Bucket="payloads")

sqs = SQSExtendedClientSession().client("sqs", endpoint_url=url)
assert sqs.s3_client.meta.endpoint_url == url
sqs.large_payload_support = "payloads"
sqs.delete_payload_from_s3 = True

queue = sqs.create_queue(QueueName="large")["QueueUrl"]
sqs.send_message(QueueUrl=queue, MessageBody=PAYLOAD)
assert [each["Size"] for each in s3.list_objects_v2(Bucket="payloads")["Contents"]] == [5_000_000]

(message,) = sqs.receive_message(QueueUrl=queue)["Messages"]
assert message["Body"] == PAYLOAD
sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
assert s3.list_objects_v2(Bucket="payloads")["KeyCount"] == 0
counts = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]
assert counts["ApproximateNumberOfMessagesNotVisible"] == "0"
