"""Each folder `format-N` holds what a server of that storage format left behind, on each store."""

import gzip
import shutil
import subprocess
from base64 import b64encode
from pathlib import Path

import keepq.store
from keepq.cli.client import Client
from keepq.cli.messages import Search
from keepq.cli.output import Progress
from keepq.testing import Server
from tests.support.postgres import find_program

FOLDER = Path(__file__).parents[1] / "upgrades"
MADE_AT_MS = 1_767_225_600_000
"""Servers here stand still at this moment, so that nothing in a sample ever expires."""
MASTER_KEY = b64encode(b"a test key, and not a secret....") + b"\n"
ADMIN_KEY = ("TESTADMINKEYONLY", "a-test-key-and-not-a-secret")
STORED_KEY = ("AKIATESTKEYONLYAAAAA", "ATestKeyAndNotASecret" + "x" * 19)


def current_sample():
    """Both stores number their formats alike."""
    migrations = Path(keepq.store.__file__).parent.glob("*/migrations/*.sql")
    return FOLDER / f"format-{max(int(each.name.partition('_')[0]) for each in migrations)}"


def arn(queue):
    return f"arn:aws:sqs:us-east-1:000000000000:{queue}"


def peek(client, queue, discarded=False):
    search = Search(client, queue, {"Discarded": discarded})
    return [row for page in search.pages(Progress()) for row in page]


def sample_server(sample, scratch, **store):
    (scratch / "master.key").write_bytes(MASTER_KEY)
    server = Server(
        config=sample / "keepq.toml",
        master_key_file=scratch / "master.key",
        admin_key=ADMIN_KEY,
        allow_code_upload=True,
        frozen=True,
        limits={"queue_reuse_seconds": 60},
        **store,
    )
    server._clock.frozen_at_ms = MADE_AT_MS
    return server


def copy_directory(sample, scratch):
    return shutil.copytree(sample / "data", scratch / "data")


def load_dump(sample, url):
    dump = gzip.decompress((sample / "postgres.sql.gz").read_bytes())
    command = [find_program("psql"), "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(command, input=dump, stdout=subprocess.DEVNULL, check=True)
    return url


def commands_client(server, setenv):
    """What the `keepq` commands call the server with."""
    setenv("AWS_ACCESS_KEY_ID", ADMIN_KEY[0])
    setenv("AWS_SECRET_ACCESS_KEY", ADMIN_KEY[1])
    return Client(server.url)
