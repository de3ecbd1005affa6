import pytest

from tests.support.mappings import Rig, write_config


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def rig(start_server, endpoint, tmp_path):
    """Starts a server, with a frozen clock, in which a queue is mapped to `endpoint`."""

    def start(mapping="", *, name="jobs", queue="", function="", **options):
        config = write_config(tmp_path, endpoint, mapping, name, queue, function)
        return Rig(start_server(config=config, frozen=True, **options), name)

    return start
