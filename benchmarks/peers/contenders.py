"""The servers that are compared, and how each is kept to loopback. install/ pins their versions."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.support import ROOT

HOST = "127.0.0.1"
INSTALLED = ROOT / ".peers"
RECIPES = Path(__file__).parent / "install"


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


KEEPQ = Contender(
    "keepq",
    "keepq",
    [sys.executable, "-m", "keepq", "serve", "--port={port}", "--data={home}/data"],
    syncs=True,
)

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
