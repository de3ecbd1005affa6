"""Judges a history. It does no I/O.

A call takes effect at some moment between its start and its end. A rule objects only if no choice
of those moments, and no result of the unknown calls, explains what was seen. So neither a slow
machine nor a lapsed timeout can raise an alarm.
"""

import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from torture.history import Call, History, Lane, Message, Path

DEDUPLICATION_S = 300
CLOCK_SLACK_S = 0.05
"""The servers round their time, and their clock may be slewed."""


class Violation(Struct, frozen=True):
    rule: str
    text: str
    calls: list[Call]


class Story:
    """Every call about one message."""

    __slots__ = ("deletes", "lane", "receives", "sends", "sent")

    def __init__(self) -> None:
        self.sent: Message | None = None
        self.lane: Lane | None = None
        self.sends: list[Call] = []
        self.receives: list[tuple[Call, Message]] = []
        self.deletes: list[tuple[Call, Message]] = []
        """Without those that failed."""

    @property
    def acknowledged(self) -> bool:
        return any(send.outcome == "succeeded" for send in self.sends)

    def receives_on(self, path: Path) -> list[tuple[Call, Message]]:
        return [each for each in self.receives if each[0].target in path.queues]

    def calls(self) -> list[Call]:
        calls = self.sends + [call for call, _ in self.receives + self.deletes]
        return sorted(calls, key=lambda call: call.began_s)


class Facts:
    """A history, indexed."""

    def __init__(self, history: History, calls: list[Call]) -> None:
        self.history = history
        self.calls = calls
        self.stories: dict[int, Story] = defaultdict(Story)
        self.purges: dict[str, list[Call]] = defaultdict(list)
        self._released_s: dict[Call, float] = {}
        lanes = {lane.name: lane for lane in history.lanes}
        for call in calls:
            if call.action == "send":
                for message in call.messages:
                    story = self.stories[message.number]
                    story.sent, story.lane = message, lanes[call.target]
                    story.sends.append(call)
            elif call.outcome == "failed":
                continue
            elif call.action == "receive":
                for message in call.messages:
                    self.stories[message.number].receives.append((call, message))
            elif call.action == "delete":
                for message in call.messages:
                    self.stories[message.number].deletes.append((call, message))
            elif call.action == "release":
                self._released_s.setdefault(call.receive, call.began_s)
            elif call.action == "purge":
                self.purges[call.target].append(call)

    def held_until_s(self, receive: Call) -> float:
        """The earliest moment at which its messages can have become visible again."""
        until_s = receive.began_s + receive.hidden_s - CLOCK_SLACK_S
        return min(until_s, self._released_s.get(receive, until_s))

    def may_be_purged(self, story: Story, path: Path) -> bool:
        return any(
            purge.outcome == "unknown" or purge.ended_s >= story.sends[0].began_s
            for queue in path.queues
            for purge in reversed(self.purges[queue])
        )

    def may_outlast_deduplication(self, story: Story) -> bool:
        """Whether a repeated send can have come too late to be known as a repeat."""
        began_s = story.sends[0].began_s
        ended_s = max(receive.ended_s for receive, _ in story.receives)
        return len(story.sends) > 1 and ended_s - began_s >= DEDUPLICATION_S


def surely_kept(history: History) -> list[Call]:
    """The calls, less what a rewind may have undone: a write is unknown, and a receive left out."""

    def may_be_undone(call: Call | None) -> bool:
        return call is not None and any(
            call.ended_s >= from_s and call.began_s <= until_s
            for from_s, until_s in history.rewinds
        )

    calls = []
    for call in history.calls:
        if call.outcome != "succeeded" or not (may_be_undone(call) or may_be_undone(call.receive)):
            calls.append(call)
        elif call.action != "receive":
            calls.append(replace(call, outcome="unknown"))
    return calls


def invented(story: Story) -> Iterator[str]:
    """Only what may have been sent arrives, and only where it was sent."""
    for receive, _ in story.receives:
        if not any(s.outcome != "failed" and s.began_s <= receive.ended_s for s in story.sends):
            yield f"arrived in {receive.target}, but no send can have stored it"
        elif not any(receive.target in path.queues for path in story.lane.paths):
            yield f"arrived in {receive.target}, to which {story.lane.name} does not lead"


def altered(facts: Facts, story: Story, path: Path) -> Iterator[str]:
    for receive, message in story.receives_on(path):
        if (message.checksum, message.group) != (story.sent.checksum, story.sent.group):
            yield f"had another body or group in {receive.target}"


def lost(facts: Facts, story: Story, path: Path) -> Iterator[str]:
    """Once acknowledged, or seen on any path, a message stays on every path until deleted."""
    stored = story.acknowledged or story.receives
    deleted = any(delete.target in path.queues for delete, _ in story.deletes)
    if stored and not deleted and not facts.may_be_purged(story, path):
        yield f"is gone from {path.queues[0]}, though nobody deleted it"


