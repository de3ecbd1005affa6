"""The pytest plugin. Every pytest run loads it, so it imports the server only when asked to."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from keepq.testing.server import Server


@pytest.fixture
def keepq_options() -> Mapping[str, Any]:
    """The arguments of `keepq.testing.Server` for `keepq_server`. Override or parametrize it."""
    return {}


@pytest.fixture
def keepq_server(
    request: pytest.FixtureRequest, keepq_options: Mapping[str, Any]
) -> Iterator["Server"]:
    """A new keepq server for this test alone, in memory and on a free loopback port."""
    from keepq.testing.server import Server

    with Server(**keepq_options) as server:
        if note := server.misbehaviour_note:
            request.node.add_report_section("setup", "keepq", note)
        yield server
