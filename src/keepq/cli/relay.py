"""`keepq relay`: its checks before the first receive, its progress, and when it ends."""

import signal
import sys
import threading
import time

import click

from keepq.cli.output import INTERRUPTED_STATUS, Progress, counted, fail, note
from keepq.cli.relay_queue import Outage, QueueError, RemoteQueue
from keepq.cli.relay_transfer import SAME_QUEUE, Transfer

_START_WAIT_S = 20
_LOG_EVERY_S = 10
# After a crash, a message must return well within the destination's five minutes of deduplication.
_HIDE_S_MIN, _HIDE_S_MAX = 6, 30
_COUNTS = [f"ApproximateNumberOfMessages{each}" for each in ("", "NotVisible", "Delayed")]


@click.command()
@click.argument("source_url")
@click.argument("destination_url")
@click.option("--until-empty", is_flag=True, help="End once the source has nothing left to move.")
@click.option("--from-profile", metavar="NAME", help="The AWS profile with the source's key.")
@click.option("--to-profile", metavar="NAME", help="The AWS profile with the destination's key.")
def relay(
    source_url: str,
    destination_url: str,
    until_empty: bool,
    from_profile: str | None,
    to_profile: str | None,
) -> None:
    """Move messages from a queue on any SQS endpoint to another, until Ctrl-C.

    A message is deleted from the source only after the destination has acknowledged it.
    """
    source = RemoteQueue("source", source_url, from_profile)
    destination = RemoteQueue("destination", destination_url, to_profile)
    hide_s = _check_queues(source, destination)
    display = _Display()
    transfer = Transfer(source, destination, display.say)
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)  # A second one ends it at once, which loses nothing.

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    note(f"Relaying from {source.url} to {destination.url}.")
    transfer.start(hide_s)
    polls_seen, empty_checks, waiting_for = 0, 0, ""
    while not signals and empty_checks < 2 and not transfer.stopping.wait(0.1):
        polls = transfer.empty_polls
        if polls == 0:
            empty_checks, waiting_for = 0, ""
        elif until_empty and polls != polls_seen:
            # The counts are approximate, so they must say so twice.
            waiting_for = _remaining(source, transfer)
            empty_checks = 0 if waiting_for else empty_checks + 1
        polls_seen = polls
        refused = f", refused {transfer.refused:,}" if transfer.refused else ""
        display.show(f"Moved {transfer.moved:,}{refused}. {waiting_for}".strip())
    transfer.finish()
    display.clear()
    _conclude(transfer, emptied=empty_checks == 2)
    if signal.SIGINT in signals:
        sys.exit(INTERRUPTED_STATUS)


def _check_queues(source: RemoteQueue, destination: RemoteQueue) -> int:
    """Returns the visibility timeout to receive with."""
    ours, theirs = _attributes(source), _attributes(destination)
    if source.url == destination.url or (
        ours.get("QueueArn", "") == theirs.get("QueueArn")
        and source.addresses() & destination.addresses()
    ):
        fail(f"{SAME_QUEUE}.")
    if ours.get("RedrivePolicy"):
        note("The source has a dead-letter queue. Each run spends one receive of what it leaves.")
    return min(max(int(ours.get("VisibilityTimeout", _HIDE_S_MAX)), _HIDE_S_MIN), _HIDE_S_MAX)


def _attributes(queue: RemoteQueue) -> dict[str, str]:
    deadline_s, told = time.monotonic() + _START_WAIT_S, False
    while True:
        try:
            return dict(queue.call("get_queue_attributes", AttributeNames=["All"])["Attributes"])
        except KeyError:
            fail(f"the {queue.role} {queue.url} does not answer as an SQS queue does.")
        except QueueError as error:
            if queue.role == "destination" and "AccessDenied" in error.code:
                return {}  # The right to send is enough.
            if not isinstance(error, Outage) or time.monotonic() > deadline_s:
                fail(f"cannot use the {queue.role} {queue.url}: {error}.")
            if not told:
                note(f"Waiting up to {_START_WAIT_S} s for the {queue.role}: {error}.")
            told = True
            time.sleep(0.5)


def _remaining(source: RemoteQueue, transfer: Transfer) -> str:
    """What the source holds that could still be moved, as a sentence, or else nothing."""
    try:
        counts = source.call("get_queue_attributes", AttributeNames=_COUNTS)["Attributes"]
    except QueueError as error:
        return f"Waiting for the source's counts: {error}."
    ready, in_flight, delayed = (int(counts.get(name, 0)) for name in _COUNTS)
    in_flight = max(0, in_flight - transfer.left)
    if source.fifo and transfer.left:
        ready = 0  # No receive gave them, so they are behind a message that is in flight.
    if not (ready or in_flight or delayed):
        return ""
    return f"Waiting for {ready:,} ready, {in_flight:,} in flight and {delayed:,} delayed."


def _conclude(transfer: Transfer, *, emptied: bool) -> None:
    faults = [f"{transfer.failure}."] if transfer.failure else []
    if transfer.refused:
        faults.append(f"{counted(transfer.refused, 'refused message')} stayed at the source.")
    if transfer.undeleted and not emptied:
        faults.append(f"{transfer.undeleted:,} that arrived may still be at the source too.")
    summary = f"Moved {counted(transfer.moved, 'message')}."
    if faults:
        fail(" ".join([*faults, summary]))
    note(summary)


class _Display:
    """A line that changes on a terminal. In a log, a line now and then while there is news."""

    def __init__(self) -> None:
        self._progress = Progress()
        self._lock = threading.Lock()
        self._logged = "Moved 0."
        self._logged_at_s = 0.0

    def say(self, text: str) -> None:
        with self._lock:
            self._progress.clear()
            note(text)

    def show(self, text: str) -> None:
        with self._lock:
            if sys.stderr.isatty():
                self._progress.show(text)
            elif text != self._logged and time.monotonic() > self._logged_at_s + _LOG_EVERY_S:
                self._logged, self._logged_at_s = text, time.monotonic()
                note(text)

    def clear(self) -> None:
        self._progress.clear()
