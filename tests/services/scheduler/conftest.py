import pytest

from tests.support.schedules import Scheduled


@pytest.fixture
def start_site(start_server):
    def start(*arguments, **options):
        site = Scheduled(start_server(*arguments, frozen=True, **options))
        site.queue("jobs")
        return site

    return start


@pytest.fixture
def site(start_site):
    return start_site()
