"""Mappings and functions on several real servers with one database."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.functions import calls, create, create_reaching, invoke, refusal
from tests.support.mappings import Rig, write_config
from tests.support.postgres import sql
from tests.support.sqs import Queue
from tests.support.waiting import eventually

ONE_BY_ONE = "batch_size = 1\n"
HELD = "SELECT held FROM keepq.share WHERE key LIKE 'mapping/%' ORDER BY held"


@pytest.fixture
def database_url(borrow_database):
    return borrow_database()


@pytest.fixture
def node(start_server, database_url):
    return lambda config=None, **options: start_server(
        database=database_url, config=config, **options
    )


def held_by_node(url):
    return [held for (held,) in sql(url, HELD)]


def test_a_busy_node_shares_its_maximum_with_a_new_one_and_idle_ones_hold_nothing(
    node, database_url, endpoint, tmp_path
):
    config = write_config(tmp_path, endpoint, ONE_BY_ONE + "max_concurrency = 4")
    jobs = Rig(node(config))
    jobs.fill(100)
    running = endpoint.take(4)
    node(config)
    while held_by_node(database_url) != [2, 2]:
        running.pop(0).reply()
        running += endpoint.take(1)

    jobs.queue.sqs.purge_queue(QueueUrl="jobs")
    for invocation in running:
        invocation.reply()
    eventually(lambda: not sql(database_url, "SELECT FROM keepq.share"))


def test_nodes_that_start_together_declare_one_mapping_and_share_one_ramp(
    node, database_url, endpoint, tmp_path
):
    config = write_config(tmp_path, endpoint, ONE_BY_ONE)
    with ThreadPoolExecutor(3) as threads:
        nodes = list(threads.map(lambda _: node(config, frozen=True), range(3)))
    assert len(nodes[0].client("lambda").list_event_source_mappings()["EventSourceMappings"]) == 1
    Rig(nodes[0]).fill(30)
    endpoint.take(5)


def test_a_killed_nodes_share_is_taken_over(serve, node, database_url, endpoint, tmp_path):
    config = write_config(tmp_path, endpoint, ONE_BY_ONE + "max_concurrency = 2")
    doomed = serve("--database", database_url, "--config", config)
    Rig(doomed).fill(6)
    endpoint.next()
    endpoint.next()
    node(config)
    doomed.kill()
    assert endpoint.is_quiet()
    # Leases ignore the servers' clocks.
    sql(database_url, "UPDATE keepq.node SET expires_at = expires_at - interval '8 s'")
    endpoint.take(2)


def test_a_stopped_node_leaves_no_share_behind(node, database_url, endpoint, tmp_path):
    config = write_config(tmp_path, endpoint, ONE_BY_ONE + "max_concurrency = 2")
    leaving = node(config, limits={"shutdown_seconds": 0})
    Rig(leaving).fill(6)
    endpoint.take(2)
    node(config)
    leaving.stop()
    assert len(sql(database_url, "SELECT FROM keepq.node")) == 1
    endpoint.take(2)


def test_a_fifo_group_is_in_one_invocation_at_a_time(node, endpoint, tmp_path):
    config = write_config(tmp_path, endpoint, ONE_BY_ONE, "jobs.fifo")
    queues = [Queue(node(config).client("sqs"), "jobs.fifo") for _ in range(2)]
    for queue, group in zip(queues, "ab", strict=True):
        queue.fill(*(f"{group}{number}" for number in range(4)), group=group)
    for number in range(4):
        running = endpoint.take(2)
        assert sorted(each.bodies for each in running) == [[f"a{number}"], [f"b{number}"]]
        for invocation in running:
            invocation.reply()


def test_uploaded_code_runs_on_any_node_within_one_reserved_concurrency(node, tmp_path):
    first, second = (node(allow_code_upload=True).client("lambda") for _ in range(2))
    create_reaching(first, tmp_path)
    first.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=1)
    eventually(lambda: "Concurrency" in second.get_function(FunctionName="f"))
    log, gate = tmp_path / "log", tmp_path / "gate"
    invoke(second, {"log": str(log), "until": str(gate)}, InvocationType="Event")
    eventually(lambda: calls(log))
    for client in (first, second):
        assert refusal(invoke, client).startswith("429 TooManyRequestsException")
    gate.touch()
    invoke(first, {"log": str(log)}, InvocationType="Event")
    eventually(lambda: len(calls(log)) == 2)


def test_calls_one_after_another_on_different_nodes_are_not_throttled(node):
    clients = [node(allow_code_upload=True).client("lambda") for _ in range(2)]
    create(clients[0])
    clients[0].put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=1)
    for number, client in enumerate(clients * 3):
        assert invoke(client, {"n": number})["Payload"]["event"] == {"n": number}


def test_a_node_without_the_functions_folder_spends_no_receives(node, tmp_path, caplog):
    code, config = tmp_path / "code", tmp_path / "keepq.toml"
    code.mkdir()
    config.write_text("""
        [queues.jobs]
        [queues.other]
        [functions.work]
        handler = "app.handler"
        code = "code"
        [[mappings]]
        queue = "jobs"
        function = "work"
    """)
    node(config).stop()
    shutil.rmtree(code)
    jobs = Rig(node())
    jobs.fill(3)
    eventually(lambda: f"has no folder {code}" in caplog.text)
    assert [each["ReceiveCount"] for each in jobs.peek()] == [0, 0, 0]

    (tmp_path / "new").mkdir()
    (tmp_path / "new/app.py").write_text("def handler(event, context): pass")
    (tmp_path / "new").rename(code)
    jobs.settled()


def test_an_event_that_one_node_accepted_is_finished_by_another(node, tmp_path):
    leaving = node(allow_code_upload=True, limits={"shutdown_seconds": 0})
    create_reaching(leaving.client("lambda"), tmp_path)
    log, gate = tmp_path / "log", tmp_path / "gate"
    invoke(leaving.client("lambda"), {"log": str(log), "until": str(gate)}, InvocationType="Event")
    eventually(lambda: calls(log))
    node()
    leaving.stop()
    gate.touch()
    eventually(lambda: len(calls(log)) == 2)
