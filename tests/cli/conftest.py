import pytest

from tests.support.accounts import ADMIN_KEY
from tests.support.commands import Commands


@pytest.fixture(params=["sqlite", "postgres-with-keys"])
def deployment(request):
    return request.param


@pytest.fixture
def store_kind(deployment):
    return deployment.partition("-")[0]


@pytest.fixture
def server_options(deployment):
    return {"admin_key": ADMIN_KEY} if deployment.endswith("with-keys") else {}


@pytest.fixture
def server(start_server, server_options):
    return start_server(**server_options)


@pytest.fixture
def commands_for(server_options, tmp_path):
    return lambda server: Commands(server.url, tmp_path, server_options.get("admin_key"))


@pytest.fixture
def keepq(commands_for, server):
    return commands_for(server)
