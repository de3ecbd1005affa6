"""Random histories of a queue and its dead-letter queue, checked against the model at each step."""

import asyncio
import math
import uuid

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from keepq.store.records import DEDUPLICATION_MS, Discard, Release
from keepq.store.sqlite import SqliteStore
from tests.store.model import QueueModel, identity
from tests.support.store import TWELVE_HOURS_MS, Queue, bodies, discarded, receipts, sweep

SEED = 9324
PHASES = [Phase.generate]
"""Add `Phase.shrink` to get the shortest failing history. That can take minutes."""
RETENTION_MS = 2 * DEDUPLICATION_MS

# Few values, so that keys collide and the clock often lands on a deadline or just before it.
durations_ms = st.sampled_from([1000, 0, 2000, DEDUPLICATION_MS])
steps_ms = st.sampled_from([1000, 1, 999, 1000, 2000, DEDUPLICATION_MS - 1000, DEDUPLICATION_MS])
drafts = st.tuples(st.sampled_from("abc"), st.sampled_from([None, None, "x", "y"]), durations_ms)
recent = st.integers(0, 6)


class QueueMachine(RuleBasedStateMachine):
    def __init__(self, run, stores, open_store, clock, fifo):
        super().__init__()
        self.run, self.clock, self.fifo = run, clock, fifo
        self.stores, self.open_store, [self.store] = stores, open_store, stores
        self.queue, self.model = self.new_queue()
        self.dead_queue, self.dead_model = self.new_queue()
        self.receipts = []
        self.last_sequence = 0

    def new_queue(self):
        queue = self.run(Queue.create(self.store, uuid.uuid4().hex, fifo=self.fifo))
        self.run(queue.configure(retention_ms=RETENTION_MS))
        return queue, QueueModel(self.clock, fifo=self.fifo, retention_ms=RETENTION_MS)

    def teardown(self):
        self.run(self.queue.expire())
        self.check_discarded()
        self.run(self.queue.remove())
        self.run(self.dead_queue.remove())

    def receipt(self, age):
        """One of the latest receipts, whatever has become of its message."""
        return self.receipts[-1 - age % len(self.receipts)]

    def saw_sequence(self, sequence):
        assert sequence > self.last_sequence
        self.last_sequence = sequence

    @initialize(has_tenants=st.booleans())
    def choose_groups(self, has_tenants):
        """A standard queue without groups has no turns to take."""
        self.has_tenants = has_tenants

    @rule(batch=st.lists(drafts, min_size=1, max_size=5))
    def send(self, batch):
        messages = [
            self.queue.message(
                f"{self.last_sequence}+{index}",
                group_id=group_id if self.fifo or (self.has_tenants and group_id != "c") else None,
                deduplication_key=key if self.fifo else None,
                delay_ms=0 if self.fifo or key is None else delay_ms,
            )
            for index, (group_id, key, delay_ms) in enumerate(batch)
        ]
        results = self.run(self.store.send([(self.queue.storage, each) for each in messages]))
        for message, accepted in zip(messages, results, strict=True):
            assert accepted == self.model.send(message, accepted.sequence)
            if not accepted.duplicate:
                self.saw_sequence(accepted.sequence)

    @precondition(lambda self: self.last_sequence)
    @rule(
        limit=st.sampled_from([2, 1, 3, 10]),
        hide_ms=durations_ms,
        attempt_id=st.sampled_from([None, "p", "q"]),
        max_receives=st.sampled_from([None, 1, 2]),
    )
    def claim(self, limit, hide_ms, attempt_id, max_receives):
        attempt_id = attempt_id if self.fifo else None
        route = self.dead_queue.route(max_receives) if max_receives else None
        claim = self.run(
            self.queue.claim(
                limit, hide_ms, attempt_id=attempt_id, dead_letter=route, find_next=True
            )
        )
        given = receipts(claim.messages)
        if replayed := self.model.replay(attempt_id, hide_ms):
            assert given == replayed
            return
        added = [
            each.receipt
            for each in self.run(self.dead_queue.contents())
            if not self.dead_model.find(each.receipt)
        ]
        by_id = {each.receipt.message_id: each for each in self.model.messages}
        taken = [by_id[each.message_id] for each in given]
        dead = [by_id[each.message_id] for each in added]
        self.model.check_claim(taken, dead, limit=limit, max_receives=max_receives or math.inf)
        assert bodies(claim.messages) == [each.body for each in taken]
        assert claim.dead_lettered == len(dead)
        self.model.record_claim(given, hide_ms, attempt_id)
        for message, receipt in zip(dead, added, strict=True):
            self.saw_sequence(receipt.sequence)
            self.model.dead_letter(message, self.dead_model, receipt)
        self.receipts += given
        self.check_wake_up(claim.next_in_ms)

    def check_wake_up(self, next_in_ms):
        """A waiter that follows the claim's advice is never late."""
        model = self.model
        heads = [m for m in model.messages if not self.fifo or m is model.group(m.group_id)[0]]
        if heads:
            due_in_ms = min(model.visible_at_ms(head) for head in heads) - model.now_ms
            assert 0 <= next_in_ms <= max(due_in_ms, 0)

    @precondition(lambda self: self.receipts)
    @rule(ages=st.lists(recent, min_size=1, max_size=2))
    def delete(self, ages):
        chosen = [self.receipt(age) for age in ages]
        outcomes = self.run(self.store.delete(self.queue.storage, chosen))
        assert outcomes == [self.model.delete(receipt) for receipt in chosen]

    @precondition(lambda self: self.receipts)
    @rule(
        age=recent,
        hide_ms=durations_ms | st.just(TWELVE_HOURS_MS - 1),
        old_may_shorten=st.booleans(),
    )
    def change_visibility(self, age, hide_ms, old_may_shorten):
        change = (self.receipt(age), hide_ms)
        outcomes = self.run(
            self.store.change_visibility(
                self.queue.storage, [change], old_may_shorten=old_may_shorten
            )
        )
        assert outcomes == [self.model.change_visibility(*change, old_may_shorten)]

    @precondition(lambda self: self.receipts)
    @rule(age=recent, hide_ms=durations_ms, unclaim=st.booleans())
    def release(self, age, hide_ms, unclaim):
        receipt = self.receipt(age)
        if unclaim:
            # Nobody saw this receipt, so nobody can use it again.
            self.receipts.remove(receipt)
            hide_ms = 0
        release = Release(receipt=receipt, hide_ms=hide_ms, unclaim=unclaim)
        self.run(self.store.release(self.queue.storage, [release]))
        self.model.release(receipt, hide_ms, unclaim)

    @precondition(lambda self: self.receipts)
    @rule(age=recent)
    def discard(self, age):
        receipt = self.receipt(age)
        count = self.run(self.store.discard(self.queue.storage, [receipt], Discard("filtered")))
        assert count == self.model.discard(receipt)

    @rule(
        batch=st.lists(drafts, min_size=3, max_size=5),
        age=st.integers(0, 2),
        hide_ms=durations_ms,
        step_ms=st.sampled_from([0, 999, 1000]),
        attempt_id=st.sampled_from([None, "p"]),
    )
    def contend(self, batch, age, hide_ms, step_ms, attempt_id):
        """Consumers overlap. Single steps seldom line up this way by chance."""
        self.send(batch=batch)
        self.claim(limit=10, hide_ms=1000, attempt_id=attempt_id, max_receives=None)
        first_receipts = len(self.receipts)
        for _ in range(2):
            if self.receipts:
                newer_receipts = len(self.receipts) - first_receipts
                self.change_visibility(
                    age=newer_receipts + age, hide_ms=hide_ms, old_may_shorten=False
                )
            self.advance(step_ms=step_ms)
            self.claim(limit=10, hide_ms=2000, attempt_id=attempt_id, max_receives=None)

    @precondition(lambda self: self.receipts and isinstance(self.store, SqliteStore))
    @rule()
    def restart(self):
        self.run(self.stores.pop().close())
        self.stores.append(self.run(self.open_store()))
        self.store = self.queue.store = self.dead_queue.store = self.stores[0]

    @rule(step_ms=steps_ms)
    def advance(self, step_ms):
        self.clock.advance(step_ms)

    @precondition(lambda self: self.fifo and self.model.messages)
    @rule(delay_ms=st.sampled_from([0, 1000, 2000]))
    def change_delay(self, delay_ms):
        self.run(self.queue.configure(fifo_delay_ms=delay_ms))
        self.model.delay_ms = delay_ms

    @precondition(lambda self: len(self.receipts) > 3)
    @rule(purge=st.sampled_from([False, False, True]))
    def tidy(self, purge):
        if purge:
            self.run(self.queue.purge())
            self.model.purge()
        self.run(self.queue.expire())
        self.run(sweep(self.store))
        self.check_discarded()

    def check_discarded(self):
        """Everything that was dropped is kept for its time, and nothing else is."""
        found = self.run(discarded(self.store, self.queue.key))
        kept = {(m.payload.data.decode(), m.discarded.discard.reason) for m in found}
        dropped = {(m.body, reason): until_ms for m, reason, until_ms in self.model.dropped()}
        due = {each for each, until_ms in dropped.items() if until_ms > self.model.now_ms}
        assert due <= kept <= dropped.keys()
        counts = self.run(self.store.discard_counts(self.queue.key))
        assert sum(each.kept for each in counts) == len(found) == len(kept)

    @precondition(lambda self: self.receipts)
    @rule()
    def peek(self):
        """Not an invariant, because it may remove expired messages that a claim should meet."""
        found = bodies(self.run(self.queue.peek(1000)))
        assert sorted(found) == sorted(message.body for message in self.model.available())

    @invariant()
    def store_matches_model(self):
        self.run(compare(self.queue, self.model))
        self.run(compare(self.dead_queue, self.dead_model))


async def compare(queue, model):
    assert [(identity(m.receipt), m.state, m.receive_count) for m in await queue.contents()] == [
        (identity(m.receipt), model.state(m), m.earlier_receives + m.receives)
        for m in model.messages
    ]
    states = [model.state(message) for message in model.messages]
    assert await queue.counts() == tuple(map(states.count, ["ready", "in-flight", "delayed"]))


@pytest.mark.parametrize("is_fifo", [False, True], ids=["standard", "fifo"])
def test_store_follows_the_model(open_store, clock, is_fifo):
    with asyncio.Runner() as runner:
        stores = [runner.run(open_store())]
        try:
            run_state_machine_as_test(
                seed(SEED)(lambda: QueueMachine(runner.run, stores, open_store, clock, is_fifo)),
                settings=settings(
                    max_examples=35,
                    stateful_step_count=50,
                    database=None,
                    deadline=None,
                    report_multiple_bugs=False,
                    phases=PHASES,
                    suppress_health_check=list(HealthCheck),
                ),
            )
        finally:
            runner.run(stores.pop().close())
