import base64
import os

import pytest

from keepq.auth.credentials import LIFETIME_MS
from keepq.testing import Server
from tests.auth.test_commands import rows
from tests.support.functions import ARN, create, invoke, refusal, zipped
from tests.support.processes import run_keepq

TELLS_ITS_CREDENTIALS = """
import os

def handler(event, context):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    return {name.lower(): os.environ[name] for name in names}
"""


@pytest.fixture
def server(start_keyed_server):
    return start_keyed_server(allow_code_upload=True)


def deploy(server):
    client = server.client("lambda")
    create(client, Code={"ZipFile": zipped(TELLS_ITS_CREDENTIALS)})
    return client


def whose(server, credentials):
    return server.client("sts", **credentials).get_caller_identity()["Arn"]


@pytest.mark.sqlite_only
def test_a_worker_acts_as_its_function_and_never_as_an_admin(server, sqs, tmp_path):
    credentials = invoke(deploy(server))["Payload"]
    url = sqs.create_queue(QueueName="results")["QueueUrl"]

    assert whose(server, credentials) == ARN
    server.client("sqs", **credentials).send_message(QueueUrl=url, MessageBody="done")
    assert sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"] == "done"
    assert refusal(create, server.client("lambda", **credentials), "g").startswith("403")
    env = {name.upper(): value for name, value in credentials.items()}
    listing = run_keepq("access-key", "list", "--endpoint", server.url, cwd=tmp_path, env=env)
    assert "is not an admin" in listing.stderr


@pytest.mark.sqlite_only
def test_credentials_work_only_whole_and_end_with_their_function(server):
    client = deploy(server)
    credentials = invoke(client)["Payload"]
    token = credentials["aws_session_token"]
    for change in (
        {"aws_session_token": None},
        {"aws_session_token": token[:40] + token[40:].swapcase()},
        {"aws_session_token": "x"},
        {"aws_access_key_id": "ASIASOMEONEELSE00000"},
        {"aws_secret_access_key": "wrong"},
    ):
        assert refusal(whose, server, credentials | change).startswith("403"), change

    client.delete_function(FunctionName="f")
    deploy(server)

    assert refusal(whose, server, credentials).startswith("403 InvalidClientTokenId")


@pytest.mark.sqlite_only
def test_a_warm_worker_is_replaced_before_its_credentials_expire(start_keyed_server):
    server = start_keyed_server(allow_code_upload=True, limits={"worker_idle_seconds": 7_200})
    client = deploy(server)
    first = invoke(client)["Payload"]
    server.advance(LIFETIME_MS / 1000 - 600)
    assert invoke(client)["Payload"] == first

    server.advance(400)
    second = invoke(client)["Payload"]
    assert second != first and whose(server, first) == ARN

    server.advance(200)
    assert refusal(whose, server, first).startswith("403 ExpiredToken")
    assert whose(server, second) == ARN


def test_credentials_outlast_the_first_key_of_a_local_server(start_server, tmp_path):
    server = start_server(allow_code_upload=True)
    credentials = invoke(deploy(server))["Payload"]
    command = ("access-key", "create", "--admin", "--json", "--endpoint", server.url)
    rows(run_keepq(*command, cwd=tmp_path))
    assert whose(server, credentials) == ARN


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_credentials_hold_on_every_node(start_keyed_server, tmp_path):
    here = start_keyed_server(data=tmp_path, allow_code_upload=True)
    there = start_keyed_server(data=tmp_path)
    assert whose(there, invoke(deploy(here))["Payload"]) == ARN


@pytest.mark.parametrize("store_kind", ["sqlite"])
def test_a_retired_master_key_vouches_for_credentials_only_for_their_lifetime(
    store_kind, admin_key, tmp_path
):
    old, new = (base64.b64encode(os.urandom(32)).decode() for _ in range(2))

    def started_with(*keys):
        file = tmp_path / "keys"
        file.write_text("\n".join(keys))
        return Server(
            data=tmp_path / "data",
            master_key_file=file,
            admin_key=admin_key,
            allow_code_upload=True,
        )

    with started_with(old) as server:
        server.advance(86_400)  # Like a forger's, these outlast the rotation by far.
        lasting = invoke(deploy(server))["Payload"]
    with started_with(new, old) as server:
        assert whose(server, lasting) == ARN
    with started_with(new) as server:
        assert whose(server, lasting) == ARN
    with started_with(new) as server:
        server.advance(LIFETIME_MS / 1000)
        assert refusal(whose, server, lasting).startswith("403 InvalidClientTokenId")
        assert whose(server, invoke(server.client("lambda"))["Payload"]) == ARN
