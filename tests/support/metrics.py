"""What Prometheus would read."""

from urllib.request import Request, urlopen

from prometheus_client.parser import text_string_to_metric_families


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
