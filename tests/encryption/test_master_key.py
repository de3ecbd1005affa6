import asyncio
import base64
import os
import stat

import pytest
from botocore.exceptions import ClientError

from keepq.base.clock import Clock
from keepq.base.errors import StartupError
from keepq.encryption.master_key import MasterKey, Unreadable, read_keys
from keepq.store.catalog import Catalog
from keepq.store.sqlite import SqliteStore
from keepq.testing import Server
from tests.support.processes import run_keepq
from tests.support.sqs import Queue
from tests.support.waiting import eventually

OLD, NEW = (base64.b64encode(bytes([number]) * 32).decode() for number in (1, 2))


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture
def key_file(tmp_path):
    def write(*keys):
        path = tmp_path / f"{os.urandom(4).hex()}.key"
        path.write_text("".join(f"{key}\n" for key in keys))
        return path

    return write


@pytest.fixture
async def store():
    store = SqliteStore(None, Clock())
    yield store
    await store.close()


async def unlocked(store, file):
    master_key = MasterKey(Catalog(store))
    await master_key.unlock(file=file)
    return master_key


def send(server, body, name="jobs", **attributes):
    sqs = server.client("sqs")
    url = sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
    sqs.send_message(QueueUrl=url, MessageBody=body)


def bodies(server, name="jobs"):
    received = Queue(server.client("sqs"), name).receive()
    return [message["Body"] for message in received]


@pytest.mark.parametrize(
    "text", ["{0}\n{1}", "\ufeff{0}\r\n{1}\r\n", "\n\n {0} \n\t\n{1}\n\n", "{0}\n{1}\n{0}\n"]
)
def test_a_key_file_reads_the_same_however_it_was_saved(tmp_path, text):
    path = tmp_path / "key"
    path.write_bytes(text.format(OLD, NEW).encode())
    assert read_keys(path) == [bytes([1]) * 32, bytes([2]) * 32]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\n", "is empty"),
        (f"{OLD}\n{NEW[:-4]}".encode(), "line 2"),
        (b"01" * 32, "line 1"),
        (OLD.encode("utf-16"), "not UTF-8"),
        (b"A" * 5000, "too large"),
    ],
)
def test_a_bad_key_file_is_refused_without_being_quoted(tmp_path, data, cause):
    path = tmp_path / "key"
    path.write_bytes(data)
    with pytest.raises(StartupError, match=cause) as refusal:
        read_keys(path)
    assert NEW[:20] not in str(refusal.value)


def test_a_key_given_in_place_of_its_path_is_not_repeated():
    with pytest.raises(StartupError, match="not the key") as refusal:
        Server(master_key_file=OLD).start()
    assert OLD not in str(refusal.value)


def test_the_first_start_makes_a_private_key_even_after_one_that_was_killed(tmp_path):
    (tmp_path / "master.key.new").write_text(OLD[:9])
    with Server(data=tmp_path) as server:
        send(server, "kept")
    assert stat.S_IMODE((tmp_path / "master.key").stat().st_mode) == 0o600
    assert not (tmp_path / "master.key.new").exists()
    with Server(data=tmp_path) as server:
        assert bodies(server) == ["kept"]


async def test_a_key_left_by_a_killed_start_is_synced_before_use(store, tmp_path, monkeypatch):
    path = tmp_path / "master.key"
    path.write_text(OLD)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    await MasterKey(Catalog(store)).unlock(data=tmp_path)
    assert synced == [path.stat().st_ino, tmp_path.stat().st_ino]
    assert path.read_text() == OLD


def test_a_missing_or_wrong_key_stops_the_start_and_changes_nothing(tmp_path, key_file):
    data = tmp_path / "data"
    with Server(data=data) as server:
        send(server, "kept")
    right = (data / "master.key").rename(tmp_path / "right.key")

    for flags, cause in [([], "is missing"), (["--master-key-file", key_file(NEW)], "not the one")]:
        result = run_keepq("serve", "--port=0", f"--data={data}", *map(str, flags), cwd=tmp_path)
        [line] = result.stderr.splitlines()
        assert result.returncode == 1
        assert cause in line
        assert not (data / "master.key").exists()

    with Server(data=data, master_key_file=right) as server:
        assert bodies(server) == ["kept"]


