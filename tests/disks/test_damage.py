"""Bytes that changed on the disk while the server was stopped."""

import os
import random
import shutil

import pytest
from botocore.exceptions import ClientError

from keepq.base.errors import StartupError
from keepq.cli.client import Client
from tests.support.disks import bodies, create, delete, drain, health, query, receive, refused, send
from tests.support.postgres import sql
from tests.support.samples import copy_directory, current_sample, peek, sample_server

PAGE_BYTES = 4096
on_both_stores = pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])


@pytest.fixture
def tamper(store_options, data):
    def run(statement):
        if url := store_options(data).get("database"):
            sql(url, statement.format(schema="keepq."))
        else:
            query(data, statement.format(schema=""))

    return run


def overwrite(data, offset, content):
    with (data / "keepq.db").open("r+b") as file:
        file.seek(offset)
        file.write(content)


def replace(data, old, new):
    content = (data / "keepq.db").read_bytes()
    assert old in content
    (data / "keepq.db").write_bytes(content.replace(old, new))


def drain_past_damage(sqs, name):
    """A receive that met only damaged messages is empty."""
    return drain(sqs, name) + drain(sqs, name)


@on_both_stores
def test_messages_without_payloads_are_reported_and_block_nothing(
    start_server, data, tamper, caplog
):
    server = start_server(data)
    sqs = server.client("sqs")
    names = [create(sqs, "q"), create(sqs, "q.fifo")]
    lost = [send(sqs, name, "lost" * 100, "a", "b")[0] for name in names]
    server.stop()
    tamper("DELETE FROM {schema}payload WHERE length(data) > 400")
    sqs = server.start().client("sqs")
    assert [drain_past_damage(sqs, name) for name in names] == [["a", "b"]] * 2
    assert all(f"Message {message_id} of" in caplog.text for message_id in lost)


@pytest.mark.parametrize("name", ["q", "q.fifo"])
def test_payload_whose_pages_sqlite_cannot_follow_blocks_nothing(start_server, data, caplog, name):
    server = start_server(data)
    sqs = server.client("sqs")
    create(sqs, name)
    send(sqs, name, "lost" * 5000, "a", "b")
    server.stop()
    [(page,)] = query(
        data, "SELECT min(pageno) FROM dbstat WHERE pagetype = 'overflow' AND name = 'payload'"
    )
    overwrite(data, (page - 1) * PAGE_BYTES, b"\x7f" * 4)  # The number of the next page.
    sqs = server.start().client("sqs")
    assert drain_past_damage(sqs, name) == ["a", "b"]
    assert health(server) == (200, "damaged")
    assert caplog.text.count("The database file is damaged") == 1


@pytest.mark.parametrize("name", ["q", "q.fifo"])
def test_row_whose_id_is_no_longer_text_blocks_nothing(start_server, data, name):
    server = start_server(data)
    sqs = server.client("sqs")
    create(sqs, name)
    message_id = send(sqs, name, "lost", "a", "b")[0].encode()
    server.stop()
    replace(data, message_id, b"\xff" + message_id[1:])
    assert drain_past_damage(server.start().client("sqs"), name) == ["a", "b"]


def test_seek_that_a_damaged_page_leads_astray_deletes_no_other_body(start_server, data):
    server = start_server(data)
    sqs = server.client("sqs")
    create(sqs, "q")
    for _ in range(6):
        send(sqs, "q", *(f"{number} {'x' * 200}" for number in range(10)))
    held = [message for _ in range(6) for message in receive(sqs, "q")]
    server.stop()
    [(page,)] = query(
        data, "SELECT pageno FROM dbstat WHERE pagetype = 'internal' AND name = 'payload'"
    )
    content = (data / "keepq.db").read_bytes()[(page - 1) * PAGE_BYTES :]
    first_key_at = int.from_bytes(content[12:14]) + 4
    overwrite(data, (page - 1) * PAGE_BYTES + first_key_at, bytes([content[first_key_at] ^ 32]))
    delete(server.start().client("sqs"), "q", [held[20]])
    server.stop()
    assert len(query(data, "SELECT data FROM payload")) == 59


def test_row_with_a_damaged_key_is_set_aside_and_holds_up_no_other(start_server, data, caplog):
    server = start_server(data)
    sqs = server.client("sqs")
    message_id = send(sqs, create(sqs, "q"), "a", "b", "lost", "d")[2].encode()
    server.stop()
    content = (data / "keepq.db").read_bytes()
    sequence_at = content.index(message_id) - 1
    overwrite(data, sequence_at, bytes([content[sequence_at] ^ 1]))
    assert drain_past_damage(server.start().client("sqs"), "q") == ["a", "b", "d"]
    assert f"Message '{message_id.decode()}' of the queue q has a damaged row" in caplog.text
    assert [row["Body"] for row in peek(Client(server.url), "q", discarded=True)] == ["lost"]


