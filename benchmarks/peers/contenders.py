"""The servers that are compared, and how each is kept to loopback. install/ pins their versions."""

import secrets
import sys
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

from benchmarks.connection import ANY_KEY, Key
from benchmarks.support import INSTALLED, ROOT, install

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    command: list[str | Path]
    """{port} and {home}, an empty folder, are filled in here and in the environment."""
    environment: dict[str, str] = field(default_factory=dict)
    package: str = ""
    """Its folder in INSTALLED."""
    syncs: bool = False
    warm_up_s: float = 2
    rounds_max: int | None = None
    key: Key = ANY_KEY


def build_keepq(python: Path) -> Contender:
    """This checkout. Another Python than the running one gets an environment of its own."""
    is_running = python == Path(sys.executable).resolve()
    return _keepq("keepq", sys.executable if is_running else _environment(python, "checkout"))


def build_commit(python: Path, commit: str) -> Contender:
    return _keepq(commit, _environment(python, commit, f"COMMIT={commit}"))


def with_keys(keepq: Contender) -> Contender:
    key = Key("BENCHMARKADMINKEY001", secrets.token_hex(20))
    environment = {
        "KEEPQ_ADMIN_ACCESS_KEY_ID": key.access_key_id,
        "KEEPQ_ADMIN_SECRET_ACCESS_KEY": key.secret,
    }
    return replace(keepq, label="keepq, with keys", environment=environment, key=key)


def _keepq(name: str, python: str | Path) -> Contender:
    """The last word of its command names its store."""
    command = [python, "-m", "keepq", "serve", "--port={port}", "--data={home}/data"]
    return Contender(name, name, command, syncs=True)


def _environment(python: Path, name: str, *variables: str) -> Path:
    # An editable install names its checkout, so clones that share INSTALLED must not share it.
    folder = f"{python.name}-{sha256(bytes(python) + bytes(ROOT)).hexdigest()[:8]}/{name}"
    install(f"{folder}/.installed", f"PYTHON={python}", *variables)
    return INSTALLED / folder / "bin/python"


_FAUXQS = [INSTALLED / "node/bin/node", INSTALLED / "fauxqs/fauxqs.mjs", HOST, "{port}"]

_PEERS = [
    Contender("fauxqs", "fauxqs, in memory", _FAUXQS, package="fauxqs", warm_up_s=3),
    Contender(
        "fauxqs-disk",
        "fauxqs, dataDir",
        [*_FAUXQS, "{home}/data"],
        package="fauxqs",
        syncs=True,
        warm_up_s=3,
    ),
    Contender(
        "rustack",
        "rustack",
        [INSTALLED / "rustack/bin/rustack"],
        {"GATEWAY_LISTEN": HOST + ":{port}", "SERVICES": "sqs", "LOG_LEVEL": "warn"},
        package="rustack",
        warm_up_s=1,
    ),
    # By default it binds every interface, and serves statistics on a second port.
    Contender(
        "elasticmq",
        "ElasticMQ",
        [
            "java",
            "-Djava.net.preferIPv4Stack=true",
            f"-Drest-sqs.bind-hostname={HOST}",
            "-Drest-sqs.bind-port={port}",
            f"-Dnode-address.host={HOST}",
            "-Dnode-address.port={port}",
            "-Drest-stats.enabled=false",
            "-classpath",
            INSTALLED / "elasticmq/lib/*",
            "org.elasticmq.server.Main",
        ],
        package="elasticmq",
        warm_up_s=30,  # For the JVM's compiler.
    ),
    # By default it binds every interface, opens more ports and removes Docker containers.
    Contender(
        "ministack",
        "ministack",
        [INSTALLED / "ministack/bin/ministack"],
        {
            "BIND_HOST": HOST,
            "GATEWAY_PORT": "{port}",
            "SERVICES": "sqs",
            "SFTP_ENABLED": "0",
            "IOT_MTLS_ENABLED": "0",
            "DOCKER_HOST": "unix://{home}/absent.sock",
            "LOG_LEVEL": "WARNING",
        },
        package="ministack",
        warm_up_s=0.5,
        rounds_max=3,
    ),
    # One batch from each connection already keeps it busy for many seconds.
    Contender(
        "moto",
        "moto",
        [INSTALLED / "moto/bin/moto_server", "--host", HOST, "--port", "{port}"],
        package="moto",
        warm_up_s=0,
        rounds_max=1,
    ),
]
PEERS = {peer.name: peer for peer in _PEERS}
