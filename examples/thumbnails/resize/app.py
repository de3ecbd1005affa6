"""An ordinary Lambda handler. Each message names an image and the place for its thumbnail."""

import json
import os

from PIL import Image

PIXELS = int(os.environ["THUMBNAIL_PIXELS"])


def handler(event, context):
    for record in event["Records"]:
        job = json.loads(record["body"])
        with Image.open(job["image"]) as image:
            image.thumbnail((PIXELS, PIXELS))
            image.save(job["thumbnail"])
