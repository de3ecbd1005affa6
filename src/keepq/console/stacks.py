"""The list of stacks, and the resources, outputs and notices of one."""

from starlette.responses import Response

from keepq.base.errors import ResourceNotFoundException
from keepq.console.page_requests import Page, PageRequest, listing


async def show_all(request: PageRequest) -> Response:
    found = await request.services.cloudformation.seen_by(request.caller)
    return request.render("stacks.html", stacks=listing(request, found))


async def show(request: PageRequest) -> Response:
    stacks, caller, address = request.services.cloudformation, request.caller, request.address
    await stacks.catalog.refresh()
    for action in stacks.VIEW_ACTIONS:
        stacks.check(caller, address, action)
    if (entry := stacks.get(address)) is None:
        raise ResourceNotFoundException(f"There is no stack {address.name}.")
    stack = entry.value
    return request.render(
        "stack.html",
        stack=stack,
        reason=stack.status_reason if stacks.shows_secrets_to(caller) else None,
        resources=listing(request, list(stack.resources.items())),
        outputs=stacks.outputs(caller, stack),
    )


PAGES = [Page("GET", "stacks", show_all), Page("GET", "stacks/{account}/{region}/{name}", show)]
