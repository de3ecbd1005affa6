from uuid import uuid4

import pytest

from keepq.testing import Server


@pytest.fixture(scope="package")
def shared():
    """A server without keys, and its client."""
    with Server() as server:
        yield server, server.client("s3")


@pytest.fixture
def s3(shared):
    return shared[1]


@pytest.fixture
def bucket(s3):
    name = f"bucket-{uuid4()}"
    s3.create_bucket(Bucket=name)
    return name
