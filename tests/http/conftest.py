import pytest

from tests.http.raw import call_json


@pytest.fixture
def queue(server):
    """The URL of a queue named `jobs`."""
    return call_json(server, "CreateQueue", {"QueueName": "jobs"}).json["QueueUrl"]
