import json
import os


def handler(event, context):
    for record in event["Records"]:
        order = json.loads(record["body"])
        print(f"{os.environ['STAGE']}: fulfilled {order['id']}")
    return {"batchItemFailures": []}
