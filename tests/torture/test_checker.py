"""Each rule objects to a history that is wrong, and lets the nearest innocent one pass."""

import pytest

from torture.checker import check
from torture.history import Call, History, Lane, Message, Path
from torture.soak import is_flat

LANES = (
    Lane("q", "queue", (Path(("q", "dead", "redriven")),)),
    Lane("q.fifo", "queue", (Path(("q.fifo",), ordered=True),)),
    Lane("topic", "topic", (Path(("a",)), Path(("b",)))),
    Lane("expiring", "queue", (Path(("expiring", "expired"), discards=True),)),
)


class Script(History):
    """Unless told otherwise, a call succeeds in 1 s and is about message 1. A hold lasts 10 s."""

    def send(self, at_s, *numbers, to="q", group="g", **options):
        messages = tuple(Message(number, 7, group) for number in numbers or [1])
        return self.add("send", to, at_s, messages=messages, **options)

    def receive(self, at_s, *numbers, queue="q", copy="", checksum=7, group="g", **options):
        messages = tuple(Message(n, checksum, group, f"{n}{copy}") for n in numbers or [1])
        return self.add("receive", queue, at_s, messages=messages, hidden_s=10, **options)

    def settle(self, at_s, receive, action="delete", **options):
        return self.add(
            action, receive.target, at_s, messages=receive.messages, receive=receive, **options
        )

    def consume(self, at_s, *numbers, **options):
        self.settle(at_s + 1, self.receive(at_s, *numbers, **options))

    def add(self, action, target, at_s, takes_s=1, outcome="succeeded", **fields):
        self.calls.append(Call(action, target, at_s, at_s + takes_s, outcome, **fields))
        return self.calls[-1]

    def broken(self):
        return {violation.rule for violation in check(self)}


@pytest.fixture
def script():
    return Script(LANES)


@pytest.mark.parametrize(
    ("outcome", "broken"), [("succeeded", {"lost"}), ("unknown", set()), ("failed", set())]
)
def test_only_an_acknowledged_send_has_to_arrive(script, outcome, broken):
    script.send(0, outcome=outcome)
    assert script.broken() == broken


@pytest.mark.parametrize(("outcome", "broken"), [("failed", {"lost"}), ("unknown", set())])
def test_a_message_that_was_seen_stays_until_a_delete_may_have_taken_it(script, outcome, broken):
    script.send(0, outcome="unknown")
    script.settle(3, script.receive(2), outcome=outcome)
    assert script.broken() == broken


@pytest.mark.parametrize(
    ("stored", "is_notified", "is_torn"),
    [(7, True, False), (None, False, False), (7, False, True), (None, True, True), (8, True, True)],
)
def test_an_object_and_its_notification_come_together(script, stored, is_notified, is_torn):
    script.send(0, outcome="unknown")
    if is_notified:
        script.consume(2)
    script.objects[1] = stored
    assert script.broken() == ({"torn"} if is_torn else set())


def test_a_fan_out_reaches_all_its_queues_or_none(script):
    script.send(0, to="topic", outcome="unknown")
    assert script.broken() == set()
    script.consume(2, queue="a")
    assert script.broken() == {"lost"}
    script.consume(2, queue="b")
    assert script.broken() == set()


@pytest.mark.parametrize(
    ("at_s", "outcome", "broken"),
    [
        (6, "succeeded", set()),
        (0, "unknown", set()),
        (0, "succeeded", {"lost"}),
        (6, "failed", {"lost"}),
    ],
)
def test_a_purge_excuses_only_what_it_can_have_taken(script, at_s, outcome, broken):
    script.send(5)
    script.add("purge", "q", at_s, outcome=outcome)
    assert script.broken() == broken


@pytest.mark.parametrize(("at_s", "broken"), [(2, {"unpurged"}), (0.5, set()), (4.5, set())])
def test_nothing_outlives_a_purge_that_surely_came_between(script, at_s, broken):
    script.send(0)
    script.add("purge", "q", at_s)
    script.consume(5)
    assert script.broken() == broken


@pytest.mark.parametrize(
    ("send", "broken"),
    [
        ({"outcome": "unknown"}, False),
        ({"outcome": "failed"}, True),
        ({"at_s": 9}, True),
        ({"to": "topic"}, True),
        (None, True),
    ],
)
def test_a_message_needs_a_send_that_can_have_put_it_there(script, send, broken):
    if send:
        script.send(**{"at_s": 0} | send)
    script.consume(2)
    assert ("invented" in script.broken()) == broken


@pytest.mark.parametrize("change", [{"checksum": 8}, {"group": "other"}])
def test_a_message_keeps_its_body_and_group(script, change):
    script.send(0)
    script.consume(2, **change)
    assert script.broken() == {"altered"}


@pytest.mark.parametrize(
    ("delete", "broken"),
    [({}, {"resurrected"}), ({"outcome": "unknown"}, set()), ({"takes_s": 30}, set())],
)
def test_a_message_stays_away_after_an_acknowledged_delete(script, delete, broken):
    script.send(0)
    script.settle(3, script.receive(2), **delete)
    script.consume(20)
    assert script.broken() == broken


