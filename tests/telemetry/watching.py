from keepq.base.address import Address
from tests.support.metrics import Scrape
from tests.support.waiting import eventually

MINUTE_MS = 60_000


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
