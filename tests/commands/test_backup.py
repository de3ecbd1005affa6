import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.commands.support import create, lines_of, only_on
from tests.sqs.helpers import eventually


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

    (tmp_path / "restored").mkdir()
    shutil.copy(saved, tmp_path / "restored/keepq.db")
    shutil.copy(tmp_path / "live/master.key", tmp_path / "restored")
    restored = start_server(data=tmp_path / "restored", **server_options)
    bodies = [row["Body"] for row in commands_for(restored).rows("export", "jobs")]
    assert len(bodies) >= before and bodies == acknowledged[: len(bodies)]


@only_on("postgres")
def test_on_postgresql_it_points_to_pg_dump_and_spares_the_old_file(keepq, tmp_path):
    (tmp_path / "saved.db").write_text("old")
    assert "pg_dump" in keepq.complaint("backup", "saved.db", "--force")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("saved.db", "old")]
