import base64
import re
from concurrent.futures import ThreadPoolExecutor

from tests.support.functions import calls, create, create_reaching, invoke, refusal
from tests.support.waiting import eventually


def test_a_call_gives_the_result_the_output_and_the_client_context(client):
    create(client)
    context = base64.b64encode('{\n"custom": {"who": "é"}}'.encode()).decode()
    reply = invoke(client, {"n": 1}, LogType="Tail", ClientContext=context)
    assert reply["Payload"] == {"event": {"n": 1}, "version": "$LATEST", "custom": {"who": "é"}}
    assert "FunctionError" not in reply
    request = f"RequestId: {reply['ResponseMetadata']['RequestId']}"
    *lines, report = base64.b64decode(reply["LogResult"]).decode().splitlines()
    assert lines == [f"START {request} Version: $LATEST", "handling", f"END {request}"]
    assert re.match(rf"REPORT {request}\tDuration: .*\tMax Memory Used: \d+ MB\t", report)


def test_a_handler_that_raises_is_a_200_with_a_function_error(client):
    create(client)
    reply = invoke(client, {"fail": True})
    assert (reply["StatusCode"], reply["FunctionError"]) == (200, "Unhandled")
    assert reply["Payload"]["errorType"] == "KeyError"


def test_a_dry_run_and_a_bad_call_run_nothing(client, tmp_path):
    create_reaching(client, tmp_path)
    event = {"log": str(tmp_path / "log")}
    assert invoke(client, event, InvocationType="DryRun")["StatusCode"] == 204
    assert "Client context must" in refusal(invoke, client, event, ClientContext="?")
    for payload in (b"{", b'"\xff"', b"[" * 100_000):
        assert "Could not parse request body" in refusal(invoke, client, Payload=payload)
    large = event | {"padding": "x" * 2**20}
    assert refusal(invoke, client, large, InvocationType="Event").startswith("413")
    assert calls(tmp_path / "log") == []


def test_reserved_concurrency_throttles_at_once(client, tmp_path):
    create_reaching(client, tmp_path)
    client.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=1)
    log, gate = tmp_path / "log", tmp_path / "gate"
    with ThreadPoolExecutor() as pool:
        pool.submit(invoke, client, {"log": str(log), "until": str(gate)})
        eventually(lambda: calls(log))
        throttled = refusal(invoke, client)
        gate.touch()
    assert throttled == "429 TooManyRequestsException: Rate Exceeded."
    assert invoke(client)["StatusCode"] == 200


def test_calls_beyond_the_cap_on_handler_processes_wait(start_server):
    client = start_server(allow_code_upload=True, limits={"max_workers": 1}).client("lambda")
    create(client)
    with ThreadPoolExecutor(5) as pool:
        replies = pool.map(lambda n: invoke(client, {"n": n}), range(5))
    assert [reply["Payload"]["event"]["n"] for reply in replies] == list(range(5))


def test_a_failing_event_is_retried_after_one_and_two_minutes(server, client, tmp_path, caplog):
    create_reaching(client, tmp_path)
    log, gate = tmp_path / "log", tmp_path / "gate"
    event = {"log": str(log), "until": str(gate), "fail": True}
    reply = invoke(client, event, InvocationType="Event")
    request_id = reply["ResponseMetadata"]["RequestId"]
    assert reply["StatusCode"] == 202
    eventually(lambda: calls(log))
    server.advance(25)  # The wait counts from the failure, however long the attempt took.
    gate.touch()
    for seconds, attempts in [(0, 1), (50, 1), (11, 2), (110, 2), (11, 3), (3600, 3)]:
        server.advance(seconds)
        server.wait_until_idle()
        assert calls(log) == [request_id] * attempts
    assert "function:f (failed): the function failed 3 times" in caplog.text


def test_a_throttled_event_waits_for_up_to_six_hours(server, client, tmp_path, caplog):
    create_reaching(client, tmp_path)
    client.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=0)
    old, young = tmp_path / "old", tmp_path / "young"
    invoke(client, {"log": str(old)}, InvocationType="Event")
    server.advance(5 * 3600)
    invoke(client, {"log": str(young)}, InvocationType="Event")
    server.advance(3600)
    server.advance(60)
    assert "the event waited for 6 hours" in caplog.text
    client.delete_function_concurrency(FunctionName="f")
    server.wait_until_idle()
    assert (len(calls(young)), calls(old)) == (1, [])


def test_an_acknowledged_event_and_its_code_survive_kill_9(serve, store_flags, tmp_path):
    flags = store_flags(tmp_path / "data")
    process = serve("--allow-code-upload", *flags)
    client = process.client("lambda")
    create_reaching(client, tmp_path)
    client.put_function_concurrency(FunctionName="f", ReservedConcurrentExecutions=0)
    reply = invoke(client, {"log": str(tmp_path / "log")}, InvocationType="Event")
    process.kill()

    serve(*flags).client("lambda").delete_function_concurrency(FunctionName="f")
    eventually(lambda: calls(tmp_path / "log") == [reply["ResponseMetadata"]["RequestId"]])


def test_an_event_that_a_stop_cuts_short_runs_again_at_once(start_server, tmp_path):
    options = {"data": tmp_path / "data", "limits": {"shutdown_seconds": 0}}
    server = start_server(**options, allow_code_upload=True)
    client, log = server.client("lambda"), tmp_path / "log"
    create_reaching(client, tmp_path)
    invoke(client, {"log": str(log), "until": str(tmp_path / "never")}, InvocationType="Event")
    eventually(lambda: calls(log))
    server.stop()

    start_server(**options)
    eventually(lambda: len(calls(log)) == 2)


def test_an_event_that_was_running_at_kill_9_runs_again(serve, store_flags, start_server, tmp_path):
    process = serve("--allow-code-upload", *store_flags(tmp_path / "data"))
    client, log, gate = process.client("lambda"), tmp_path / "log", tmp_path / "gate"
    create_reaching(client, tmp_path, Timeout=30)
    invoke(client, {"log": str(log), "until": str(gate)}, InvocationType="Event")
    eventually(lambda: calls(log))
    process.kill()
    gate.touch()

    start_server(data=tmp_path / "data").advance(61)
    eventually(lambda: len(calls(log)) == 2)
