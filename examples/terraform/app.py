import json
import os

import boto3

s3 = boto3.client("s3")


def handler(event, context):
    stage, bucket = os.environ["STAGE"], os.environ["RECEIPTS"]
    for record in event["Records"]:
        order = json.loads(record["body"])
        s3.put_object(Bucket=bucket, Key=f"{stage}/{order['id']}.json", Body=record["body"])
        print(f"{stage}: fulfilled {order['id']}")
    return {"batchItemFailures": []}
