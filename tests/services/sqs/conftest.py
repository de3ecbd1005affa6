"""Every test here runs on each protocol, and on PostgreSQL. The server's clock is frozen."""

from contextlib import ExitStack, closing

import pytest

from tests.support.query_client import query_client
from tests.support.sqs import Queue


@pytest.fixture
def server(request, start_server):
    """Takes its options from the test's `with_server` decorator."""
    return start_server(frozen=True, **getattr(request, "param", {}))


@pytest.fixture(params=["json", "query", "postgres"])
def variant(request):
    return request.param


@pytest.fixture
def store_kind(variant):
    return "postgres" if variant == "postgres" else "sqlite"


@pytest.fixture
def connect(variant):
    with ExitStack() as clients:

        def connect(server, region="us-east-1"):
            if variant != "query":
                return server.client("sqs", region_name=region)
            return clients.enter_context(closing(query_client(server.url, region)))

        yield connect


@pytest.fixture
def sqs(server, connect):
    return connect(server)


@pytest.fixture
def queue(sqs):
    return Queue.create(sqs, "orders")


@pytest.fixture
def fifo(sqs):
    return Queue.create(sqs, "orders.fifo", ContentBasedDeduplication="true")
