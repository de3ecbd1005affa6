"""What a queue must do, in plain lists and with no thought for cost.

A store may choose the order between groups, so `check_claim` judges a claim instead of
predicting it. Everything else has one right answer.
"""

import math
from dataclasses import dataclass
from itertools import groupby, takewhile

from msgspec.structs import replace

from keepq.store.records import DEDUPLICATION_MS, Accepted, Outcome, Receipt
from tests.support.store import TWELVE_HOURS_MS


@dataclass(eq=False)
class Message:
    receipt: Receipt
    body: str
    group_id: str | None
    arrived_at_ms: int
    hidden_until_ms: int
    claimed_at_ms: int | None = None
    receives: int = 0
    earlier_receives: int = 0
    """In the queues that it was dead-lettered from."""
    rehidden: bool = False
    """Its deadline was set by a hide or a release since the latest claim."""


class QueueModel:
    def __init__(self, clock, *, fifo, retention_ms):
        self.clock = clock
        self.fifo = fifo
        self.retention_ms = retention_ms
        self.delay_ms = 0
        self.purge()

    def purge(self):
        self._messages = []
        self._keys = {}
        self._attempts = {}
        self._filtered = []

    @property
    def now_ms(self):
        return self.clock.now_ms()

    @property
    def messages(self):
        return [m for m in self._messages if self.now_ms - m.arrived_at_ms < self.retention_ms]

    def find(self, receipt):
        return next((m for m in self.messages if identity(m.receipt) == identity(receipt)), None)

    def visible_at_ms(self, message):
        if self.fifo and message.claimed_at_ms is None and not message.earlier_receives:
            return message.arrived_at_ms + self.delay_ms
        return message.hidden_until_ms

    def is_visible(self, message):
        return self.visible_at_ms(message) <= self.now_ms

    def state(self, message):
        if self.is_visible(message):
            return "ready"
        return "delayed" if message.claimed_at_ms is None else "in-flight"

    def group(self, group_id):
        return [m for m in self.messages if m.group_id == group_id]

    def available(self):
        """What a claim with no limit could reach."""
        if not self.fifo:
            return [m for m in self.messages if self.is_visible(m)]
        group_ids = dict.fromkeys(m.group_id for m in self.messages)
        return [m for each in group_ids for m in takewhile(self.is_visible, self.group(each))]

    def send(self, new, sequence):
        accepted_at_ms, first = self._keys.get(new.deduplication_key, (None, None))
        if first and self.now_ms - accepted_at_ms < DEDUPLICATION_MS:
            return replace(first, duplicate=True)
        receipt = Receipt(sequence, new.message_id, 0)
        body, now_ms = new.payload.data.decode(), self.now_ms
        self._messages.append(Message(receipt, body, new.group_id, now_ms, now_ms + new.delay_ms))
        accepted = Accepted(new.message_id, sequence, False)
        if new.deduplication_key:
            self._keys[new.deduplication_key] = (now_ms, accepted)
        return accepted

    def replay(self, attempt_id, hide_ms):
        """The receipts that a repeated attempt must return, or None for a new receive."""
        claimed_at_ms, receipts = self._attempts.get(attempt_id, (None, None))
        if not receipts or self.now_ms - claimed_at_ms >= DEDUPLICATION_MS:
            return None
        messages = [self.find(receipt) for receipt in receipts]
        if not all(m and m.receipt in receipts and not m.rehidden for m in messages):
            return None
        for message in messages:
            message.claimed_at_ms = self.now_ms
            message.hidden_until_ms = self.now_ms + hide_ms
        return receipts

    def check_claim(self, taken, dead, *, limit, max_receives):
        """The claim took nothing that it should not have, and left nothing that it could take."""
        available = self.available()
        reached = taken + dead
        left = [m for m in available if m not in reached]
        assert len(set(reached)) == len(reached)
        assert all(m in available for m in reached)
        assert all(m.receives < max_receives for m in taken)
        assert all(m.receives >= max_receives for m in dead)
        assert len(taken) == limit or (len(taken) < limit and not left)
        if not self.fifo:
            rivals = [(m, n) for m in reached for n in left if m.group_id == n.group_id]
            assert all(m.hidden_until_ms <= n.hidden_until_ms for m, n in rivals)
            return
        runs = [(group_id, list(run)) for group_id, run in groupby(taken, lambda m: m.group_id)]
        for group_id, run in runs:
            assert run == [m for m in self.group(group_id) if m not in dead][: len(run)]
        for group_id, _ in runs[:-1]:
            assert not any(m.group_id == group_id for m in left)

    def record_claim(self, receipts, hide_ms, attempt_id):
        for receipt in receipts:
            message = self.find(receipt)
            assert receipt.claim_number > message.receipt.claim_number
            message.receipt = receipt
            message.receives += 1
            message.claimed_at_ms = self.now_ms
            message.hidden_until_ms = self.now_ms + hide_ms
            message.rehidden = False
        if attempt_id and receipts:
            self._attempts[attempt_id] = (self.now_ms, receipts)

    def dead_letter(self, message, target, receipt):
        self._messages.remove(message)
        moved = Message(receipt, message.body, message.group_id, self.now_ms, self.now_ms)
        moved.earlier_receives = message.earlier_receives + message.receives
        target._messages.append(moved)

    def refusal(self, receipt):
        message = self.find(receipt)
        if message is None:
            return Outcome.GONE
        if self.fifo and (receipt != message.receipt or self.is_visible(message)):
            return Outcome.LAPSED
        return None

    def delete(self, receipt):
        if refusal := self.refusal(receipt):
            return refusal
        self._messages.remove(self.find(receipt))
        return Outcome.DONE

    def change_visibility(self, receipt, hide_ms, old_may_shorten):
        if refusal := self.refusal(receipt):
            return refusal
        message, until_ms = self.find(receipt), self.now_ms + hide_ms
        if until_ms - message.claimed_at_ms >= TWELVE_HOURS_MS:
            return Outcome.TOO_LONG
        if receipt == message.receipt or old_may_shorten or until_ms > message.hidden_until_ms:
            message.hidden_until_ms = until_ms
            message.rehidden = True
        return Outcome.DONE

    def discard(self, receipt):
        message = self.find(receipt)
        if message is None or message.receipt != receipt:
            return 0
        self._messages.remove(message)
        self._filtered.append(message)
        return 1

    def dropped(self):
        """Each with its reason, and with the earliest time at which it may be erased."""
        live = self.messages
        expired = [m for m in self._messages if m not in live]
        return [(m, "filtered", math.inf) for m in self._filtered] + [
            (m, "expired", m.arrived_at_ms + 2 * self.retention_ms) for m in expired
        ]

    def release(self, receipt, hide_ms, unclaim):
        message = self.find(receipt)
        if message is None or message.receipt != receipt:
            return
        if unclaim and hide_ms == 0:
            message.hidden_until_ms = message.arrived_at_ms
        elif unclaim or not message.rehidden:
            message.hidden_until_ms = self.now_ms + hide_ms
        if unclaim:
            message.receives -= 1
        message.rehidden = True


def identity(receipt):
    """What all the claims of one message have in common."""
    return receipt.sequence, receipt.message_id
