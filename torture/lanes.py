"""The queues, topics, bus, bucket, schedules and mappings of every run."""

from torture.history import Lane, Path

ACCOUNT = "000000000000"
HIDDEN_S = 3
KEY = "alias/torture"
BUCKET = "uploads"
NOTIFIED = "notified"
SCHEDULES = "schedules"
DUE = "due"
PURGED = "purged"
MAPPED = ("mapped", "mapped.fifo", "filtered")
EXPIRING = {"expiring": "expired", "expiring.fifo": "expired.fifo"}
"""Nobody receives from these until the drain."""
REPLAYS = EXPIRING | {"filtered": "unmatched"}
"""Where each queue's discarded messages are redriven to."""
_RETENTION_S = 60
"""The shortest there is. An expired message is kept as long again, and replayed by then."""


def _queue(name: str, *onwards: str) -> Lane:
    ordered = name.endswith(".fifo") and not onwards
    return Lane(name, "queue", (Path((name, *onwards), ordered, discards=name in REPLAYS),))


def _fan_out(name: str, kind: str, *queues: str) -> Lane:
    return Lane(name, kind, tuple(Path((each,), each.endswith(".fifo")) for each in queues))


WEIGHTS = {
    _queue("plain"): 10,
    _queue("ordered.fifo"): 4,
    _queue("failing", "dead", "redriven"): 1,
    _queue("failing.fifo", "dead.fifo", "redriven.fifo"): 1,
    _queue(PURGED): 1,
    _queue("mapped"): 1,
    _queue("mapped.fifo"): 1,
    **{_queue(source, target): 1 for source, target in REPLAYS.items()},
    _fan_out("news", "topic", "news-a", "news-b"): 1,
    _fan_out("news.fifo", "topic", "news-a.fifo", "news-b.fifo"): 1,
    _fan_out("events", "bus", "events-a", "events-b"): 1,
    _fan_out(BUCKET, "bucket", NOTIFIED): 1,
    _fan_out(SCHEDULES, "schedule", DUE): 1,
}
"""Each lane's share of the messages."""
LANES = tuple(WEIGHTS)
PATHS = [path for lane in LANES for path in lane.paths]
QUEUES = [queue for path in PATHS for queue in path.queues]
"""A queue comes before those that its messages move to."""
REDRIVES = {path.queues[1]: path.queues[2] for path in PATHS if len(path.queues) > 2}
DEAD_LETTERS = {path.queues[0]: path.queues[1] for path in PATHS if len(path.queues) > 2}


def arn(service: str, name: str) -> str:
    return f"arn:aws:{service}:us-east-1:{ACCOUNT}:{name}"


def config(handler_url: str) -> str:
    """The keepq.toml that declares them."""
    lines = ["[functions.handler]", f'url = "{handler_url}"', f"timeout = {HIDDEN_S}"]
    for queue in QUEUES:
        lines += [f'[queues."{queue}"]', f"visibility_timeout = {HIDDEN_S}"]
        if queue in DEAD_LETTERS:
            lines.append(f'dead_letter = {{ queue = "{DEAD_LETTERS[queue]}", max_receives = 2 }}')
        if queue in EXPIRING:
            lines.append(f"message_retention_period = {_RETENTION_S}")
        if queue in ("plain", "redriven", "news-a.fifo"):
            lines.append(f'kms_master_key_id = "{KEY}"')
    for queue in MAPPED:
        lines += ["[[mappings]]", f'queue = "{queue}"', 'function = "handler"']
        lines.append("report_batch_item_failures = true")
        if queue in REPLAYS:
            prefixes = ", ".join(f'{{ prefix = "{digit}" }}' for digit in range(8))  # About half.
            lines.append(f"filters = [{{ body = {{ filler = [{prefixes}] }} }}]")
    for lane in LANES:
        queues = [path.queues[0] for path in lane.paths]
        if lane.kind == "topic":
            routes = ", ".join(f'{{ queue = "{q}", raw_message_delivery = true }}' for q in queues)
            lines += [f'[topics."{lane.name}"]', f"subscriptions = [{routes}]"]
        elif lane.kind == "bus":
            routes = ", ".join(f'{{ queue = "{q}", input_path = "$.detail" }}' for q in queues)
            lines += [f"[buses.{lane.name}.rules.all]", 'pattern = { source = ["torture"] }']
            lines.append(f"targets = [{routes}]")
        elif lane.kind == "bucket":
            lines += [f"[buckets.{lane.name}]", f'notifications = [{{ queue = "{NOTIFIED}" }}]']
    return "\n".join(lines) + "\n"
