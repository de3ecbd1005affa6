"""Two services exchange events over a bus. One is stopped, and catches up when it returns."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

from keepq.testing import Server

HERE = Path(__file__).parent
PATIENCE_S = 30


class Service:
    """A process whose lines are shown under its name."""

    def __init__(self, name: str, server: Server) -> None:
        self.name = name
        self.lines: list[str] = []
        # None of the user's own AWS settings may lead a service anywhere but to this server.
        environment = {key: text for key, text in os.environ.items() if not key.startswith("AWS_")}
        environment |= {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "example",
            "AWS_SECRET_ACCESS_KEY": "example",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "*",
        }
        self.process = subprocess.Popen(
            [sys.executable, HERE / f"{name}.py"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.echo = Thread(target=self._echo)
        self.echo.start()

    def _echo(self) -> None:
        for line in self.process.stdout:
            sys.stdout.write(f"  {self.name:<8} | {line}")
            self.lines.append(line)


@contextmanager
def running(name: str, server: Server) -> Iterator[Service]:
    service = Service(name, server)
    with service.process:
        try:
            yield service
        finally:
            service.process.kill()
            service.echo.join()


def wait_until(done: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up after {PATIENCE_S} seconds of waiting for {what}.")
        time.sleep(0.05)


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    with Server(config=HERE / "keepq.toml") as server, running("orders", server) as orders:
        sqs = server.client("sqs")

        def depth(queue: str) -> int:
            url = sqs.get_queue_url(QueueName=queue)["QueueUrl"]
            names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
            counts = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"]
            return sum(map(int, counts.values()))

        def place(*numbers: int) -> None:
            print(*numbers, sep="\n", file=orders.process.stdin, flush=True)

        def shipped() -> int:
            return sum("on its way" in line for line in orders.lines)

        print("Both services are running:")
        with running("shipping", server):
            place(1, 2)
            wait_until(lambda: shipped() == 2 and depth("shipping") == 0, "the first parcels")

        print("\nShipping is killed. Orders goes on publishing:")
        place(3, 4, 5, 6, 7)
        wait_until(lambda: depth("shipping") == 5, "the orders to be queued")
        wait_until(lambda: "placing order 7\n" in orders.lines, "the orders service")
        print(f"{depth('shipping')} events wait in its queue, and {shipped()} orders are shipped.")

        print("\nShipping returns and catches up:")
        with running("shipping", server):
            wait_until(lambda: shipped() == 7 and depth("shipping") == 0, "the other parcels")
        print(f"\nAll {shipped()} orders are shipped, with {depth('dead')} dead letters.")


if __name__ == "__main__":
    main()