def test_setting_with_one_digit_changed_stops_the_start(start_server, data):
    server = start_server(data)
    create(server.client("sqs"), "orders", MessageRetentionPeriod="900060")
    server.stop()
    replace(data, b"900060", b"100060")
    with pytest.raises(StartupError, match="queue 'orders' is damaged"):
        server.start()


@on_both_stores
@pytest.mark.parametrize("kind", ["queue", "root-key"])
def test_unreadable_document_is_named_at_the_start(start_server, data, tamper, kind):
    server = start_server(data)
    create(server.client("sqs"), "orders")
    server.stop()
    tamper(f"UPDATE {{schema}}document SET body = substr(body, 1, 20) WHERE kind = '{kind}'")
    with pytest.raises(StartupError, match=f"{kind} '.*' is damaged"):
        server.start()


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_damaged_encryption_key_is_named_to_senders(start_server, data, tamper):
    server = start_server(data)
    sqs = server.client("sqs")
    send(sqs, create(sqs, "q", KmsMasterKeyId="alias/k"), "a")
    server.stop()
    tamper("""UPDATE {schema}document
              SET body = set_byte(body, 40, 65 + (get_byte(body, 40) = 65)::int)
              WHERE kind = 'encryption-key'""")
    sqs = server.start().client("sqs")
    assert "'alias/k' is damaged" in refused(send, sqs, "q", "b")
    assert receive(sqs, "q") == []


def test_truncated_file_stops_the_start(start_server, data):
    server = start_server(data)
    create(server.client("sqs"), "q")
    server.stop()
    for size_bytes in (10 * PAGE_BYTES, 50, 0):
        os.truncate(data / "keepq.db", size_bytes)
        with pytest.raises(StartupError, match="is damaged"):
            server.start()


def test_a_queue_whose_version_is_damaged_is_refused_and_stalls_no_other(start_server, data):
    server = start_server(data)
    sqs = server.client("sqs")
    damaged, whole = create(sqs, "damaged"), create(sqs, "whole")
    server.stop()
    query(
        data, "UPDATE backlog SET version = version + 64 WHERE id = (SELECT min(id) FROM backlog)"
    )

    sqs = server.start().client("sqs")
    with pytest.raises(ClientError, match="ServiceUnavailable"):
        receive(sqs, damaged)
    send(sqs, whole, "a")
    assert bodies(receive(sqs, whole)) == ["a"]


def test_random_damage_never_gives_a_wrong_body_or_an_internal_error(tmp_path, cleanup):
    """To a committed file, so that a seed always means the same. Set ROUNDS for a longer run."""
    data = copy_directory(current_sample(), tmp_path)
    whole = (data / "keepq.db").read_bytes()
    server = cleanup.enter_context(sample_server(current_sample(), tmp_path, data=data))
    names = ["plain", "standard", "keyed", "ordered.fifo"]
    sqs = server.client("sqs")
    server.advance(900)
    sent = {each["MessageId"]: each["Body"] for name in names for each in receive(sqs, name)}
    server.stop()
    in_use = [at for at, byte in enumerate(whole) if byte]
    started = 0
    for seed in range(int(os.environ.get("ROUNDS", 6))):
        chance, damaged = random.Random(seed), bytearray(whole)
        for at in chance.sample(in_use, 3):
            damaged[at] ^= 1 << chance.randrange(8)
        (data / "keepq.db").write_bytes(damaged)
        try:
            sqs = server.start().client("sqs")
        except StartupError as error:
            assert "damaged" in str(error), seed
            continue
        started += 1
        for name in names:
            try:
                if messages := receive(sqs, name, MessageSystemAttributeNames=["All"]):
                    assert bodies(messages) == [sent[each["MessageId"]] for each in messages], seed
                    delete(sqs, name, messages)
                send(sqs, name, "more")
            except ClientError as error:
                assert error.response["ResponseMetadata"]["HTTPStatusCode"] != 500, seed
        server.stop()
    assert started


def test_sends_are_refused_once_the_data_directory_has_gone(start_server, data):
    server = start_server(data)
    sqs = server.client("sqs")
    send(sqs, create(sqs, "q"), "a")
    shutil.rmtree(data)
    assert "cannot reach its data directory" in refused(send, sqs, "q", "b")
    assert health(server) == (503, "down")
    assert bodies(receive(sqs, "q")) == ["a"]
