import pytest


@pytest.fixture
def server(start_server):
    return start_server(allow_code_upload=True)


@pytest.fixture
def client(server):
    return server.client("lambda")
