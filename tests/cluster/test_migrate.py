"""`keepq migrate`, from the directory of a real server to a real database."""

import json
import os
import time
from contextlib import closing
from urllib.request import urlopen

import apsw
import pytest

from keepq.store.postgres.transfer_tables import LAST_SEQUENCE, TABLES
from keepq.store.sqlite.database import open_database
from tests.support.accounts import arn
from tests.support.endpoint import Endpoint
from tests.support.functions import create, invoke
from tests.support.mappings import Rig, write_config
from tests.support.postgres import sql
from tests.support.processes import run_keepq
from tests.support.schedules import at, request
from tests.support.sqs import Queue, bodies, fail_all, with_dead_letters
from tests.support.waiting import eventually


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def stopped(start_server, data):
    """The directory of a server that had a queue with one message."""
    server = start_server(data)
    Queue.create(server.client("sqs"), "jobs").send("kept")
    server.stop()
    return data


@pytest.fixture
def migrate(tmp_path, postgres):
    def run(source, url, *more):
        done = run_keepq("migrate", "--from", source, "--to", url, *more, cwd=tmp_path)
        assert postgres.password not in done.stdout + done.stderr
        return done

    return run


def refusal(done):
    assert (done.returncode, done.stdout) == (1, "")
    [line] = [line for line in done.stderr.splitlines() if not line.endswith(" rows")]
    return line


def files_in(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def peek(server, name):
    with urlopen(f"{server.url}/_keepq/api/queues/{name}/messages") as reply:
        return json.load(reply)["Messages"]


def test_the_transfer_reads_every_column_of_every_sqlite_table():
    with closing(open_database(None)) as connection:
        unread = set(
            connection.execute(
                """SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table'"""
            )
        )
        assert ("message", "failure_id") in unread

        def note(action, table, column, *_):
            if action == apsw.SQLITE_READ:
                unread.discard((table, column))
            return apsw.SQLITE_OK

        connection.authorizer = note
        for query in [LAST_SEQUENCE, *(table.query for table in TABLES)]:
            connection.execute(query).fetchall()
    only_for_sqlite = {
        ("discard_source", "kept_bytes"),
        ("document", "checksum"),
        ("store", "commits"),
        ("store", "discarded_bytes"),
        ("store", "vacuum_due"),
        ("store", "saved_boot_id"),
        ("store", "saved_uptime_ms"),
    }
    read_through_other_tables = {"deduplication_log"}  # See test_sqlite_deduplication.py.
    assert {each for each in unread if each[0] not in read_through_other_tables} == only_for_sqlite


def test_clients_go_on_where_they_were(start_server, data, database_url, pgbouncer, migrate):
    old = start_server(data, allow_code_upload=True)
    sqs = old.client("sqs")
    create(old.client("lambda"))
    jobs = Queue.create(sqs, "jobs")
    jobs.fill("held", "ready é")
    jobs.send("late", DelaySeconds=600)
    [held] = jobs.receive(1, VisibilityTimeout=600)
    fifo = Queue.create(
        sqs, "jobs.fifo", ContentBasedDeduplication="true", DeduplicationScope="messageGroup"
    )
    firsts = {group: fifo.send("first", group) for group in "ab"}
    fifo.send("second", "a")
    claimed = fifo.receive(1, ReceiveRequestAttemptId="try", VisibilityTimeout=600)
    source, dead = with_dead_letters(sqs)
    source.fill(*"0123456789")
    fail_all(source)
    sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=1)
    Queue.create(sqs, "due")
    old.client("scheduler").create_schedule(
        **request("reminder", at(time.time() + 3600), {"Arn": arn("due")})
    )
    s3, content = old.client("s3"), os.urandom(600_000)
    whole, begun = {"Bucket": "files", "Key": "whole"}, {"Bucket": "files", "Key": "begun"}
    s3.create_bucket(Bucket="files")
    s3.put_object(**whole, Body=content)
    upload = {**begun, "UploadId": s3.create_multipart_upload(**begun)["UploadId"]}
    part = {"PartNumber": 1, "ETag": s3.upload_part(**upload, PartNumber=1, Body=b"part")["ETag"]}
    old.stop()

    done = migrate(data, pgbouncer.in_front_of(database_url))
    assert done.returncode == 0, done.stderr
    assert "Messages: 16." in done.stdout
    assert "verifying payload: 16 of 16 rows" in done.stderr

    new = start_server(database=database_url, master_key_file=data / "master.key")
    sqs = new.client("sqs")
    jobs, fifo, source = (Queue(sqs, name) for name in ("jobs", "jobs.fifo", "source"))
    assert jobs.counts() == (1, 1, 1)
    jobs.delete(held)
    assert jobs.counts() == (1, 0, 1)
    assert bodies(jobs.receive()) == ["ready é"]

    assert fifo.receive(1, ReceiveRequestAttemptId="try") == claimed
    for group, first in firsts.items():
        assert fifo.send("first", group)["MessageId"] == first["MessageId"]
    assert int(fifo.send("third", "a")["SequenceNumber"]) > int(firsts["b"]["SequenceNumber"])
    assert [each["MessageId"] for each in fifo.receive()] == [firsts["b"]["MessageId"]]
    fifo.delete(claimed[0])
    assert bodies(fifo.receive()) == ["second", "third"]

    assert invoke(new.client("lambda"), {"n": 1})["Payload"]["event"] == {"n": 1}
    eventually(lambda: new.advance(1) or source.counts() == (10, 0, 0))
    new.advance(3600)
    assert bodies(Queue(sqs, "due").receive()) == ["reminder"]

    s3 = new.client("s3")
    s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": [part]})
    assert s3.get_object(**begun)["Body"].read() == b"part"
    assert s3.get_object(**whole)["Body"].read() == content
    [(counted_bytes,)] = sql(database_url, "SELECT sum(size_bytes) FROM keepq.bucket_counter")
    assert len(content) < counted_bytes < len(content) + 10_000


