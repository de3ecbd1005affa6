"""SSE-SQS, and what becomes of a payload that is damaged in storage."""

import json
import subprocess
from base64 import b64encode
from contextlib import closing
from copy import copy as copy_of

import apsw
import pytest
from msgspec.structs import replace

from keepq.base.clock import Clock
from keepq.base.limits import Limits
from keepq.encryption import vault as vault_module
from keepq.encryption.master_key import Unreadable
from keepq.resources.core import Core
from keepq.services.sqs.service import Sqs
from keepq.store.sqlite import SqliteStore
from tests.support.functions import create, invoke, zipped
from tests.support.mappings import Rig, write_config
from tests.support.postgres import find_program, sql
from tests.support.sqs import ACCOUNT, Queue, bodies, redrive_to
from tests.support.waiting import eventually

TRACE_ID = "1-5759e988-bd862e3fe1be46a994272793"
CANARY = "readable-in-storage"


@pytest.fixture
def stored_copies(store_kind, store_options, tmp_path):
    """The bytes of each place that holds a running server's data."""
    if store_kind == "postgres":
        url = store_options(tmp_path / "data")["database"]
        sql(url, "SELECT pg_switch_wal()")  # Leaves behind what earlier tests wrote.
        [[first_log]] = sql(url, "SELECT pg_walfile_name(pg_current_wal_insert_lsn())")

    def read():
        if store_kind == "sqlite":
            # In another process, since closing a file drops this one's locks on it.
            files = sorted((tmp_path / "data").glob("keepq.db*"))
            return [subprocess.check_output(["cat", *files])]
        in_files = """
            SELECT pg_read_binary_file(folder || name)
            FROM (SELECT 'base/' || oid || '/' FROM pg_database WHERE datname = current_database())
                AS place (folder), pg_ls_dir(folder) AS name
            WHERE name ~ '^[0-9]+$'"""
        in_log = f"""
            SELECT pg_read_binary_file('pg_wal/' || name) FROM pg_ls_waldir()
            WHERE name BETWEEN '{first_log}' AND pg_walfile_name(pg_current_wal_insert_lsn())"""
        dump = subprocess.check_output([find_program("pg_dump"), url])
        sql(url, "CHECKPOINT")
        return [dump, *(b"".join(row[0] for row in sql(url, each)) for each in (in_files, in_log))]

    return read


def event(body):
    return json.dumps({"Records": [{"body": body}]})


def holds(copy, text):
    return text.encode() in copy or text.encode().hex().encode() in copy


def test_nothing_of_a_message_or_event_is_readable_in_storage(
    start_server, endpoint, stored_copies, tmp_path
):
    config = write_config(tmp_path, endpoint)
    rig = Rig(start_server(data=tmp_path / "data", config=config, frozen=True))
    sqs = rig.server.client("sqs")
    Queue.create(sqs, "plain", SqsManagedSseEnabled="false").send(CANARY)
    Queue.create(sqs, "named", KmsMasterKeyId="alias/app").send("hidden-kms-body")
    rig.queue.send(
        "hidden-body",
        MessageAttributes={
            "text": {"DataType": "String", "StringValue": "hidden-text"},
            "bytes": {"DataType": "Binary", "BinaryValue": b"hidden-bytes"},
        },
        MessageSystemAttributes={
            "AWSTraceHeader": {"DataType": "String", "StringValue": f"Root={TRACE_ID}"}
        },
    )
    endpoint.next().reply(b'{"errorType": "E", "errorMessage": "hidden-failure"}', status=500)
    rig.failures_noted()
    assert "hidden-failure" in rig.peek()[0]["LastError"]["Message"]
    rig.server.client("lambda").invoke(
        FunctionName="work", InvocationType="Event", Payload=event("hidden-event")
    )
    assert endpoint.next().bodies == ["hidden-event"]

    hidden = ["kms-body", "body", "text", "bytes", "failure", "event"]
    for copy in stored_copies():
        assert holds(copy, CANARY)
        texts = [TRACE_ID, *(f"hidden-{name}" for name in hidden)]
        assert [text for text in texts if holds(copy, text)] == []


