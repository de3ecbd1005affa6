import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def server(start_server):
    return start_server(allow_code_upload=True)


@pytest.fixture
def client(server):
    return server.client("lambda")
