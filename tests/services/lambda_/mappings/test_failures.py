import pytest

from tests.support.waiting import eventually

REPORTS = "report_batch_item_failures = true"


def test_a_failed_batch_returns_at_the_queues_own_deadline(rig, endpoint):
    jobs = rig(queue="visibility_timeout = 40")
    jobs.queue.send("a")
    invocation = endpoint.next()
    jobs.server.advance(10)
    invocation.fail()
    jobs.failures_noted()
    jobs.server.advance(29.9)
    assert endpoint.is_quiet()
    jobs.server.advance(0.1)
    assert endpoint.next().receive_counts == [2]


def test_a_visibility_that_the_handler_chose_stands(rig, endpoint):
    jobs = rig()
    jobs.queue.send("a")
    invocation = endpoint.next()
    jobs.queue.hide({"ReceiptHandle": invocation.records[0]["receiptHandle"]}, 500)
    invocation.fail()
    jobs.failures_noted()
    jobs.server.advance(499)
    assert endpoint.is_quiet()
    jobs.server.advance(1)
    assert endpoint.next().bodies == ["a"]


def test_backoff_doubles_the_wait(rig, endpoint):
    jobs = rig("retry_backoff = true")
    jobs.queue.send("a")
    for wait_s in (1, 2, 4):
        endpoint.next().reply(f'{{"errorType": "After{wait_s}"}}'.encode(), 500)
        eventually(lambda wait_s=wait_s: f"After{wait_s}" in str(jobs.peek()[0]["LastError"]))
        jobs.server.advance(wait_s - 0.01)
        assert endpoint.is_quiet()
        jobs.server.advance(0.01)
    assert endpoint.next().receive_counts == [4]


def test_the_reason_travels_to_the_dead_letter_queue(rig, endpoint):
    jobs = rig(queue='dead_letter = { queue = "other", max_receives = 1 }')
    jobs.queue.send("a")
    endpoint.next().fail()
    jobs.failures_noted()
    jobs.server.advance(30)
    [dead] = eventually(lambda: jobs.peek(jobs.other))
    assert dead["Body"] == "a"
    assert "It broke." in dead["LastError"]["Message"]


def test_a_throttle_spends_no_receive(rig, endpoint):
    jobs = rig(queue='dead_letter = { queue = "other", max_receives = 1 }')
    jobs.queue.send("a")
    for _ in range(3):
        invocation = endpoint.next()
        assert invocation.receive_counts == [1]
        invocation.reply(status=429)
        eventually(lambda: jobs.peek()[0]["ReceiveCount"] == 0)
        jobs.server.advance(1)
    assert jobs.other.counts() == (0, 0, 0)


def test_only_reported_items_are_kept(rig, endpoint):
    jobs = rig(REPORTS)
    jobs.queue.fill("a", "b", "c")
    endpoint.next().report("b")
    jobs.failures_noted()
    assert [each["Body"] for each in jobs.peek()] == ["b"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("like_aws", "kept"), [(False, ["b"]), (True, [])])
def test_a_report_that_was_not_asked_for(rig, endpoint, caplog, like_aws, kept):
    jobs = rig(like_aws=like_aws)
    jobs.queue.fill("a", "b")
    endpoint.next().report("b")
    jobs.server.wait_until_idle()
    assert [each["Body"] for each in jobs.peek()] == kept
    assert "does not ask for them" in caplog.text


def test_without_a_visibility_timeout_a_batch_stays_hidden_and_a_retry_waits(rig, endpoint):
    jobs = rig(queue="visibility_timeout = 0")
    jobs.queue.send("a")
    [invocation] = endpoint.take(1)
    invocation.fail()
    jobs.failures_noted()
    assert endpoint.is_quiet()
    jobs.server.advance(1)
    assert endpoint.next().receive_counts == [2]


@pytest.mark.sqlite_only
def test_like_aws_a_mapping_enabled_later_may_outrun_the_visibility_timeout(rig, endpoint):
    jobs = rig("enabled = false", queue="visibility_timeout = 29", like_aws=True)
    jobs.update(Enabled=True)
    jobs.queue.send("a")
    assert endpoint.next().receive_counts == [1]


@pytest.mark.sqlite_only
def test_a_malformed_reply_deletes_nothing(rig, endpoint):
    jobs = rig(REPORTS)
    jobs.queue.fill("a", "b")
    endpoint.next().reply(b'{"batchItemFailures": [{"itemIdentifier": "unknown"}]}')
    jobs.failures_noted(2)
    assert jobs.peek()[0]["LastError"]["Type"] == "MalformedReply"


@pytest.mark.parametrize(("like_aws", "kept"), [(False, {"a2": 2, "a3": 1}), (True, {"a2": 2})])
def test_a_fifo_failure_holds_back_the_rest_of_its_group(rig, endpoint, like_aws, kept):
    mapping = f"{REPORTS}\nmax_concurrency = 1\nenabled = false"
    jobs = rig(mapping, name="jobs.fifo", like_aws=like_aws)
    jobs.queue.fill("a1", "a2", "a3", group="a")
    jobs.queue.fill("b1", group="b")
    jobs.update(Enabled=True)
    endpoint.next().report("a2")
    jobs.failures_noted()
    assert endpoint.is_quiet()
    jobs.server.advance(30)
    retry = endpoint.next()
    assert list(zip(retry.bodies, retry.receive_counts, strict=True)) == list(kept.items())
