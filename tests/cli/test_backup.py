import os
import subprocess
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

from tests.support.commands import Commands, lines_of, only_on
from tests.support.postgres import find_program
from tests.support.sqs import create
from tests.support.waiting import eventually


@only_on("sqlite-with-keys")
def test_a_backup_taken_under_writes_is_restored(
    start_server, server_options, commands_for, tmp_path
):
    server = start_server(data=tmp_path / "live", **server_options)
    keepq, sqs = commands_for(server), server.client("sqs")
    create(sqs, "jobs")
    create(sqs, "ballast")
    keepq.run("import", "ballast", stdin=lines_of(["x" * 2**20] * 8))
    acknowledged, stop = [], threading.Event()

    def write():
        for body in map(str, range(20_000)):
            if stop.is_set():
                return
            sqs.send_message(QueueUrl="jobs", MessageBody=body)
            acknowledged.append(body)

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            eventually(lambda: acknowledged)
            before = len(acknowledged)
            _, advice = keepq.run("backup", "saved.db")
        finally:
            stop.set()
        writer.result()
    saved = tmp_path / "saved.db"
    assert "master.key" in advice and "To restore" in advice
    assert saved.stat().st_mode & 0o777 == 0o600
    assert sorted(each.name for each in tmp_path.iterdir()) == ["live", "saved.db"]
    assert "add --force" in keepq.complaint("backup", "saved.db")

    key_file = tmp_path / "live/master.key"
    keepq.run("restore", "saved.db", "--data", "restored", "--master-key-file", str(key_file))
    restored = start_server(data=tmp_path / "restored", master_key_file=key_file, **server_options)
    bodies = [row["Body"] for row in commands_for(restored).rows("export", "jobs")]
    assert len(bodies) >= before and bodies == acknowledged[: len(bodies)]


@only_on("postgres")
def test_on_postgresql_it_points_to_pg_dump_and_spares_the_old_file(keepq, tmp_path):
    (tmp_path / "saved.db").write_text("old")
    assert "pg_dump" in keepq.complaint("backup", "saved.db", "--force")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("saved.db", "old")]


def test_a_dump_of_postgresql_is_restored(serve, new_database, tmp_path):
    key_file, dump = tmp_path / "master.key", tmp_path / "keepq.dump"
    key_file.write_bytes(b64encode(os.urandom(32)))
    key_file.chmod(0o600)
    (tmp_path / "keepq.toml").write_text("[queues.jobs]")

    def node_on(database):
        node = serve("--database", database, "--master-key-file", key_file)
        return Commands(node.url, tmp_path)

    def run(program, *arguments):
        subprocess.run([find_program(program), *arguments], check=True)

    live, restored = new_database(), new_database()
    node_on(live).run("send", "jobs", "before")
    run("pg_dump", "--format=custom", "--schema=keepq", f"--file={dump}", live)
    run("pg_restore", "--single-transaction", "--no-owner", f"--dbname={restored}", dump)

    keepq = node_on(restored)
    keepq.run("send", "jobs", "after")
    assert [row["Body"] for row in keepq.rows("export", "jobs")] == ["before", "after"]
