"""A handler that pretends to work, and writes down when it ran and what it was given."""

import json
import os
import time
from pathlib import Path

LOG = Path(__file__).with_name(f"{os.getpid()}.jsonl")


def handler(event, context):
    started = time.time()
    time.sleep(float(os.environ["WORK_SECONDS"]))
    messages = [json.loads(record["body"]) for record in event["Records"]]
    with LOG.open("a") as log:
        print(
            json.dumps({"started": started, "ended": time.time(), "messages": messages}), file=log
        )
