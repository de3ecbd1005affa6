import time


def handler(event, context):
    time.sleep(0.005)  # In place of real work on the batch.
    return {"handled": len(event["Records"])}
