"""What Prometheus and the console's charts would read."""

import asyncio
from functools import cached_property
from urllib.request import Request, urlopen

from prometheus_client.parser import text_string_to_metric_families

from keepq.base.address import Address
from keepq.services.lambda_.documents import Function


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


MINUTE_MS = 60_000


class Watched:
    """A server with a frozen clock, and what its console would read."""

    def __init__(self, server):
        self.server = server
        self.core = core = server._run.server.core
        self.history, self.output, self.store = core.history, core.output, core.store
        self.clock, self._catalog = core.clock, core.catalog
        self.sqs, self.lambda_ = server.client("sqs"), server.client("lambda")
        # Each test begins at the same point of a minute.
        server.advance((500 - self.clock.now_ms()) % MINUTE_MS / 1000)

    @cached_property
    def cloudwatch(self):
        return self.server.client("cloudwatch")

    def scrape(self):
        return Scrape(self.server.url)

    def function(self, name="f"):
        return self._catalog.collection("function", Function).get(_address(name))

    def step(self, seconds=2):
        self.server.advance(seconds)

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.server._run.loop).result()

    def points(self, name, stat="Sum", *, period=60, minutes=60, namespace="AWS/SQS", **dimensions):
        """A metric's values over the last minutes, oldest first."""
        metric = {"Namespace": namespace, "MetricName": name, "Dimensions": named(dimensions)}
        now_s = self.clock.now_ms() // 1000
        reply = self.cloudwatch.get_metric_data(
            MetricDataQueries=[
                {"Id": "m", "MetricStat": {"Metric": metric, "Period": period, "Stat": stat}}
            ],
            StartTime=now_s - (minutes - 1) * 60,
            EndTime=now_s + 60,
            ScanBy="TimestampAscending",
        )
        return reply["MetricDataResults"][0]["Values"]

    def send(self, name, *bodies):
        entries = [{"Id": str(number), "MessageBody": body} for number, body in enumerate(bodies)]
        self.sqs.send_message_batch(QueueUrl=name, Entries=entries)


def named(dimensions):
    return [{"Name": name, "Value": value} for name, value in dimensions.items()]


def _address(name):
    return Address("000000000000", "us-east-1", name)