def test_a_failure_note_arrives_with_its_message(
    start_server, data, database_url, migrate, tmp_path
):
    with closing(Endpoint()) as endpoint:
        jobs = Rig(start_server(data, config=write_config(tmp_path, endpoint)))
        jobs.fill(1)
        endpoint.next().fail()
        jobs.failures_noted()
        before = jobs.peek()
        jobs.server.stop()
    assert migrate(data, database_url).returncode == 0
    new = start_server(database=database_url, master_key_file=data / "master.key")
    assert peek(new, "jobs") == before


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_it_waits_for_the_server_to_end_and_leaves_its_files_as_they_were(
    serve, data, database_url, migrate, ending
):
    server = serve("--data", data)
    Queue.create(server.client(), "jobs").send("kept")
    assert "a keepq server is using" in refusal(migrate(data, database_url))
    getattr(server, ending)()
    before = files_in(data)
    assert "Messages: 1." in migrate(data, database_url).stdout
    assert files_in(data) == before


def test_a_source_without_a_database_creates_nothing(data, database_url, migrate):
    assert "there is no keepq.db" in refusal(migrate(data, database_url))
    assert not data.exists()
    data.mkdir()
    (data / "keepq.db").write_text("Something else. " * 100)
    assert "not a keepq database" in refusal(migrate(data, database_url))
    assert not sql(database_url, "SELECT FROM pg_namespace WHERE nspname = 'keepq'")


def test_a_target_that_is_in_use_or_holds_queues_is_refused(
    stopped, start_server, database_url, migrate
):
    node = start_server(database=database_url)
    assert "nodes are running" in refusal(migrate(stopped, database_url))
    node.stop()
    assert migrate(stopped, database_url).returncode == 0
    assert "already holds queues" in refusal(migrate(stopped, database_url))


def test_data_that_reads_back_changed_is_not_committed(
    stopped, start_server, database_url, migrate
):
    start_server(database=database_url).stop()
    sql(
        database_url,
        """CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN NEW.data := NEW.data || 'x'::bytea; RETURN NEW; END $$""",
    )
    sql(
        database_url,
        "CREATE TRIGGER spoil BEFORE INSERT ON keepq.payload FOR EACH ROW EXECUTE FUNCTION spoil()",
    )
    assert "payload did not read back" in refusal(migrate(stopped, database_url))
    assert not sql(database_url, "SELECT FROM keepq.document WHERE kind <> 'root-key'")


def test_mistakes_in_the_command_never_show_the_password(stopped, database_url, migrate):
    assert "does not exist" in refusal(migrate(stopped, database_url + "_missing"))
    assert "--from takes a data directory" in refusal(migrate(database_url, stopped))
    assert "Put the URL in quotes" in refusal(migrate(stopped, "", database_url))
