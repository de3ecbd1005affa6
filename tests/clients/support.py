import time
from pathlib import Path

SOURCES = Path(__file__).parent
INSTALLED = SOURCES.parents[1] / ".clients"
PYTHON = INSTALLED / "python/bin/python"
KEY_ID = "AKIDOFTHECLIENTS"
SECRET = "secret/of+the/clients/under/test"


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def depth(sqs, queue):
    """How many messages the queue holds, whether visible, in flight or delayed."""
    names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
    counts = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=names)["Attributes"]
    return sum(map(int, counts.values()))


def lines(path):
    return path.read_text().splitlines() if path.exists() else []