def torn(facts: Facts, story: Story, path: Path) -> Iterator[str]:
    """An object and its notification are stored together or not at all."""
    if story.sent.number not in facts.history.objects:
        return
    checksum = facts.history.objects[story.sent.number]
    if checksum is None:
        if story.acknowledged or story.receives:
            yield "was acknowledged or notified, but its object is not there"
    elif checksum != story.sent.checksum:
        yield "has an object with other bytes"
    elif not (story.receives or story.deletes):
        yield f"has its object, but {path.queues[0]} was never notified"


def doubled(facts: Facts, story: Story, path: Path) -> Iterator[str]:
    """A queue holds one copy, however often a FIFO send is repeated. A move leaves none behind."""
    for (one, copy), (other, other_copy) in itertools.permutations(story.receives_on(path), 2):
        if facts.may_outlast_deduplication(story):
            return
        if one.target == other.target and copy.message_id != other_copy.message_id:
            yield f"is in {one.target} as {copy.message_id} and as {other_copy.message_id}"
        further = path.queues.index(one.target) > path.queues.index(other.target)
        if further and one.ended_s < other.began_s:
            yield f"was still in {other.target} after it had reached {one.target}"


def resurrected(facts: Facts, story: Story, path: Path) -> Iterator[str]:
    """An acknowledged delete is final. One that comes late may miss a message that has moved."""
    for delete, deleted in story.deletes:
        if delete.outcome != "succeeded" or delete.target not in path.queues:
            continue
        for receive, message in story.receives_on(path):
            if receive.target == delete.target:
                if message.message_id == deleted.message_id and receive.began_s > delete.ended_s:
                    yield f"came back to {receive.target} after it was deleted"
            elif (
                path.queues.index(receive.target) > path.queues.index(delete.target)
                and not path.discards
                and delete.ended_s < facts.held_until_s(delete.receive)
                and not facts.may_outlast_deduplication(story)
            ):
                yield f"moved to {receive.target}, though it was deleted while held"


def unpurged(facts: Facts, story: Story, path: Path) -> Iterator[str]:
    """An acknowledged purge takes everything that was acknowledged before it."""
    if [send.outcome for send in story.sends] != ["succeeded"]:
        return
    for receive, _ in story.receives_on(path):
        for purge in facts.purges[receive.target]:
            between = story.sends[0].ended_s < purge.began_s and purge.ended_s < receive.began_s
            if between and purge.outcome == "succeeded":
                yield f"outlived the purge of {purge.began_s:.3f}"


def shared(facts: Facts, story: Story, path: Path) -> Iterator[str]:
    """Whichever of two receives came first, its hold must have ended before the other did."""
    for (one, copy), (other, other_copy) in itertools.combinations(story.receives_on(path), 2):
        if (
            copy.message_id == other_copy.message_id
            and one.ended_s < facts.held_until_s(other)
            and other.ended_s < facts.held_until_s(one)
        ):
            yield f"had two holders at once in {one.target}"


def disordered(facts: Facts) -> Iterator[Violation]:
    """A FIFO message comes only after each earlier one of its group was deleted, or with it."""
    waiting: dict[tuple[str, str], OrderedDict[int, None]] = defaultdict(OrderedDict)
    for number, story in sorted(facts.stories.items()):
        for path in story.lane.paths if story.acknowledged else ():
            if path.ordered:
                waiting[path.queues[0], story.sent.group][number] = None
    queues = {queue for queue, _ in waiting}
    calls = [
        call
        for call in facts.calls
        if call.action in ("receive", "delete")
        and call.target in queues
        and call.outcome != "failed"
    ]
    # Deletes as early as they can have been, and receives as late.
    calls.sort(key=lambda call: call.began_s if call.action == "delete" else call.ended_s)
    for call in calls:
        in_batch = set()
        for message in call.messages:
            group = waiting[call.target, message.group]
            if call.action == "delete":
                group.pop(message.number, None)
                continue
            head = next((number for number in group if number not in in_batch), message.number)
            if head < message.number:
                text = f"message {message.number} overtook {head} in group {message.group}"
                yield Violation("disordered", text, [*facts.stories[head].calls(), call])
                break
            in_batch.add(message.number)


def check(history: History) -> Iterator[Violation]:
    for queue, count in history.left_behind.items():
        yield Violation("stuck", f"the drain left {count} messages in {queue}", [])
    for call in history.calls:
        if call.status == 500:
            yield Violation("crashed", "a call met an internal error", [call])
    facts = Facts(history, history.calls)
    for number, story in facts.stories.items():
        for text in itertools.islice(invented(story), 1):
            yield Violation("invented", f"message {number} {text}", story.calls())
    yield from _broken_on_paths(facts, altered)
    if history.rewinds:  # No rewind excuses the rules above.
        facts = Facts(history, surely_kept(history))
    yield from _broken_on_paths(facts, lost, torn, doubled, resurrected, unpurged, shared)
    yield from disordered(facts)


def _broken_on_paths(
    facts: Facts, *rules: Callable[[Facts, Story, Path], Iterator[str]]
) -> Iterator[Violation]:
    for number, story in facts.stories.items():
        for path in story.lane.paths if story.lane else ():
            for rule in rules:
                if text := next(rule(facts, story, path), None):
                    yield Violation(rule.__name__, f"message {number} {text}", story.calls())
