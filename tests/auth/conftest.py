"""Here `server` and `sqs` have keys on and sign as the admin, and each test runs on both stores."""

import pytest

from keepq.auth import wrong_secrets
from tests.support.accounts import ADMIN_KEY


@pytest.fixture(params=["sqlite", "postgres"])
def store_kind(request):
    return request.param


@pytest.fixture(autouse=True)
def _prompt_refusals(monkeypatch):
    """These tests send wrong secrets by the hundred."""
    monkeypatch.setattr(wrong_secrets, "_BETWEEN_CHECKS_S", 0)
    monkeypatch.setattr(wrong_secrets, "_BETWEEN_REFUSALS_S", 0)


@pytest.fixture
def admin_key():
    return ADMIN_KEY


@pytest.fixture
def admin_env():
    """Turns keys on in `serve(env=...)`, and signs a command's requests as the admin."""
    key_id, secret = ADMIN_KEY
    return {
        "KEEPQ_ADMIN_ACCESS_KEY_ID": key_id,
        "KEEPQ_ADMIN_SECRET_ACCESS_KEY": secret,
        "AWS_ACCESS_KEY_ID": key_id,
        "AWS_SECRET_ACCESS_KEY": secret,
    }


@pytest.fixture
def start_keyed_server(start_server):
    return lambda **options: start_server(admin_key=ADMIN_KEY, **options)


@pytest.fixture
def server(start_keyed_server):
    return start_keyed_server()


@pytest.fixture
def anonymous(server):
    """An SQS client that signs nothing."""
    from botocore import UNSIGNED
    from botocore.config import Config

    return server.client("sqs", config=Config(signature_version=UNSIGNED))
