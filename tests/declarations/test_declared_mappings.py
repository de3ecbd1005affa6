"""Functions and mappings in keepq.toml: reading them, their mistakes, and restarts."""

import pytest

from keepq.base.errors import StartupError
from keepq.declarations.toml import load_config
from keepq.services.lambda_.documents import (
    Backoff,
    Command,
    Endpoint,
    EventSourceMapping,
    Handler,
    Pollers,
    Program,
)

SQS = "arn:aws:sqs:us-east-1:000000000000:"
RESOURCES = """\
[queues.a]
[queues.b]
[queues."c.fifo"]
[functions.f]
handler = "app.handler"
[functions.g]
handler = "app.handler"
"""
A_TO_F = "[[mappings]]\nqueue = 'a'\nfunction = 'f'\n"
A_TO_G = A_TO_F.replace("'f'", "'g'")
B_TO_F = A_TO_F.replace("'a'", "'b'")
FILTER = "filters = [{ body = ['x'] }]\n"


@pytest.fixture
def config(tmp_path):
    return tmp_path / "keepq.toml"


def test_each_kind_of_function_is_read_with_paths_relative_to_the_file(config, tmp_path):
    (tmp_path / "resize").mkdir()
    config.write_text("""
        [functions]
        a = { handler = "app.run", code = "./resize", timeout = 9, environment = { KEY = "v" } }
        b = { command = "./bootstrap --name 'two words'", memory = 256 }
        c = { url = "http://127.0.0.1:8000/", reserved_concurrency = 0 }
    """)
    a, b, c = load_config({}, {}, config).specs.of("function").values()
    code = Handler("python", "app.run", str(tmp_path / "resize"), project_directory=str(tmp_path))
    assert a.program == Program(code=code, timeout_s=9, environment={"KEY": "v"})
    command = Command(("./bootstrap", "--name", "two words"), str(tmp_path))
    assert b.program == Program(code=command, memory_mb=256)
    assert (c.program.code, c.reserved_concurrency) == (Endpoint("http://127.0.0.1:8000/"), 0)


def test_every_key_of_a_mapping_is_read(config):
    config.write_text(f"""{RESOURCES}{A_TO_F}
        enabled = false
        batch_size = 100
        batch_window = 2
        max_batch_kb = 64
        report_batch_item_failures = true
        filters = [{{ body = {{ kind = ["photo"] }} }}, '{{"body": [null]}}']
        filtered_to = "b"
        retry_backoff = {{ initial = 0.5, max = 60 }}
        provisioned_pollers = {{ maximum = 4 }}
        {B_TO_F}
        max_concurrency = 1
        retry_backoff = true
    """)
    first, second = load_config({}, {}, config).specs.of("mapping").values()
    assert first == EventSourceMapping(
        queue_arn=SQS + "a",
        function_arn="arn:aws:lambda:us-east-1:000000000000:function:f",
        enabled=False,
        batch_size=100,
        batch_window_s=2,
        max_batch_kb=64,
        report_batch_item_failures=True,
        filters=('{"body":{"kind":["photo"]}}', '{"body": [null]}'),
        filtered_to_arn=SQS + "b",
        retry_backoff=Backoff(initial_s=0.5, max_s=60),
        pollers=Pollers(2, 4),
    )
    assert (second.max_concurrency, second.retry_backoff) == (1, Backoff())


MISTAKES = {
    "[functions.h]": "functions.h: it has nothing to run.",
    "[functions.'h i']\nurl = 'http://a'": "Use a name of up to 64",
    "[functions.h]\nhandler = 'a.b'\nurl = 'http://a'": "h.url: it does not go with handler.",
    "[functions.h]\nurl = 'localhost:80'": "functions.h.url: it is not valid.",
    "[functions.h]\nhandler = 'app'": 'such as "app.handler"',
    "[functions.h]\ncommand = []": "functions.h.command: it is not valid.",
    "[functions.h]\ncommand = 'a \"b'": "functions.h.command: No closing quotation.",
    "code = 'absent'": 'functions.g.code: there is no folder "absent".',
    "runtime = 'python3.12'": 'Use "python" or "node".',
    "timeout = 0": "functions.g.timeout: 0 is not valid. Use a whole number from 1 to 1800.",
    "timout = 1": "Did you mean timeout?",
    "environment = { PIN = 1234 }": "environment.PIN: its value is not valid.",
    "environment = { LAMBDA_TASK_ROOT = 'x' }": "keepq sets this variable.",
    "[mappings]": "Start each mapping with [[mappings]].",
    "[[mappings]]\nqueue = 'a'": "mappings[1].function: this key is missing.",
    "[[mappings]]\nqueue = 'aa'": "Add [queues.aa], or did you mean a?",
    A_TO_F + "batch_size = true": "batch_size: true is not valid.",
    A_TO_F + "batch_size = 11": "mappings[1].batch_size: a size above 10 needs a window.",
    A_TO_F + "filters = [{ body = 'x' }]": "mappings[1].filters[1]: ",
    A_TO_F + "filters = [{ day = [2026-01-01] }]": "Use quotes around dates",
    A_TO_F + "retry_backoff = { initial = 1000 }": "retry_backoff: initial is above max",
    A_TO_F + "retry_backoff = { multiplier = nan }": "Use a number from 1 to 100.",
    A_TO_F + "max_concurrency = 2\nprovisioned_pollers = true": "Keep only one.",
    A_TO_F + "filtered_to = 'b'": "Add filters, or remove it.",
    A_TO_F + FILTER + "filtered_to = 'a'": "it is the mapping's own queue.",
    A_TO_F + FILTER + "filtered_to = 'c.fifo'": "only one of the two queues is FIFO.",
    f"{A_TO_F}{FILTER}filtered_to = 'b'\n{B_TO_F}{FILTER}filtered_to = 'a'": "would come back",
    A_TO_F + A_TO_F: "mappings[2]: mappings[1] has the same queue and function.",
    A_TO_F + FILTER + A_TO_G: "mappings[2].filters: mappings[1] reads the same queue",
}


