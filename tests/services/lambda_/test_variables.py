import json
import socket

import pytest
from botocore.exceptions import ClientError

from keepq.base.errors import StartupError
from keepq.services.lambda_.variables import VariableError, read_env_file
from tests.services.lambda_.runtime.support import write_files

DECLARED = """
[endpoints]
secretsmanager = "http://127.0.0.1:8000"

[functions.work]
handler = "app.handler"
env_file = ".env"
environment = { MODE = "written", DB = { env = "DB_URL" }, TOKEN = { file = "token" } }
"""


def test_variables_are_read_on_the_node_and_never_kept(start_server, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_URL", "secret-db")
    source = "import os\ndef handler(event, context): return [*map(os.getenv, event)]"
    files = {".env": "MODE=no\nA=secret-a", "token": "secret-token\r\n", "app.py": source}
    write_files(tmp_path, files | {"keepq.toml": DECLARED})
    server = start_server(config=tmp_path / "keepq.toml")
    functions = server.client("lambda")

    def values(*names):
        return json.load(
            functions.invoke(FunctionName="work", Payload=json.dumps(names))["Payload"]
        )

    assert values("MODE", "A", "DB", "TOKEN") == [
        "written",
        "secret-a",
        "secret-db",
        "secret-token",
    ]
    assert values("DB_URL", "AWS_ENDPOINT_URL_SECRETS_MANAGER") == [None, "http://127.0.0.1:8000"]
    assert "secret-" not in str(functions.get_function(FunctionName="work"))
    write_files(tmp_path, {".env": "A=new", "keepq.toml": DECLARED.replace("8000", "8001")})
    server.reload()
    assert values("A", "AWS_ENDPOINT_URL_SECRETS_MANAGER") == ["new", "http://127.0.0.1:8001"]
    monkeypatch.delenv("DB_URL")
    with pytest.raises(StartupError, match=r"work\.environment\.DB: .* no variable DB_URL"):
        server.reload()


def test_an_env_file_as_people_save_it(tmp_path):
    lines = [
        "\ufeff# settings",
        "",
        "export HOST = db # a comment",
        'URL="pg://${HOST}/${OTHER}#x"',
        "LITERAL='${HOST} pa$$'",
        'KEY="one',
        'two"',
        "EMPTY=",
    ]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode())
    assert read_env_file(str(tmp_path / ".env")) == {
        "HOST": "db",
        "URL": "pg://db/${OTHER}#x",
        "LITERAL": "${HOST} pa$$",
        "KEY": "one\ntwo",
        "EMPTY": "",
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"A=1\n\nhunter2\n", "line 3 of"),
        (b'A="hunter2\n', "line 1 of"),
        ("A=hunter2".encode("utf-16"), "not UTF-8"),
        (b"LAMBDA_TASK_ROOT=hunter2", "which keepq sets"),
        (b"A=hunter2\n" + b"A=${A}${A}\n" * 40, "past 128,000"),
    ],
    ids=range(5),
)
def test_a_wrong_env_file_names_the_cause_and_no_value(tmp_path, content, cause):
    (tmp_path / ".env").write_bytes(content)
    with pytest.raises(VariableError, match=cause) as raised:
        read_env_file(str(tmp_path / ".env"))
    assert "hunter2" not in str(raised.value)


def test_http2_is_told_of_endpoints(start_server):
    with socket.create_connection(("127.0.0.1", start_server().port), timeout=20) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        answer = connection.recv(4096)
    assert answer.startswith(b"\0\0\0\4\0\0\0\0\0")  # An empty SETTINGS frame.
    assert b"[endpoints]" in answer


def test_a_service_that_keepq_lacks_is_refused_in_its_own_format(start_server):
    server = start_server()
    calls = {
        "dynamodb": "list_tables",
        "ses": "list_identities",
        "sesv2": "list_email_identities",
        "route53": "list_hosted_zones",
        "apigateway": "get_rest_apis",
    }
    assert server.client("apigateway").get_rest_apis(limit=500)["items"] == []  # For Serverless.
    for service, call in calls.items():
        with pytest.raises(ClientError, match=r"\(UnsupportedService\).*\[endpoints\]"):
            getattr(server.client(service), call)()
