"""A queue that is mapped to an `Endpoint`."""

import json
from urllib.request import urlopen

from tests.support.sqs import Queue
from tests.support.waiting import eventually


def write_config(directory, endpoint, mapping="", name="jobs", queue="", function=""):
    fifo = name.endswith(".fifo")
    path = directory / "keepq.toml"
    path.write_text(f"""
        [queues."{name}"]
        {"content_based_deduplication = true" if fifo else ""}
        {queue}
        [queues."{"other.fifo" if fifo else "other"}"]
        [functions.work]
        url = "{endpoint.url}"
        timeout = 30
        {function}
        [[mappings]]
        queue = "{name}"
        function = "work"
        {mapping}
    """)
    return path


def waiting(server):
    """What `keepq check` and the metrics say of waiting mappings."""
    with urlopen(f"{server.url}/_keepq/api/findings") as reply:
        findings = [
            each for each in json.load(reply)["Findings"] if each["Rule"] == "mapping-waits"
        ]
    with urlopen(f"{server.url}/_keepq/metrics") as reply:
        lines = reply.read().decode().splitlines()
    return findings, [line for line in lines if line.startswith("keepq_mapping_waiting")]


class Rig:
    def __init__(self, server, name="jobs"):
        self.server = server
        sqs = server.client("sqs")
        self.queue = Queue(sqs, name)
        self.other = Queue(sqs, "other.fifo" if name.endswith(".fifo") else "other")

    def update(self, **changes):
        lambda_ = self.server.client("lambda")
        [mapping] = lambda_.list_event_source_mappings()["EventSourceMappings"]
        lambda_.update_event_source_mapping(UUID=mapping["UUID"], **changes)

    def fill(self, count):
        for start in range(0, count, 10):
            self.queue.fill(*map(str, range(start, min(count, start + 10))))

    def peek(self, queue=None):
        name = (queue or self.queue).url
        with urlopen(f"{self.server.url}/_keepq/api/queues/{name}/messages") as reply:
            return json.load(reply)["Messages"]

    def settled(self, ready=0, in_flight=0):
        eventually(lambda: self.queue.counts() == (ready, in_flight, 0))

    def failures_noted(self, count=1):
        """Once a failure is noted, the wait before the retry has begun."""
        eventually(lambda: sum(bool(each["LastError"]) for each in self.peek()) == count)
