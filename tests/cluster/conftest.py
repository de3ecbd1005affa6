import pytest

from tests.cluster.pair import Pair


@pytest.fixture
def pair(start_server, database_url):
    return Pair(start_server(database=database_url), start_server(database=database_url))
