"""An HTTP function whose invocations wait until the test answers them."""

import asyncio
import json
import math
import queue
import select
import threading
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from keepq.testing.idle import IdleWatcher
from tests.support.waiting import PATIENCE_S, eventually


class Invocation:
    def __init__(self, event, connection):
        self._connection = connection
        self.size_bytes = len(event)
        self.records = json.loads(event)["Records"]
        self.answer = Future()

    @property
    def bodies(self):
        return [record["body"] for record in self.records]

    @property
    def receive_counts(self):
        return [int(each["attributes"]["ApproximateReceiveCount"]) for each in self.records]

    @property
    def groups(self):
        return {record["attributes"]["MessageGroupId"] for record in self.records}

    def is_held(self):
        """The test has not answered, and the server has not hung up."""
        if self.answer.done():
            return False
        closed = select.poll()
        closed.register(self._connection, select.POLLIN)
        return not closed.poll(0)

    def reply(self, body=b"", status=200):
        self.answer.set_result((status, body))

    def fail(self):
        self.reply(b"It broke.", 500)

    def report(self, *bodies):
        failed = [each["messageId"] for each in self.records if each["body"] in bodies]
        report = {"batchItemFailures": [{"itemIdentifier": each} for each in failed]}
        self.reply(json.dumps(report).encode())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        invocation = Invocation(
            self.rfile.read(int(self.headers["Content-Length"])), self.connection
        )
        self.server.admit(invocation)
        status, body = invocation.answer.result()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Endpoint(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port=0, servers=()):
        """`servers` are those that `is_quiet` waits for."""
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self._servers = servers
        self._arrivals = queue.Queue()
        self._all = []
        self._lock = threading.Lock()
        self._closed = False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def admit(self, invocation):
        with self._lock:
            if self._closed:
                invocation.fail()
            self._arrivals.put(invocation)
            self._all.append(invocation)

    def next(self):
        return self._arrivals.get(timeout=PATIENCE_S)

    def take(self, count):
        """Exactly this many invocations."""
        invocations = [self.next() for _ in range(count)]
        assert self.is_quiet()
        return invocations

    def is_quiet(self):
        """Whether the test has seen every invocation, once the servers can start no more."""
        assert self._servers, "Only a server in this process can be seen to be idle."
        eventually(self._holds_all_that_is_busy)
        return self._arrivals.empty()

    def _holds_all_that_is_busy(self):
        # Counted first, so that one which arrives meanwhile cannot stand in for one on its way.
        with self._lock:
            held = sum(invocation.is_held() for invocation in self._all)
        return sum(map(_busy_invocations, self._servers)) <= held

    def handle_error(self, request, client_address):
        """The server may have been killed before the reply."""

    def close(self):
        with self._lock:
            self._closed = True
            for invocation in self._all:
                if not invocation.answer.done():
                    invocation.fail()
        self.shutdown()
        self.server_close()


def _busy_invocations(server):
    """Those that do not wait for time. Infinite while a job is awake, since it may start more."""
    run = server._current
    if run is None:
        return 0

    async def count():
        running = run.server.services.lambda_.invocations.running
        if IdleWatcher(run.server, server._clock)._awake(set()):
            return math.inf
        return sum(not server._clock.is_idle(task) for task in running)

    return asyncio.run_coroutine_threadsafe(count(), run.loop).result()
