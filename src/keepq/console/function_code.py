"""Whether a function still runs the code that is on disk, and the reload that makes it so."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from starlette.responses import Response

from keepq.base.address import Address
from keepq.base.errors import AccessDenied, InvalidParameterValue, StartupError
from keepq.base.messages import Failure
from keepq.console.formats import failed_function
from keepq.console.page_requests import Page, PageRequest
from keepq.services.lambda_.documents import LATEST, Command, Handler, Version


class RunningCode(NamedTuple):
    function: Address
    loaded_at_ms: int | None
    """None if the function has no process on this node."""
    changed_files: list[str]
    """Without their folders, which are the server's own business."""


async def running_code(request: PageRequest, function: Address) -> RunningCode:
    loaded = await request.services.lambda_.runner.loaded_code(function)
    if loaded is None:
        return RunningCode(function, None, [])
    return RunningCode(function, loaded.at_ms, [Path(each).name for each in loaded.changed_files])


def is_on_disk(version: Version) -> bool:
    return isinstance(version.program.code, Handler | Command)


async def outdated_code(request: PageRequest, functions: Iterable[Address]) -> list[RunningCode]:
    """Of those that may fail a redriven message the same way, though their files were mended."""
    found = []
    for address in sorted(set(functions)):
        entry = request.services.lambda_.registry.get(address)
        if entry and request.rights.on_function(address):
            code = await running_code(request, entry.address)
            is_unknown = request.in_cluster and is_on_disk(entry.value.versions[LATEST])
            if code.changed_files or is_unknown:
                found.append(code)
    return found


async def outdated_code_behind(
    request: PageRequest, failures: Iterable[Failure | None]
) -> list[RunningCode]:
    functions = (failed_function(each) for each in failures if each)
    return await outdated_code(request, filter(None, functions))


async def reload(request: PageRequest) -> Response:
    if not request.rights.may_reload:
        raise AccessDenied("Only an admin key may reload the server.")
    try:
        changes, notes = await request.reloader.reload()
    except StartupError as error:
        raise InvalidParameterValue(f"{error} Nothing was changed.") from None
    said = ["Reloaded.", *notes]
    if request.in_cluster:
        said.insert(1, "Each node runs the code on its own disk.")
    if changes:
        said.append(f"The declarations changed too: {'; '.join(changes)}")
    return request.redirect_back(" ".join(said))


PAGES = [Page("POST", "reload", reload)]
