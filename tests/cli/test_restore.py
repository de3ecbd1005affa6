import os
import shutil
import time
from base64 import b64encode

from tests.support.commands import Commands, only_on
from tests.support.disks import create, drain, query, send
from tests.support.samples import FOLDER, MASTER_KEY, STORED_KEY
from tests.support.schedules import at, request


def files_in(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@only_on("sqlite-with-keys")
def test_a_restore_after_a_crash_says_what_comes_back_and_keeps_what_it_replaces(
    start_server, server_options, commands_for, tmp_path
):
    server = start_server(data=tmp_path / "live", **server_options)
    keepq, sqs = commands_for(server), server.client("sqs")
    send(sqs, create(sqs, "jobs"), "deleted since")
    [key] = keepq.rows("access-key", "create")
    server.client("scheduler").create_schedule(**request("reminder", at(time.time() + 3600)))
    s3, photo, content = server.client("s3"), {"Bucket": "photos", "Key": "a"}, os.urandom(600_000)
    s3.create_bucket(Bucket="photos")
    s3.put_object(**photo, Body=content)
    keepq.run("backup", "saved.db")
    s3.put_object(**photo, Body=b"replaced since")
    keepq.run("access-key", "revoke", key["AccessKeyId"])
    drain(sqs, "jobs")
    send(sqs, "jobs", "sent since")
    assert "Stop it first" in keepq.complaint("restore", "saved.db", "--data", "live", "--force")
    data = shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    (tmp_path / "keepq.toml").write_text('[server]\ndata = "crashed"')

    before = files_in(data)
    assert "add --force" in keepq.complaint("restore", "saved.db")
    assert files_in(data) == before
    said, _ = keepq.run("restore", "saved.db", "--force")
    assert "1 queue and 1 message" in said and "deleted or purged" in said
    assert f"{key['AccessKeyId']} (revoked" in said
    assert (data / "keepq.db").stat().st_mode & 0o777 == 0o600

    [replaced] = data.glob("replaced-*")
    assert replaced.name in said
    for directory, body, stored in (
        (data, "deleted since", content),
        (replaced, "sent since", b"replaced since"),
    ):
        server = start_server(directory, master_key_file=data / "master.key", **server_options)
        assert drain(server.client("sqs"), "jobs") == [body]
        server.advance(3600)
        assert drain(server.client("sqs"), "jobs") == ["reminder"]
        assert server.client("s3").get_object(**photo)["Body"].read() == stored


def test_a_backup_of_format_1_and_its_key_are_verified_before_anything_is_written(tmp_path):
    keepq = Commands("", tmp_path)
    saved = shutil.copy(FOLDER / "format-1/data/keepq.db", tmp_path / "saved.db")
    whole = saved.read_bytes()
    (tmp_path / "right.key").write_bytes(MASTER_KEY)
    (tmp_path / "wrong.key").write_bytes(b64encode(os.urandom(32)))
    restore = ("restore", "saved.db", "--data", "new", "--master-key-file")

    assert "master.key" in keepq.complaint(*restore[:-1])
    assert "is not the one" in keepq.complaint(*restore, "wrong.key")
    for content in (b"", b"text\n" * 100, whole[:-5000]):
        saved.write_bytes(content)
        assert "is damaged or is not a keepq backup" in keepq.complaint(*restore, "right.key")
    saved.write_bytes(whole.replace(b"not encrypted", b"not encrypteD"))
    assert "--allow-damaged" in keepq.complaint(*restore, "right.key")
    assert not (tmp_path / "new").exists()

    said, _ = keepq.run(*restore, "right.key", "--allow-damaged")
    assert STORED_KEY[0] in said and "never delivered: 1 message" in said
    assert "--master-key-file right.key" in said
    assert query(tmp_path / "new", "PRAGMA user_version") == [(1,)], "so that one can go back"

    (tmp_path / "new/keepq.db").write_text("damaged\n" * 100)
    saved.write_bytes(whole)
    keepq.run(*restore, "right.key", "--force")
    [kept] = tmp_path.glob("new/replaced-*/keepq.db")
    assert kept.read_text().startswith("damaged")
