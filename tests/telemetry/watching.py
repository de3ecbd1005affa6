from keepq.base.address import Address
from keepq.services.lambda_.documents import Function
from keepq.services.sqs.documents import Queue
from keepq.telemetry.time_series import FINE
from tests.support.metrics import Scrape

MINUTE_MS = 60_000


class Watched:
    """A server with a frozen clock, and what its console would read."""

    def __init__(self, server):
        self.server, core = server, server._run.server.core
        self.history, self.output, self.store = core.history, core.output, core.store
        self.clock, self._catalog = core.clock, core.catalog
        self.sqs, self.lambda_ = server.client("sqs"), server.client("lambda")
        # A cluster shows a step a moment after its end.
        server.advance(max(0, 500 - self.clock.now_ms() % FINE.step_ms) / 1000)

    def scrape(self):
        return Scrape(self.server.url)

    def queue_id(self, name):
        return self._catalog.collection("queue", Queue).get(_address(name)).id

    def function(self, name="f"):
        return self._catalog.collection("function", Function).get(_address(name))

    def step(self, seconds=2):
        self.server.advance(seconds)

    def queue_history(self, name, span_ms=15 * MINUTE_MS):
        return self.history.queues.points(self.queue_id(name), span_ms)

    def send(self, name, *bodies):
        entries = [{"Id": str(number), "MessageBody": body} for number, body in enumerate(bodies)]
        self.sqs.send_message_batch(QueueUrl=name, Entries=entries)


def _address(name):
    return Address("000000000000", "us-east-1", name)
