import pytest

from keepq import server as wiring
from tests.telemetry.watching import Watched


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture
def start_watched(start_server, monkeypatch):
    """Starts a server with a frozen clock, and keeps hold of what its console would read."""
    made = []

    class Observed(wiring.Activity):
        def __init__(self, store, broker, functions, clock, *rest):
            super().__init__(store, broker, functions, clock, *rest)
            made.append((self, store, broker, functions, clock))

    monkeypatch.setattr(wiring, "Activity", Observed)

    def start(**options):
        server = start_server(frozen=True, allow_code_upload=True, **options)
        return Watched(server, *made.pop())

    return start


@pytest.fixture
def node(start_watched):
    return start_watched()
