"""`keepq reload`, SIGHUP and `Server.reload`, on one node unless a test says otherwise."""

import itertools
import json
import shutil
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepq.base.errors import StartupError
from tests.support.certificates import make_certificate
from tests.support.commands import Commands
from tests.support.waiting import eventually

FUNCTION = '[functions.work]\nhandler = "app.handler"\ntimeout = 20\n'
MAPPING = '[[mappings]]\nqueue = "{}"\nfunction = "work"\n'


@pytest.fixture
def config(tmp_path):
    file = tmp_path / "keepq.toml"
    file.write_text("[queues.jobs]\n")
    return file


def visibility(sqs, name="jobs"):
    reply = sqs.get_queue_attributes(QueueUrl=name, AttributeNames=["VisibilityTimeout"])
    return int(reply["Attributes"]["VisibilityTimeout"])


def test_the_command_prints_what_changes_and_names_what_needs_a_restart(start_server, config):
    server = start_server(config=config)
    keepq, sqs = Commands(server.url, config.parent), server.client("sqs")
    config.write_text(
        '[server]\nregion = "eu-west-1"\n[limits]\nmax_workers = 3\n'
        "[misbehaviour]\nduplicates = 1\n[queues.jobs]\nvisibility_timeout = 60\n"
    )
    expected = [
        "update queue jobs: visibility_timeout 30 -> 60",
        "These settings need a restart: server.region, limits.max_workers, misbehaviour.",
    ]
    output, summary = keepq.run("reload", "--dry-run")
    assert (output.splitlines(), summary) == (expected, "A reload would make 1 change.\n")
    assert visibility(sqs) == 30
    assert keepq.run("reload")[0].splitlines() == expected
    assert visibility(sqs) == 60

    config.write_text("[queues.jobs]\nvisibility_timeout = 90\n[queues.more]\ndelay = 1\n")
    assert "queues.more.delay: unknown key" in keepq.complaint("reload")
    assert visibility(sqs) == 60


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[queues.jobs", "not valid TOML"),
        ("[queues.jobs]\nvisibility_timeout = 5\n" + MAPPING.format("jobs"), "work"),
        ("[server]\nport = -1", "server.port"),
        (None, "No such file"),
        ("", "is empty"),
        ("\r\n", "is empty"),
    ],
)
def test_a_wrong_file_changes_nothing(start_server, config, text, cause):
    server = start_server(config=config)
    config.unlink() if text is None else config.write_text(text)
    with pytest.raises(StartupError, match=cause):
        server.reload()
    assert visibility(server.client("sqs")) == 30


def test_reloads_at_once_make_a_change_once_and_it_outlasts_a_restart(start_server, config):
    server = start_server(config=config)
    config.write_text("[queues.jobs]\nvisibility_timeout = 60\n")
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: len(server.reload()), range(4))) == [0, 0, 0, 1]
    server.stop()
    assert visibility(server.start().client("sqs")) == 60


def test_a_mapping_that_waits_for_a_fix_runs_it_at_once(start_server, config):
    config.write_text("[queues.jobs]\n" + FUNCTION + MAPPING.format("jobs"))
    code = config.with_name("app.py")
    code.write_text("def handler(event, context:")
    server = start_server(config=config, frozen=True)
    server.client("sqs").send_message(QueueUrl="jobs", MessageBody="hello")
    server.wait_until_idle()
    code.write_text("def handler(event, context): open('ran', 'w')")
    server.reload()
    server.wait_until_idle()
    assert config.with_name("ran").exists()


def test_a_certificate_is_read_again_and_a_wrong_one_changes_nothing(start_server, config):
    in_use, renewed = (make_certificate(config.parent, name) for name in ("in-use", "renewed"))
    server = start_server(config=config, **in_use)

    def served():
        return ssl.get_server_certificate(("127.0.0.1", server.port))

    first = served()
    config.write_text("[queues.more]\n")
    shutil.copy(renewed["tls_cert"], in_use["tls_cert"])
    with pytest.raises(StartupError, match="is not the key"):
        server.reload()
    shutil.copy(renewed["tls_key"], in_use["tls_key"])
    assert "create queue more" in server.reload(dry_run=True)
    assert served() == first
    server.reload()
    assert served() == renewed["tls_cert"].read_text()


def test_sighup_reloads_and_never_ends_the_server(serve, tmp_path):
    server, config = serve("--ephemeral"), tmp_path / "keepq.toml"

    def hang_up(until):
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: until in server.log())

    config.write_text("[queues.jobs]\nvisibility_timeout = 60\n")
    hang_up("create queue jobs")
    config.write_text("[queues")
    hang_up("The reload changed nothing: keepq.toml: this is not valid TOML")
    config.unlink()
    hang_up("There is no keepq.toml")
    assert visibility(server.client()) == 60
    assert server.terminate() == 0


RECORDER = """
import json
def handler(event, context):
    with open("handled", "a") as file:
        for record in event["Records"]:
            group = record["attributes"]["MessageGroupId"]
            file.write(json.dumps([group, int(record["body"]), VERSION]) + "\\n")
            file.flush()
"""


@pytest.mark.parametrize(("store_kind", "nodes"), [("sqlite", 1), ("postgres", 2)])
def test_reloads_under_load_lose_repeat_and_reorder_nothing(start_server, config, nodes):
    handled = config.with_name("handled")
    handled.touch()

    def deploy(version):
        mapping = MAPPING.format("jobs.fifo") + f"batch_size = {version % 3 + 1}\n"
        config.with_name("app.py").write_text(f"VERSION = {version}\n{RECORDER}")
        config.write_text(
            f'[queues."jobs.fifo"]\nvisibility_timeout = {100 + version}\n[queues.q{version}]\n'
            + FUNCTION
            + f"memory = {128 + version // 2}\nreserved_concurrency = 2\n"
            + ("" if version == 3 else mapping)
        )

    def rows():
        return [json.loads(line) for line in handled.read_text().split("\n")[:-1]]

    deploy(0)
    servers = [start_server(config.parent / "data", config=config) for _ in range(nodes)]
    sqs, numbers, sent_after = servers[0].client("sqs"), itertools.count(), {}

    def send(version):
        batch = [next(numbers) for _ in range(10)]
        entries = [
            {"Id": name, "MessageBody": name, "MessageDeduplicationId": name}
            | {"MessageGroupId": str(number % 3)}
            for number, name in zip(batch, map(str, batch), strict=True)
        ]
        assert (
            len(sqs.send_message_batch(QueueUrl="jobs.fifo", Entries=entries)["Successful"]) == 10
        )
        sent_after.update(dict.fromkeys(batch, version))

    for version in range(6):
        if version:
            deploy(version)
            servers[version % nodes].reload()
        for _ in range(8):
            send(version)
        if version != 3:  # The next reload comes while this code is at work.
            eventually(lambda: any(row[2] == version for row in rows()[-9:]))  # noqa: B023
    eventually(lambda: len(rows()) >= len(sent_after))
    for server in servers:
        server.wait_until_idle()

    for group in range(3):
        seen = [number for each, number, _ in rows() if each == str(group)]
        assert seen == list(range(group, len(sent_after), 3))
    assert all(version >= sent_after[number] for _, number, version in rows())