@pytest.mark.parametrize(("deleted_at_s", "broken"), [(3, {"resurrected"}), (15, set())])
def test_only_a_late_delete_can_miss_a_dead_letter(script, deleted_at_s, broken):
    script.send(0)
    script.settle(deleted_at_s, script.receive(2))
    script.consume(20, queue="redriven", copy="new")
    assert script.broken() == broken


@pytest.mark.parametrize(
    ("second", "broken"),
    [({"at_s": 5}, {"shared"}), ({"at_s": 12}, set()), ({"at_s": 1, "takes_s": 12}, set())],
)
def test_a_second_holder_has_to_wait_for_the_timeout(script, second, broken):
    script.send(0)
    script.receive(2)
    script.settle(30, script.receive(**second))
    assert script.broken() == broken


@pytest.mark.parametrize(("outcome", "broken"), [("unknown", set()), ("failed", {"shared"})])
def test_a_release_ends_a_hold(script, outcome, broken):
    script.send(0)
    script.settle(3, script.receive(2), "release", outcome=outcome)
    script.consume(5)
    assert script.broken() == broken


@pytest.mark.parametrize(("repeated_at_s", "broken"), [(5, {"doubled"}), (301, set())])
def test_a_repeated_fifo_send_makes_no_copy_for_five_minutes(script, repeated_at_s, broken):
    script.send(0, to="q.fifo", outcome="unknown")
    script.consume(2, queue="q.fifo")
    script.send(repeated_at_s, to="q.fifo")
    script.consume(repeated_at_s + 2, queue="q.fifo", copy="again")
    assert script.broken() == broken


def test_a_redrive_makes_one_copy(script):
    script.send(0)
    script.consume(2, queue="redriven", copy="first")
    assert script.broken() == set()
    script.consume(5, queue="redriven", copy="second")
    assert script.broken() == {"doubled"}


@pytest.mark.parametrize(("at_s", "broken"), [(2, set()), (40, {"doubled"})])
def test_a_move_leaves_nothing_behind(script, at_s, broken):
    script.send(0)
    script.receive(at_s)
    script.consume(20, queue="redriven", copy="new")
    assert script.broken() == broken


@pytest.mark.parametrize(
    ("batches", "broken"),
    [
        ([[1], [2, 3]], set()),
        ([[2], [1, 3]], {"disordered"}),
        ([[2, 1], [3]], {"disordered"}),
        ([[1, 3], [2]], {"disordered"}),
    ],
)
def test_a_fifo_group_comes_in_order(script, batches, broken):
    script.send(0, 1, 2, 3, to="q.fifo")
    for position, numbers in enumerate(batches):
        script.consume(2 + 5 * position, *numbers, queue="q.fifo")
    assert script.broken() == broken


@pytest.mark.parametrize(
    ("group", "takes_s", "broken"), [("g", 1, {"disordered"}), ("g", 5, set()), ("h", 1, set())]
)
def test_a_held_fifo_message_blocks_its_own_group(script, group, takes_s, broken):
    script.send(0, 1, to="q.fifo")
    script.send(1, 2, to="q.fifo", group=group)
    script.settle(8, script.receive(2, 1, queue="q.fifo"))
    script.settle(10, script.receive(4, 2, queue="q.fifo", group=group, takes_s=takes_s))
    assert script.broken() == broken


def test_a_drain_has_to_finish(script):
    script.left_behind = {"q": 3}
    assert script.broken() == {"stuck"}


@pytest.mark.parametrize(("status", "broken"), [(500, {"crashed"}), (503, set())])
def test_an_outage_is_allowed_and_an_internal_error_is_not(script, status, broken):
    script.send(0, outcome="unknown", status=status)
    assert script.broken() == broken


def test_a_violation_names_its_calls(script):
    script.send(0, 5, 6)
    script.consume(2, 6)
    [violation] = check(script)
    assert violation.text == "message 5 is gone from q, though nobody deleted it"
    assert [str(call) for call in violation.calls] == ["0.000 to 1.000 send q [5, 6] succeeded"]


def test_a_soak_may_warm_up_but_not_keep_growing():
    assert is_flat([min(50 + step, 80) for step in range(90)])
    assert not is_flat([50 + step for step in range(90)])


@pytest.mark.parametrize(("at_s", "broken"), [(8, {"lost"}), (12, set()), (21, {"lost"})])
def test_a_rewind_may_lose_only_the_sends_of_its_time(script, at_s, broken):
    script.rewinds.append((10, 20))
    script.send(at_s)
    assert script.broken() == broken


@pytest.mark.parametrize(("at_s", "broken"), [(2, {"resurrected"}), (12, set())])
def test_a_rewind_may_undo_only_the_deletes_of_its_time(script, at_s, broken):
    script.rewinds.append((10, 20))
    script.send(0)
    script.consume(at_s)
    script.consume(21)
    assert script.broken() == broken


def test_no_rewind_excuses_a_message_in_another_queue(script):
    script.rewinds.append((10, 20))
    script.send(11)
    script.consume(13, queue="a")
    assert script.broken() == {"invented"}


def test_a_message_that_is_dropped_must_be_among_the_discarded(script):
    script.send(0, to="expiring")
    assert script.broken() == {"lost"}
    script.consume(70, queue="expired")
    assert script.broken() == set()
