"""An ordinary Lambda handler. Each message is S3's notification of a new picture."""

import io
import json
import os
from urllib.parse import unquote_plus

import boto3
from PIL import Image

BUCKET = os.environ["THUMBNAIL_BUCKET"]
PIXELS = int(os.environ["THUMBNAIL_PIXELS"])

s3 = boto3.client("s3")


def handler(event, context):
    for message in event["Records"]:
        # S3's test event has no records.
        for record in json.loads(message["body"]).get("Records", []):
            resize(record["s3"]["bucket"]["name"], unquote_plus(record["s3"]["object"]["key"]))


def resize(bucket, key):
    picture, thumbnail = s3.get_object(Bucket=bucket, Key=key)["Body"].read(), io.BytesIO()
    with Image.open(io.BytesIO(picture)) as image:
        image.thumbnail((PIXELS, PIXELS))
        image.save(thumbnail, "JPEG")
    s3.put_object(Bucket=BUCKET, Key=key, Body=thumbnail.getvalue(), ContentType="image/jpeg")
