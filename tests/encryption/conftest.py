import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param
