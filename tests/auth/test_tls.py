import asyncio
import codecs
import json
import socket
import ssl
import subprocess
from unittest.mock import Mock

import pytest
from botocore.exceptions import ClientError

from keepq.base.errors import StartupError
from keepq.http.listener import load_certificate
from keepq.http.server import HttpServer
from keepq.http.settings import HttpSettings
from tests.support.certificates import make_certificate
from tests.support.http import call_json

HANDLER = """
import boto3

def handler(event, context):
    sqs = boto3.client("sqs")
    sqs.send_message(QueueUrl="jobs", MessageBody="from a worker")
    return sqs.meta.endpoint_url
"""
CONFIG = """
[functions.work]
handler = "app.handler"
timeout = 30

[[queues.jobs.policy.Statement]]
Effect = "Deny"
Principal = "*"
Action = "sqs:*"
Resource = "*"
Condition = { Bool = { "aws:SecureTransport" = "false" } }
"""


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture
def tls(tmp_path):
    return make_certificate(tmp_path, "server")


def test_several_workers_serve_https(serve, tls, database_url, admin_env, admin_key):
    flags = [f"--tls-cert={tls['tls_cert']}", f"--tls-key={tls['tls_key']}"]
    server = serve(*flags, "--workers=2", "--database", database_url, env=admin_env)
    sqs = server.client(
        verify=str(tls["tls_cert"]),
        aws_access_key_id=admin_key[0],
        aws_secret_access_key=admin_key[1],
    )
    with pytest.raises(ConnectionError):
        call_json(server, "ListQueues", {})
    assert server.url.startswith("https://")
    assert sqs.create_queue(QueueName="jobs")["QueueUrl"] == f"{server.url}/000000000000/jobs"
    assert server.terminate() == 0
    assert "Traceback" not in server.log()


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
def test_old_versions_of_tls_are_refused(start_server, tls):
    server = start_server(**tls)
    context = ssl.create_default_context(cafile=tls["tls_cert"])
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = ssl.TLSVersion.TLSv1

    def shake_hands(version):
        context.maximum_version = version
        with socket.create_connection(("127.0.0.1", server.port)) as plain:
            context.wrap_socket(plain, server_hostname="127.0.0.1").close()

    shake_hands(ssl.TLSVersion.TLSv1_2)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        shake_hands(ssl.TLSVersion.TLSv1_1)


async def test_a_handshake_that_stalls_is_dropped(tls):
    settings = HttpSettings(head_timeout_s=0.1)
    http_server = HttpServer(settings, [Mock(path_pattern=None)], keys=None, store=None)
    listener = socket.create_server(("127.0.0.1", 0))
    await http_server.start(listener, load_certificate(tls["tls_cert"], tls["tls_key"]))
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    assert await asyncio.wait_for(reader.read(), 5) == b""
    writer.close()
    await http_server.stop()


def test_functions_have_a_secure_port_of_their_own(start_keyed_server, tls, tmp_path):
    (tmp_path / "app.py").write_text(HANDLER)
    (tmp_path / "keepq.toml").write_text(CONFIG)
    server = start_keyed_server(config=tmp_path / "keepq.toml", **tls)
    private_url = json.load(server.client("lambda").invoke(FunctionName="work")["Payload"])
    [message] = server.client("sqs").receive_message(QueueUrl="jobs")["Messages"]
    assert message["Body"] == "from a worker"
    with pytest.raises(ClientError, match="only for the handlers"):
        server.client("sqs", endpoint_url=private_url).list_queues()


def test_files_saved_on_windows_work(start_server, tls):
    for path in tls.values():
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    start_server(**tls).client("sqs").list_queues()


def test_bad_files_are_named(start_server, tls, tmp_path):
    locked = tmp_path / "locked.key"
    lock = ["openssl", "pkey", "-in", tls["tls_key"], "-aes128", "-passout", "pass:word"]
    locked.write_bytes(subprocess.check_output(lock))
    mistakes = {
        "only one is set": {"tls_key": None},
        "--tls-key .*No such file": {"tls_key": tmp_path / "missing"},
        "holds no certificate": {"tls_cert": tls["tls_key"]},
        "holds no private key": {"tls_key": tls["tls_cert"]},
        "is not the key": {"tls_key": make_certificate(tmp_path, "other")["tls_key"]},
        "has a passphrase": {"tls_key": locked},
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(StartupError, match=cause):
            start_server(**tls | mistake)