@pytest.mark.parametrize(("text", "said"), MISTAKES.items(), ids=lambda text: text[-30:])
def test_a_mistake_names_the_file_the_key_and_the_fix(config, text, said):
    config.write_text(RESOURCES + text)
    with pytest.raises(StartupError) as refusal:
        load_config({}, {}, config)
    assert str(refusal.value).startswith(f"{config}: ")
    assert said in str(refusal.value)


@pytest.fixture
def restart(start_server, config, tmp_path):
    """Start on the same data with these mappings in the file, and give a Lambda client."""
    running = []

    def restart(mappings, **options):
        while running:
            running.pop().stop()
        config.write_text(RESOURCES + mappings)
        running.append(start_server(config=config, data=tmp_path / "data", **options))
        return running[0].client("lambda")

    return restart


def only(api):
    (mapping,) = api.list_event_source_mappings()["EventSourceMappings"]
    return mapping


def test_a_change_over_the_api_lasts_until_the_file_changes(restart):
    disabled = A_TO_F + "enabled = false\n"
    api = restart(disabled)
    uuid = only(api)["UUID"]
    api.update_event_source_mapping(UUID=uuid, Enabled=True, BatchSize=3)
    changed = only(api)
    assert only(restart(disabled)) == changed

    tuned = only(restart(disabled + "batch_size = 5"))
    assert (tuned["UUID"], tuned["BatchSize"], tuned["State"]) == (uuid, 5, "Enabled")
    restart(A_TO_F)
    assert only(restart(disabled))["State"] == "Disabled"


def test_a_setting_that_only_the_file_has_survives_an_update(restart):
    api = restart(A_TO_F + "max_concurrency = 1")
    api.update_event_source_mapping(UUID=only(api)["UUID"], BatchSize=3)
    assert only(api)["ScalingConfig"] == {"MaximumConcurrency": 1}


def test_a_mapping_goes_with_its_table_and_those_of_the_api_stay(restart):
    made = restart(A_TO_F).create_event_source_mapping(EventSourceArn=SQS + "b", FunctionName="f")
    assert only(restart(""))["UUID"] == made["UUID"]


def test_a_deleted_mapping_comes_back_with_its_uuid_in_any_region(restart):
    api = restart(A_TO_F)
    uuid = api.delete_event_source_mapping(UUID=only(api)["UUID"])["UUID"]
    assert only(restart(A_TO_F, region="eu-west-1"))["UUID"] == uuid


def test_the_file_takes_over_the_apis_mapping_of_the_same_pair(restart):
    api = restart(A_TO_F)
    api.delete_event_source_mapping(UUID=only(api)["UUID"])
    made = api.create_event_source_mapping(EventSourceArn=SQS + "a", FunctionName="f")
    taken = only(restart(A_TO_F + "batch_size = 2"))
    assert (taken["UUID"], taken["BatchSize"]) == (made["UUID"], 2)


def test_a_filter_that_would_delete_another_mappings_messages_stops_the_start(restart):
    restart("").create_event_source_mapping(EventSourceArn=SQS + "a", FunctionName="g")
    with pytest.raises(
        StartupError, match=r"mappings\[1\].filters: the mapping with UUID .* other"
    ):
        restart(A_TO_F + FILTER)


def test_enabling_a_declared_mapping_handles_and_filters_the_backlog(start_server, config):
    (config.parent / "app.py").write_text("def handler(event, context): raise ValueError('no')")
    dead_letter = "[queues.a]\ndead_letter = { queue = 'dead', max_receives = 1 }\n[queues.dead]"
    options = "enabled = false\nfiltered_to = 'b'\nretry_backoff = { initial = 0.01 }"
    config.write_text(RESOURCES.replace("[queues.a]", dead_letter) + A_TO_F + FILTER + options)
    server = start_server(config=config)
    sqs, api = server.client("sqs"), server.client("lambda")
    for body in ("x", "y"):
        sqs.send_message(QueueUrl=f"{server.url}/000000000000/a", MessageBody=body)
    api.update_event_source_mapping(UUID=only(api)["UUID"], Enabled=True)
    for queue, body in [("b", "y"), ("dead", "x")]:
        url = f"{server.url}/000000000000/{queue}"
        assert sqs.receive_message(QueueUrl=url, WaitTimeSeconds=20)["Messages"][0]["Body"] == body