async def test_of_nodes_that_start_together_only_those_with_one_key_get_in(store, key_file):
    starts = [unlocked(store, key_file(key)) for key in (OLD, NEW, OLD)]
    first, other, second = await asyncio.gather(*starts, return_exceptions=True)
    assert isinstance(other, StartupError)
    assert second.unwrap(first.wrap(b"secret", "use"), "use") == b"secret"
    with pytest.raises(Unreadable):
        second.unwrap(first.wrap(b"secret", "use"), "another use")


async def test_the_old_key_and_an_old_copy_do_not_open_what_follows_a_rotation(store, key_file):
    old_copy = await unlocked(store, key_file(OLD))
    await unlocked(store, key_file(NEW, OLD))
    rotated = await unlocked(store, key_file(NEW))
    assert rotated.unwrap(old_copy.wrap(b"before", "use"), "use") == b"before"
    with pytest.raises(Unreadable):
        old_copy.unwrap(rotated.wrap(b"after", "use"), "use")
    with pytest.raises(StartupError, match="not the one"):
        await unlocked(store, key_file(OLD))


def test_a_cluster_rotates_its_master_key_node_by_node(database_url, key_file, cleanup):
    def start(*keys):
        return cleanup.enter_context(Server(database=database_url, master_key_file=key_file(*keys)))

    nodes = [start(OLD), start(OLD)]
    send(nodes[0], "from before", "old")
    for step, keys in enumerate([(NEW, OLD), (NEW, OLD), (NEW,), (NEW,)]):
        nodes.pop(0).stop()
        nodes.append(start(*keys))
        for sender, receiver in (nodes, reversed(nodes)):
            send(sender, "managed")
            send(sender, "named", f"kms-{step}", KmsMasterKeyId=f"alias/{step}")
            assert bodies(receiver) + bodies(receiver, f"kms-{step}") == ["managed", "named"]
    assert bodies(nodes[1], "old") == ["from before"]


def test_a_node_that_missed_a_rotation_says_so_and_spends_no_receive(
    database_url, key_file, cleanup
):
    missed = cleanup.enter_context(Server(database=database_url, master_key_file=key_file(OLD)))
    Server(database=database_url, master_key_file=key_file(NEW, OLD)).start().stop()
    with Server(database=database_url, master_key_file=key_file(NEW)) as rotated:
        send(rotated, "newer")
        with pytest.raises(ClientError, match="Restart this node"):
            bodies(missed)
        [message] = Queue(rotated.client("sqs"), "jobs").receive()
    assert message["Attributes"]["ApproximateReceiveCount"] == "1"


def test_migrating_names_the_key_file_that_opens_the_messages(tmp_path, database_url):
    data = tmp_path / "data"
    with Server(data=data) as server:
        send(server, "managed")
        send(server, "named", "kms", KmsMasterKeyId="alias/app")
    Server(database=database_url).start().stop()  # Tried out under another key, and left empty.

    result = run_keepq("migrate", "--from", str(data), "--to", database_url, cwd=tmp_path)

    assert str(data / "master.key") in result.stdout.splitlines()[-1], result.stderr
    with Server(database=database_url, master_key_file=data / "master.key") as server:
        assert bodies(server) + bodies(server, "kms") == ["managed", "named"]


def test_a_key_file_that_goes_under_a_running_server_is_put_back(tmp_path, monkeypatch):
    monkeypatch.setattr("keepq.encryption.master_key._FILE_CHECK_S", 0.01)
    file = tmp_path / "master.key"
    with Server(data=tmp_path):
        key = file.read_text()
        file.unlink()
        eventually(file.exists)
        file.unlink()
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (key, 0o600)
