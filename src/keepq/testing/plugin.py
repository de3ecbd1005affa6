"""The pytest plugin. Every pytest run loads it, so it imports the server only when asked to."""

import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from keepq.testing.server import Server

_INVOCATIONS = "keepq.testing.invocations"


class _PlainImports:
    """Keeps pytest from rewriting keepq's modules, as it does for any package with a plugin.

    That ignores their bytecode, and would take most of the first server's start.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.startswith("keepq.") else None


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    finder = _PlainImports()
    sys.meta_path.insert(0, finder)
    early_config.add_cleanup(lambda: sys.meta_path.remove(finder))


def pytest_runtest_logstart() -> None:
    if invocations := sys.modules.get(_INVOCATIONS):
        invocations.OF_THIS_TEST.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    invocations = sys.modules.get(_INVOCATIONS)
    if report.failed and invocations and (text := invocations.OF_THIS_TEST.report()):
        report.sections.append(("Captured keepq invocations", text))
    return report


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
