"""The list of stacks, and the resources, outputs and notices of one."""

from starlette.responses import Response

from keepq.base.errors import ResourceNotFoundException
from keepq.console.formats import function_path, mapping_path, queue_path
from keepq.console.page_requests import Page, PageRequest, listing
from keepq.http.app import CONSOLE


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
        page_of=lambda resource: _page_of(request, resource.type, resource.physical_id),
    )


def _page_of(request: PageRequest, resource_type: str, physical_id: str) -> str | None:
    """None unless the resource has a page that the visitor may open."""
    address, rights = request.address._replace(name=physical_id.rpartition("/")[2]), request.rights
    match resource_type:
        case "AWS::SQS::Queue" if rights.on_queue(address):
            return queue_path(address)
        case "AWS::Lambda::Function" if rights.on_function(address):
            return function_path(address)
        case "AWS::Lambda::EventSourceMapping" if rights.on_mapping(address):
            return mapping_path(address)
        case "AWS::S3::Bucket" if rights.on_bucket(address.name):
            return f"{CONSOLE}buckets/{address.name}"
    return None


PAGES = [Page("GET", "stacks", show_all), Page("GET", "stacks/{account}/{region}/{name}", show)]
