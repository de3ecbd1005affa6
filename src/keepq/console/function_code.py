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
from keepq.http.app import CONSOLE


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


async def outdated_code(
    request: PageRequest, failures: Iterable[Failure | None]
) -> list[RunningCode]:
    """Of the functions behind these failures, which would fail a redriven message the same way."""
    functions = {failed_function(each) for each in failures if each}
    seen = sorted(each for each in functions if each and request.rights.on_function(each))
    found = [await running_code(request, each) for each in seen]
    return [each for each in found if each.changed_files]


async def reload(request: PageRequest) -> Response:
    if not request.rights.may_reload:
        raise AccessDenied("Only an admin key may reload the server.")
    try:
        changes, notes = await request.reloader.reload()
    except StartupError as error:
        raise InvalidParameterValue(f"{error} Nothing was changed.") from None
    said = ["Reloaded. The next invocation runs the code on disk.", *notes]
    if changes:
        said.append(f"The declarations changed too: {'; '.join(changes)}")
    back = request.field("back")
    return request.redirect(back if back.startswith(CONSOLE) else CONSOLE, " ".join(said))


PAGES = [Page("POST", "reload", reload)]
