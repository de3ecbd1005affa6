import pytest

from tests.support.http import call_json


@pytest.fixture
def queue(server):
    """The URL of a queue named `jobs`."""
    return call_json(server, "CreateQueue", {"QueueName": "jobs"}).json["QueueUrl"]
