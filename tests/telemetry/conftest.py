import pytest

from tests.telemetry.watching import Watched


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def start_watched(start_server):
    return lambda **options: Watched(start_server(frozen=True, allow_code_upload=True, **options))


@pytest.fixture
def node(start_watched):
    return start_watched()
