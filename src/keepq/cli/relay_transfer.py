"""Moves messages between two queues: receive, send, and only then delete.

A message is received once and kept hidden until it is dealt with, however long that takes, since
each further receive would bring it nearer to the source's dead-letter queue.
"""

import hashlib
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from keepq.cli.relay_queue import CALLS_AT_ONCE, Outage, QueueError, Refusal, RemoteQueue, error_of

_BATCH_MESSAGES_MAX = 10
_POLL_S = 1
_RETRY_DELAY_S_MAX = 2.0
_STOP_GRACE_S = 5
_LEFT_MAX = 1_000
_REMEMBERED_MAX = 100_000
SAME_QUEUE = "the source and the destination are the same queue"


@dataclass(eq=False)
class _Message:
    id: str
    key: str
    """The same at every receive, and shared with no other message, unlike a deduplication id."""
    receipt_handle: str
    ordered_group: str | None
    entry: dict[str, Any]
    left: bool = False
    """It was refused, or is behind one that was."""


class _Stopped(Exception):
    pass


class Transfer:
    def __init__(
        self, source: RemoteQueue, destination: RemoteQueue, say: Callable[[str], None]
    ) -> None:
        self._source, self._destination, self._say = source, destination, say
        self.stopping = threading.Event()
        self.failure = ""
        self.moved = self.refused = self.left = self.undeleted = 0
        self.empty_polls = 0
        """In a row, with no message under way."""
        self._hide_s = 0
        self._batches_traces = False
        """moto drops the trace headers of a batch. A server that hashes one is trusted with it."""
        self._changed = threading.Condition()
        """It guards the counts and the collections."""
        self._held: dict[str, _Message] = {}
        self._recent: OrderedDict[str, None] = OrderedDict()
        """Keys of delivered messages, and the ids of their copies."""
        self._down: set[str] = set()
        self._backlog = threading.Event()
        self._receiving = threading.Lock() if source.fifo else nullcontext()
        self._workers: list[threading.Thread] = []
        self._finished = threading.Event()
        self._renewer = threading.Thread(target=self._keep_hidden, daemon=True)

    def start(self, hide_s: int) -> None:
        self._hide_s = hide_s
        for number in range(CALLS_AT_ONCE):
            self._workers.append(threading.Thread(target=self._work, args=[number], daemon=True))
            self._workers[-1].start()
        self._renewer.start()

    def finish(self) -> None:
        """Complete the batches under way, and make the messages that remain visible."""
        self.stopping.set()
        for worker in self._workers:
            worker.join()
        self._finished.set()
        self._renewer.join()
        self._set_visibility(0)

    def _busy(self) -> bool:
        return len(self._held) > self.left

    def _fail(self, cause: str) -> None:
        self.failure = self.failure or cause
        self.stopping.set()

    def _work(self, number: int) -> None:
        try:
            while not self.stopping.is_set():
                # One worker is enough to watch an empty queue, and AWS charges for each poll.
                if number or self._busy():
                    self._backlog.wait(0.2)
                if number == 0 or self._backlog.is_set():
                    while batch := self._receive():
                        self._move(batch)
        except _Stopped:
            pass
        except Exception as error:
            self._fail(str(error) if isinstance(error, QueueError) else repr(error))

    def _receive(self) -> list[_Message]:
        # When several messages of a FIFO group time out, moto gives the last of them first.
        count = 1 if self._source.fifo and self._source.is_moto else _BATCH_MESSAGES_MAX
        attempt: dict[str, Any] = (
            {"ReceiveRequestAttemptId": uuid.uuid4().hex} if self._source.fifo else {}
        )
        with self._receiving:
            if self.stopping.is_set():
                raise _Stopped
            reply = self._call(
                self._source,
                "receive_message",
                MaxNumberOfMessages=count,
                WaitTimeSeconds=0 if self._backlog.is_set() or self._busy() else _POLL_S,
                VisibilityTimeout=self._hide_s,
                AttributeNames=["All"],
                MessageSystemAttributeNames=["All"],
                MessageAttributeNames=["All"],
                **attempt,
            )
            return self._hold([self._message_of(each) for each in reply.get("Messages", ())])

    def _hold(self, received: Sequence[_Message]) -> list[_Message]:
        """Returns those that no worker has yet. The others reappeared during an outage."""
        with self._changed:
            if received:
                self._backlog.set()
            else:
                self._backlog.clear()
            idle = not received and not self._busy()
            self.empty_polls = self.empty_polls + 1 if idle else 0
            for each in received:
                self._held.setdefault(each.key, each).receipt_handle = each.receipt_handle
            if any(each.id in self._recent for each in received):
                raise QueueError(SAME_QUEUE)
            return [each for each in received if self._held[each.key] is each]

    def _message_of(self, received: dict[str, Any]) -> _Message:
        facts, message_id = received.get("Attributes", {}), received["MessageId"]
        key = hashlib.sha256(f"{message_id} {facts.get('SequenceNumber')}".encode()).hexdigest()
        entry = {"Id": key, "MessageBody": received["Body"]}
        if attributes := received.get("MessageAttributes"):
            entry["MessageAttributes"] = {
                name: {member: value for member, value in attribute.items() if value}
                for name, attribute in attributes.items()
            }
        if trace := facts.get("AWSTraceHeader"):
            header = {"DataType": "String", "StringValue": trace}
            entry["MessageSystemAttributes"] = {"AWSTraceHeader": header}
        if group := facts.get("MessageGroupId"):
            entry["MessageGroupId"] = group
        if self._destination.fifo:
            entry |= {"MessageGroupId": group or message_id, "MessageDeduplicationId": key}
        ordered_group = group if self._source.fifo else None
        return _Message(message_id, key, received["ReceiptHandle"], ordered_group, entry)

    def _move(self, batch: list[_Message]) -> None:
        try:
            waiting = batch
            while waiting := [m for m in waiting if not (m.left or m.key in self._recent)]:
                if ready := self._next_in_order(waiting):
                    self._send(ready)
        finally:
            self._delete([each for each in batch if each.key in self._recent])

    def _next_in_order(self, waiting: Sequence[_Message]) -> list[_Message]:
        """One of each FIFO group at most: a batch can fail in part, and let a later one pass."""
        if not self._source.fifo:
            return list(waiting)
        with self._changed:
            heads: dict[str | None, _Message] = {}
            for each in self._held.values():
                if each.key not in self._recent:
                    heads.setdefault(each.ordered_group, each)
            for each in waiting:
                if heads[each.ordered_group].left:
                    self._leave(each)
            ready = [each for each in waiting if heads[each.ordered_group] is each]
            if not ready:
                if self.stopping.is_set():
                    raise _Stopped
                self._changed.wait(0.05)
            return ready

    def _send(self, messages: Sequence[_Message]) -> None:
        """Those that are neither delivered nor left afterwards are to be sent again."""
        entries = [each.entry for each in messages]
        alone = not self._batches_traces and any("MessageSystemAttributes" in e for e in entries)
        if alone and len(messages) > 1:
            for message in messages:
                self._send([message])
            return
        try:
            if alone:
                reply = self._send_alone(**entries[0])
            else:
                reply = self._call(self._destination, "send_message_batch", Entries=entries)
        except Refusal as refusal:
            if len(messages) == 1:
                self._refuse(messages[0], refusal)
                return
            # They are too large together, or one of them spoils the call.
            self._send(messages[: len(messages) // 2])
            self._send(messages[len(messages) // 2 :])
            return
        with self._changed:
            for sent in reply.get("Successful", ()):
                self._recent[sent["Id"]] = self._recent[sent["MessageId"]] = None
                self.moved += 1
                self.undeleted += 1
            while len(self._recent) > _REMEMBERED_MAX:
                self._recent.popitem(last=False)
        errors = dict(_failures(reply))
        for message in messages:
            if message.key in self._recent:
                continue
            error = errors.get(message.key, Outage("it did not acknowledge a message"))
            if isinstance(error, Refusal):
                self._refuse(message, error)
            elif isinstance(error, Outage):
                self._report_outage(self._destination, error)
                if self.stopping.wait(_RETRY_DELAY_S_MAX / len(messages)):
                    raise _Stopped
            else:
                raise QueueError(f"cannot use the destination: {error}")

    def _send_alone(self, Id: str, **request: Any) -> dict[str, Any]:
        """Answers as a batch would."""
        sent = self._call(self._destination, "send_message", **request)
        self._batches_traces = "MD5OfMessageSystemAttributes" in sent
        return {"Successful": [{"Id": Id, **sent}]}

    def _refuse(self, message: _Message, refusal: QueueError) -> None:
        group = message.ordered_group
        rest = f" The rest of group {group} waits behind it." if group else ""
        self._say(f"Message {message.id} was refused, and stays at the source: {refusal}.{rest}")
        with self._changed:
            self.refused += 1
            self._leave(message)

    def _leave(self, message: _Message) -> None:
        message.left, message.entry = True, {}
        self.left += 1
        if self.left >= _LEFT_MAX:
            self._fail(f"stopped, since {_LEFT_MAX:,} messages cannot be moved")

    def _delete(self, messages: Sequence[_Message]) -> None:
        if not messages:
            return
        entries = [{"Id": each.key, "ReceiptHandle": each.receipt_handle} for each in messages]
        with self._changed:
            # One that reappears from here on is known as delivered, and is only deleted again.
            for each in messages:
                del self._held[each.key]
        reply = self._call(self._source, "delete_message_batch", _STOP_GRACE_S, Entries=entries)
        for _, error in _failures(reply):
            if not isinstance(error, Outage | Refusal):
                raise QueueError(f"cannot delete from the source: {error}")
        with self._changed:
            self.undeleted = max(0, self.undeleted - len(reply.get("Successful", ())))

    def _keep_hidden(self) -> None:
        while not self._finished.wait(self._hide_s / 3):
            self._set_visibility(self._hide_s)

    def _set_visibility(self, timeout_s: int) -> None:
        with self._changed:
            entries = [
                {"Id": key, "ReceiptHandle": each.receipt_handle, "VisibilityTimeout": timeout_s}
                for key, each in self._held.items()
            ]
        try:
            for start in range(0, len(entries), _BATCH_MESSAGES_MAX):
                batch = entries[start : start + _BATCH_MESSAGES_MAX]
                # A message whose handle has lapsed is received again, and recognised.
                with suppress(Refusal):
                    self._source.call("change_message_visibility_batch", Entries=batch)
        except Outage as error:
            self._report_outage(self._source, error)
        except QueueError as error:
            self._fail(f"cannot keep messages hidden at the source: {error}")

    def _call(self, queue: RemoteQueue, action: str, grace_s: float = 0, **request: object) -> Any:
        """It outlasts an outage, or after a stop tries for `grace_s` more."""
        delay_s = 0.1
        while True:
            try:
                reply = queue.call(action, **request)
            except Outage as error:
                self._report_outage(queue, error)
                if self.stopping.wait(delay_s):
                    if (grace_s := grace_s - 1) < 0:
                        raise _Stopped from None
                    time.sleep(1)
                delay_s = min(delay_s * 2, _RETRY_DELAY_S_MAX)
                continue
            except QueueError as error:
                if isinstance(error, Refusal) and queue is self._destination:
                    raise
                raise QueueError(f"cannot use the {queue.role}: {error}") from None
            with self._changed:
                if queue.role in self._down and not reply.get("Failed"):
                    self._down.remove(queue.role)
                    self._say(f"The {queue.role} answers again.")
            return reply

    def _report_outage(self, queue: RemoteQueue, error: QueueError) -> None:
        with self._changed:
            if queue.role not in self._down:
                self._down.add(queue.role)
                self._say(f"Waiting for the {queue.role}: {error}.")


def _failures(reply: dict[str, Any]) -> Iterator[tuple[str, QueueError]]:
    for each in reply.get("Failed", ()):
        status = 400 if each.get("SenderFault") else 500
        yield each["Id"], error_of(each.get("Code", ""), each.get("Message", ""), status)
