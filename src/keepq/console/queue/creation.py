"""Creates a queue."""

from starlette.responses import Response

from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.console.formats import queue_path
from keepq.console.page_requests import PageRequest
from keepq.console.queue.view import QueueView

_NAME_CHARACTERS_MAX = 80


async def show_form(request: PageRequest) -> Response:
    return request.render("overview_new.html")


async def create(request: PageRequest) -> Response:
    name, directory = request.field("name").strip(), request.sqs.directory
    address = request.caller.address(name)
    try:
        await directory.catalog.refresh()
        directory.check_create(request.caller, address, "CreateQueue", {})
        # CreateQueue succeeds for a queue that exists, which would pass for a new and empty one.
        if entry := directory.get(address):
            text = f"A queue named {name} already exists, so nothing was created."
            return request.render(
                "overview_new.html", 409, problem=text, namesake=QueueView(request, entry)
            )
        if len(name) > _NAME_CHARACTERS_MAX:
            raise InvalidParameterValue(
                f"The name has {len(name):,} characters. It may have {_NAME_CHARACTERS_MAX},"
                " including any .fifo."
            )
        attributes = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
        await request.sqs.queues.create(request.caller, name, attributes, {})
    except AwsError as error:
        return request.render("overview_new.html", error.status, problem=error.message)
    may_see = directory.permits(request.caller, address, "GetQueueAttributes")
    next_path = queue_path(address) if may_see else request.http.url.path
    return request.redirect(next_path, f"The queue {name} is ready.")
