"""Logs and counts the messages that keepq drops. The store keeps them as discarded."""

import logging
from collections import Counter
from collections.abc import Callable

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.base.log_throttle import LogThrottle
from keepq.store.records import Discard, DiscardReason, DocumentKey, QueueStorage

EXPIRED = Discard("expired")

FunctionStorage = Callable[[Caller, Address, str | None], QueueStorage | None]
"""Where an event for this function and qualifier would wait, or None if either is gone."""

SOURCE_KINDS = {
    "queue": ("sqs", ""),
    "topic": ("sns", ""),
    "bus": ("events", "event-bus/"),
    "function": ("lambda", "function:"),
    "bucket": ("s3", ""),
    "alarm": ("cloudwatch", "alarm:"),
    "schedule": ("scheduler", "schedule/"),
}
"""What can drop a message: its ARN's service, and what stands there before its name."""

_WHY: dict[DiscardReason, str] = {
    "expired": "past the queue's retention",
    "filtered": "no filter matched",
    "undeliverable": "no target took it",
    "failed": "the function did not handle it",
}

logger = logging.getLogger(__name__)


def source_arn(source: DocumentKey) -> str:
    service, prefix = SOURCE_KINDS[source.kind]
    if source.kind == "bucket":
        return source.address._replace(account="").arn(service)
    if source.kind == "schedule" and "/" not in source.address.name:
        prefix += "default/"
    return source.address._replace(name=prefix + source.address.name).arn(service)


def parse_source_arn(arn: str) -> DocumentKey | None:
    for kind, (service, prefix) in SOURCE_KINDS.items():
        address = parse_arn(arn, service)
        if address and address.name.startswith(prefix):
            name = address.name.removeprefix(prefix)
            if kind == "function":
                name = name.partition(":")[0]  # Less any qualifier.
            elif kind == "schedule":
                name = name.removeprefix("default/")
            return DocumentKey(kind, Address(address.account, address.region, name))
    return None


def why_discarded(discard: Discard) -> str:
    return discard.cause or _WHY[discard.reason]


class Drops:
    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._keeps = limits.keep_discarded_seconds > 0
        self._throttles = {reason: LogThrottle(clock) for reason in _WHY}
        self.totals: Counter[tuple[str, DiscardReason]] = Counter()
        """On this node since its start, by the source's kind and the reason."""

    def note(self, source: DocumentKey, discard: Discard, count: int = 1, why: str = "") -> None:
        """Call it after the commit. `why` goes to the log, so it quotes nothing of a message."""
        if not count:
            return
        self.totals[source.kind, discard.reason] += count
        # There may be a schedule for each reminder, and they would crowd out all other lines.
        subject = source.kind if source.kind == "schedule" else source
        if not self._throttles[discard.reason].take((subject, discard)):
            return
        arn = source_arn(source)
        logger.log(
            logging.ERROR if discard.reason == "undeliverable" else logging.WARNING,
            "Discarded %s of %s%s (%s): %s. %s",
            "1 message" if count == 1 else f"{count} messages",
            arn,
            f" for {discard.target_arn}" if discard.target_arn else "",
            discard.reason,
            why or why_discarded(discard),
            f"`keepq peek {arn} --discarded` shows all that are kept"
            if self._keeps
            else "None is kept, since keep_discarded_seconds is 0",
        )