def test_functions_variables_are_not_readable_in_storage_and_outlast_a_new_master_key(
    start_server, stored_copies, tmp_path
):
    source = "import os\ndef handler(event, context): return os.environ['TOKEN']"
    (tmp_path / "app.py").write_text(source)
    config, key_file = tmp_path / "keepq.toml", tmp_path / "master.key"
    config.write_text(
        '[functions.declared]\nhandler = "app.handler"\nenvironment = { TOKEN = "hidden-declared" }'
    )
    old, new = (b64encode(bytes([number]) * 32).decode() for number in (1, 2))

    def start(*keys):
        key_file.write_text("\n".join(keys))
        return start_server(
            data=tmp_path / "data", config=config, master_key_file=key_file, allow_code_upload=True
        )

    server = start(old)
    client = server.client("lambda")
    first, second = ({"Variables": {"TOKEN": f"hidden-{each}"}} for each in ("first", "second"))
    create(client, Code={"ZipFile": zipped(source)}, Environment=first, Publish=True)
    client.update_function_configuration(FunctionName="f", Environment=second)
    client.update_function_configuration(FunctionName="f", Description=CANARY)
    before = client.list_functions(FunctionVersion="ALL")["Functions"]
    for copy in stored_copies():
        assert holds(copy, CANARY)
        assert not holds(copy, "hidden-")

    for keys in ([new, old], [new]):
        server.stop()
        server = start(*keys)
    client = server.client("lambda")
    assert client.list_functions(FunctionVersion="ALL")["Functions"] == before
    tokens = ["hidden-declared", "hidden-second", "hidden-first"]
    assert [each["Environment"]["Variables"]["TOKEN"] for each in before] == tokens
    names = ["declared", "f", "f:1"]
    assert [invoke(client, FunctionName=name)["Payload"] for name in names] == tokens


def test_a_change_of_encryption_applies_to_later_messages(start_server, stored_copies, tmp_path):
    queue = Queue.create(start_server(data=tmp_path / "data").client("sqs"), "jobs")
    texts = ["sent-while-on", "sent-while-off", "sent-on-again"]
    for text, enabled in zip(texts, ("true", "false", "true"), strict=True):
        queue.set(SqsManagedSseEnabled=enabled)
        queue.send(text)
    for copy in stored_copies():
        assert [holds(copy, text) for text in texts] == [False, True, False]
    assert bodies(queue.receive()) == texts


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_no_nonce_repeats_in_a_batch_or_in_a_copy_of_the_process(store_kind):
    store = SqliteStore(None, Clock())
    core = Core(store, Clock(), Limits(), account=ACCOUNT, region="us-east-1")
    await core.master_key.unlock()
    vault, batch = core.vault, [("id", b"text")] * 3
    encrypted = vault.encrypt_each(vault.managed_key_id, batch)

    forked = copy_of(vault)
    forked._data_keys = {key_id: copy_of(each) for key_id, each in vault._data_keys.items()}
    for each in (vault, forked):
        encrypted += each.encrypt_each(vault.managed_key_id, batch)

    assert len({data[:20] for data in encrypted}) == 1
    assert len({data[20:32] for data in encrypted}) == 9
    await store.close()


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_data_keys_are_replaced_without_a_write_and_fit_one_message(store_kind, monkeypatch):
    monkeypatch.setattr(vault_module, "DATA_KEY_USES_MAX", 3)
    store = SqliteStore(None, Clock())
    sqs = Sqs(Core(store, Clock(), Limits(), account=ACCOUNT, region="us-east-1"))
    await sqs.core.master_key.unlock()
    vault, before = sqs.payloads.vault, await store.catalog_read(0)

    payloads = [vault.encrypt(vault.managed_key_id, "id", b"text") for _ in range(9)]

    assert len({payload.data[:20] for payload in payloads}) == 3
    assert len({payload.data[20:32] for payload in payloads}) == 9
    assert await store.catalog_read(0) == before
    assert [await vault.decrypt("id", payload) for payload in payloads] == [b"text"] * 9
    with pytest.raises(Unreadable):
        await vault.decrypt("another id", payloads[0])
    data = payloads[0].data
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(Unreadable):
                await vault.decrypt("id", replace(payloads[0], data=damaged))
    await store.close()


