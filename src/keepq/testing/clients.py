"""boto3 clients for a server under test."""

import functools
import os
import threading
from typing import Any

# A session is not safe to share between threads, though its clients are.
_session_lock = threading.Lock()


@functools.cache
def _session() -> Any:
    """One for all servers: it holds the parsed service models, which are slow to load."""
    import boto3
    import botocore.session

    # The user's own profiles have no bearing on a test server, and may not even exist in CI.
    no_profile = {
        "profile": (None, None, None, None),
        "config_file": (None, None, os.devnull, None),
        "credentials_file": (None, None, os.devnull, None),
    }
    return boto3.Session(botocore_session=botocore.session.Session(no_profile))


def make_client(service: str, url: str, region: str, **options: Any) -> Any:
    """A client with dummy credentials, no proxy and no retries. `options` are boto3's."""
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy")
    if given := options.pop("config", None):
        config = config.merge(given)
    defaults = {
        "endpoint_url": url,
        "region_name": region,
        "aws_access_key_id": "testing",
        "aws_secret_access_key": "testing",
    }
    with _session_lock:
        return _session().client(service, config=config, **defaults | options)
