from urllib.request import Request, urlopen

from prometheus_client.parser import text_string_to_metric_families

from keepq.base.address import Address
from tests.support.functions import eventually

MINUTE_MS = 60_000


class Scrape:
    def __init__(self, url, headers=None):
        with urlopen(Request(f"{url}/_keepq/metrics", headers=headers or {})) as reply:
            self.text = reply.read().decode()
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def of(self, kind, name):
        """The figures of one resource that are not zero, without their prefix."""
        prefix = f"keepq_{kind}_"
        return {
            sample.name.removeprefix(prefix): sample.value
            for sample in self.samples
            if sample.name.startswith(prefix) and sample.labels[kind] == name and sample.value
        }

    def value(self, name, **labels):
        [found] = [s.value for s in self.samples if s.name == name and s.labels == labels]
        return found


class Watched:
    def __init__(self, server, activity, store, broker, functions, clock):
        self.server, self.activity, self.store, self.clock = server, activity, store, clock
        self.sqs, self.lambda_ = server.client("sqs"), server.client("lambda")
        self._broker, self._functions = broker, functions

    def scrape(self):
        return Scrape(self.server.url)

    def queue_id(self, name):
        return self._broker.directory.get(_address(name)).id

    def function(self, name="f"):
        return self._functions.registry.get(_address(name))

    def step(self, seconds=2):
        """Move the clock, and wait until the history has caught up."""
        before_ms = self.activity.function_totals(0).at_ms
        self.server.advance(seconds)
        eventually(lambda: self.activity.function_totals(0).at_ms > before_ms)

    def queue_history(self, name, span_ms=15 * MINUTE_MS):
        return self.activity.queue_history(self.queue_id(name), span_ms)

    def send(self, name, *bodies):
        entries = [{"Id": str(number), "MessageBody": body} for number, body in enumerate(bodies)]
        self.sqs.send_message_batch(QueueUrl=name, Entries=entries)


def _address(name):
    return Address("000000000000", "us-east-1", name)