@pytest.fixture
def restart_damaged(start_server, store_kind, store_options, tmp_path):
    """Stop a server, cut a byte from its oldest payload, and start it again."""

    def restart(server, **options):
        server.stop()
        if store_kind == "sqlite":
            with closing(apsw.Connection(str(tmp_path / "data" / "keepq.db"))) as connection:
                connection.execute(
                    """UPDATE payload SET data = substr(data, 1, length(data) - 1)
                       WHERE id = (SELECT min(id) FROM payload)"""
                )
        else:
            sql(
                store_options(tmp_path / "data")["database"],
                """UPDATE keepq.payload SET data = substr(data, 1, length(data) - 1)
                   WHERE sequence = (SELECT min(sequence) FROM keepq.payload)""",
            )
        return start_server(data=tmp_path / "data", **options)

    return restart


@pytest.mark.parametrize(("name", "encrypted"), [("jobs", "false"), ("jobs.fifo", "true")])
def test_a_damaged_message_is_reported_and_kept_and_blocks_nothing(
    start_server, restart_damaged, tmp_path, caplog, name, encrypted
):
    server = start_server(data=tmp_path / "data")
    queue = Queue.create(server.client("sqs"), name, SqsManagedSseEnabled=encrypted)
    if name.endswith(".fifo"):
        queue.set(ContentBasedDeduplication="true")
    message_id = queue.send("bad", "group")["MessageId"]
    queue.fill("second", "third", group="group")
    rig = Rig(restart_damaged(server), name)

    for expected in ("second", "third"):
        [message] = rig.queue.receive(1)
        assert message["Body"] == expected
        rig.queue.delete(message)

    assert rig.queue.receive() == []
    assert f"Message {message_id} of {rig.queue.arn} is damaged" in caplog.text
    [kept] = rig.peek()
    assert (kept["MessageId"], kept["Body"], kept["Unreadable"]) == (message_id, None, "damaged")


def test_a_damaged_message_spares_its_batch_is_dead_lettered_and_stops_no_move_task(
    start_server, restart_damaged, tmp_path
):
    server = start_server(data=tmp_path / "data")
    dead = Queue.create(server.client("sqs"), "other")
    queue = Queue.create(server.client("sqs"), "jobs", RedrivePolicy=redrive_to(dead.arn))
    queue.fill("bad", "good")
    rig = Rig(restart_damaged(server))

    assert bodies(rig.queue.receive()) == ["good"]
    rig.server.advance(301)
    assert rig.queue.receive() == []
    assert rig.other.counts() == (2, 0, 0)

    rig.queue.sqs.start_message_move_task(SourceArn=rig.other.arn)
    eventually(lambda: rig.queue.counts() == (2, 0, 0))
    assert {each["Body"] for each in rig.peek()} == {None, "good"}


def test_a_damaged_event_does_not_hold_up_the_next(
    start_server, restart_damaged, endpoint, tmp_path, caplog
):
    config = write_config(tmp_path, endpoint)
    server = start_server(data=tmp_path / "data", config=config)
    lambda_ = server.client("lambda")
    lambda_.put_function_concurrency(FunctionName="work", ReservedConcurrentExecutions=0)
    for payload in (event("bad"), event("good")):
        lambda_.invoke(FunctionName="work", InvocationType="Event", Payload=payload)

    lambda_ = restart_damaged(server, config=config).client("lambda")
    lambda_.put_function_concurrency(FunctionName="work", ReservedConcurrentExecutions=1)

    assert [each.bodies for each in endpoint.take(1)] == [["good"]]
    assert "function:work is damaged" in caplog.text
