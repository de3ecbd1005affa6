import pytest

from tests.testing.support import Chain


@pytest.fixture
def start_chain(start_server, tmp_path):
    return lambda mapping="", **options: Chain(start_server, tmp_path, mapping, options)
