import json
import socket

import pytest

from tests.support.certificates import make_certificate
from tests.support.functions import refusal
from tests.support.processes import run_keepq

NO_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
LIST_ONLY = {"Statement": [{"Effect": "Allow", "Action": "sqs:ListQueues", "Resource": "*"}]}


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture
def keepq(server, admin_env, tmp_path):
    def run(*arguments, **env):
        env = admin_env | {"AWS_ENDPOINT_URL": server.url} | env
        return run_keepq(*arguments, cwd=tmp_path, env=env)

    return run


def rows(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def complaint(result):
    assert result.returncode == 1 and result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def test_a_key_is_created_used_listed_and_revoked(keepq, server, admin_key, tmp_path):
    saved = json.dumps(LIST_ONLY, indent=2) + "\n\n"
    (tmp_path / "policy.json").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    options = ("--account", "111111111111", "--policy", "policy.json", "--json")
    (key,) = rows(keepq("access-key", "create", *options))
    key_id, secret = key["AccessKeyId"], key["SecretAccessKey"]
    sqs = server.client("sqs", aws_access_key_id=key_id, aws_secret_access_key=secret)

    sqs.list_queues()
    assert refusal(sqs.create_queue, QueueName="q").startswith("403 AccessDenied")
    listing = keepq("access-key", "list", "--json")
    assert [each["AccessKeyId"] for each in rows(listing)] == [admin_key[0], key_id]
    assert secret not in listing.stdout and admin_key[1] not in listing.stdout
    table = keepq("access-key", "list").stdout.splitlines()
    assert table[2].split()[:4] == [key_id, "111111111111", "no", "yes"]

    assert keepq("access-key", "revoke", key_id).returncode == 0
    assert refusal(sqs.list_queues).startswith("403 InvalidClientTokenId")


def test_a_local_server_is_closed_by_its_first_key_and_stays_closed(start_server, tmp_path):
    url = start_server().url

    def keepq(*arguments, **env):
        env = NO_CREDENTIALS | env
        return run_keepq("access-key", *arguments, "--endpoint", url, cwd=tmp_path, env=env)

    assert "Add --admin" in complaint(keepq("create"))
    (key,) = rows(keepq("create", "--admin", "--json"))
    (tmp_path / "credentials").write_text(
        f"[ops]\naws_access_key_id = {key['AccessKeyId']}\n"
        f"aws_secret_access_key = {key['SecretAccessKey']}\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )

    revoked = keepq(
        "revoke", key["AccessKeyId"], AWS_PROFILE="ops", AWS_SHARED_CREDENTIALS_FILE="credentials"
    )

    assert revoked.returncode == 0 and "KEEPQ_ADMIN_ACCESS_KEY_ID" in revoked.stderr
    assert "No credentials were found" in complaint(keepq("create", "--admin"))


def test_an_encryption_key_is_rotated_disabled_and_enabled(keepq, sqs):
    name = "alias/orders"
    url = sqs.create_queue(QueueName="q", Attributes={"KmsMasterKeyId": name})["QueueUrl"]
    sqs.send_message(QueueUrl=url, MessageBody="old")

    assert rows(keepq("encryption-key", "rotate", name, "--json"))[0]["Versions"] == 2
    keepq("encryption-key", "disable", name)
    assert "Disabled" in refusal(sqs.receive_message, QueueUrl=url)
    table = keepq("encryption-key", "list").stdout.splitlines()
    assert table[1].split()[:4] == [name, "000000000000", "no", "2"]
    keepq("encryption-key", "enable", name)

    assert sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"] == "old"


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["revoke", "no such/\x9b2J\n"], {}, r"no access key no such/\x9b2J\n"),
        (["revoke", "AKIDADMINOFTHETESTS"], {}, "KEEPQ_ADMIN_ACCESS_KEY_ID"),
        (["create", "--account", "12"], {}, "'account'"),
        (["create", "--policy", "absent.json"], {}, "cannot read absent.json"),
        (["create", "--policy", "empty.json"], {}, "olicy"),
        (["list"], {"AWS_SECRET_ACCESS_KEY": "wrong"}, "signature"),
        (["list"], {"AWS_PROFILE": "absent"}, "no AWS profile named absent"),
        (["list", "--endpoint", "127.0.0.1"], {}, "must be a URL"),
    ],
)
def test_a_failure_is_one_line_that_names_its_cause(keepq, tmp_path, arguments, env, cause):
    (tmp_path / "empty.json").touch()
    assert cause in complaint(keepq("access-key", *arguments, **env))


def test_a_private_authority_is_trusted_only_when_named(keepq, start_keyed_server, tmp_path):
    tls = make_certificate(tmp_path, "server")
    command = ("access-key", "list", "--json", "--endpoint", start_keyed_server(**tls).url)
    assert "AWS_CA_BUNDLE" in complaint(keepq(*command))
    assert rows(keepq(*command, AWS_CA_BUNDLE=str(tls["tls_cert"])))


def test_a_server_that_is_down_is_named(keepq):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        assert f"no answer from {url}" in complaint(keepq("access-key", "list", "--endpoint", url))
