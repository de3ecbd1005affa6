from tests.support.mappings import waiting

ONE_BY_ONE = "batch_size = 1\n"


def test_it_starts_at_five_and_adds_five_a_second(rig, endpoint):
    jobs = rig(ONE_BY_ONE)
    jobs.fill(30)
    endpoint.take(5)
    jobs.server.advance(1)
    endpoint.take(5)
    jobs.server.advance(0.2)
    endpoint.take(1)


def test_an_invocation_on_its_way_keeps_the_endpoint_from_being_quiet(rig, endpoint):
    jobs = rig(ONE_BY_ONE + "max_concurrency = 1")
    jobs.fill(3)
    for _ in range(3):
        assert not endpoint.is_quiet()
        endpoint.next().reply()
    assert endpoint.is_quiet()


def test_the_start_the_rate_and_the_ceiling_are_settings(rig, endpoint):
    limits = {"scaling_start": 2, "scaling_per_minute": 60, "scaling_ceiling": 4}
    jobs = rig(ONE_BY_ONE, limits=limits)
    jobs.fill(10)
    endpoint.take(2)
    jobs.server.advance(1)
    endpoint.take(1)
    jobs.server.advance(10)
    endpoint.take(1)


def test_max_concurrency_holds_and_a_finished_batch_frees_its_slot(rig, endpoint):
    jobs = rig(ONE_BY_ONE + "max_concurrency = 1")
    jobs.fill(3)
    [first] = endpoint.take(1)
    jobs.server.advance(10)
    assert endpoint.is_quiet()
    first.reply()
    assert endpoint.next().bodies == ["1"]


def test_reserved_concurrency_throttles_without_a_receive(rig, endpoint):
    jobs = rig(ONE_BY_ONE, function="reserved_concurrency = 0")
    jobs.fill(5)
    assert endpoint.is_quiet()
    jobs.server.client("lambda").put_function_concurrency(
        FunctionName="work", ReservedConcurrentExecutions=2
    )
    endpoint.take(2)
    assert [each["ReceiveCount"] for each in jobs.peek()] == [1, 1, 0, 0, 0]


def test_provisioned_pollers_set_the_start_and_the_ceiling(rig, endpoint):
    jobs = rig(ONE_BY_ONE)
    jobs.update(ProvisionedPollerConfig={"MinimumPollers": 2, "MaximumPollers": 3})
    jobs.fill(40)
    endpoint.take(20)
    jobs.server.advance(10)
    endpoint.take(10)


def test_failures_lower_the_concurrency(rig, endpoint):
    jobs = rig(ONE_BY_ONE)
    jobs.fill(20)
    for invocation in endpoint.take(5):
        invocation.fail()
    endpoint.take(2)


def test_few_fifo_groups_get_a_batch_each(rig, endpoint):
    jobs = rig("enabled = false", name="jobs.fifo")
    for group in "abc":
        jobs.queue.fill(f"{group}1", f"{group}2", group=group)
    jobs.update(Enabled=True)
    batches = sorted(each.bodies for each in endpoint.take(3))
    assert batches == [["a1", "a2"], ["b1", "b2"], ["c1", "c2"]]


def test_many_fifo_groups_share_the_slots(rig, endpoint):
    jobs = rig("enabled = false", name="jobs.fifo")
    for group in map(str, range(20)):
        jobs.queue.send(group, group=group)
    jobs.update(Enabled=True)
    assert [len(each.groups) for each in endpoint.take(5)] == [4] * 5


def test_a_fifo_group_is_in_one_invocation_at_a_time_also_after_a_failure(rig, endpoint):
    jobs = rig("batch_size = 2", name="jobs.fifo")
    jobs.queue.fill("1", "2", "3", group="g")
    [first] = endpoint.take(1)
    first.fail()
    jobs.failures_noted(2)
    assert endpoint.is_quiet()
    jobs.server.advance(30)
    [second] = endpoint.take(1)
    assert first.bodies == second.bodies == ["1", "2"]
    second.reply()
    assert endpoint.next().bodies == ["3"]


def test_a_fifo_handler_that_releases_its_message_does_not_run_twice_at_once(rig, endpoint):
    jobs = rig(name="jobs.fifo")
    jobs.queue.send("1", group="g")
    first = endpoint.next()
    jobs.queue.hide({"ReceiptHandle": first.records[0]["receiptHandle"]}, 0)
    assert endpoint.is_quiet()
    first.fail()
    assert endpoint.is_quiet()
    jobs.server.advance(1)
    assert endpoint.next().receive_counts == [2]


def test_a_mapping_that_others_crowd_out_says_so(rig, endpoint):
    second = '[[mappings]]\nqueue = "other"\nfunction = "work"'
    jobs = rig(second, function="reserved_concurrency = 1")
    jobs.queue.send("a")
    running = endpoint.next()
    jobs.other.send("b")
    assert endpoint.is_quiet()
    jobs.server.advance(10)
    [finding], _ = waiting(jobs.server)
    assert "reserved concurrency" in finding["Cause"]
    running.reply()
    assert endpoint.next().bodies == ["b"]
    assert waiting(jobs.server) == ([], [])
