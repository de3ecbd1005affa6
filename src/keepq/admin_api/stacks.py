"""The route behind `keepq stacks`."""

from keepq.admin_api.reports import ListAll
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.registry import Services
from keepq.wire.shapes import Shape


class Resource(Shape):
    logical_id: str
    type: str
    physical_id: str
    placeholder: str | None
    """Why keepq made nothing for it."""


class Stack(Shape):
    name: str
    account: str
    region: str
    status: str
    status_reason: str | None
    resources: list[Resource]
    outputs: dict[str, str]
    notices: list[str]


class StackList(Shape):
    stacks: list[Stack]


def routes(services: Services) -> list[Route]:
    async def list_stacks(call: Call, request: ListAll) -> StackList:
        stacks, caller = services.cloudformation, call.caller
        return StackList(
            [
                Stack(
                    name=stack.name,
                    account=stack.address.account,
                    region=stack.address.region,
                    status=stack.status,
                    status_reason=stack.status_reason if stacks.shows_secrets_to(caller) else None,
                    resources=[
                        Resource(name, each.type, each.physical_id, each.placeholder)
                        for name, each in stack.resources.items()
                    ],
                    outputs={k: each.value for k, each in stacks.outputs(caller, stack).items()},
                    notices=[*map(str, stack.notices)],
                )
                for stack in await stacks.seen_by(caller)
            ]
        )

    return [Route("GET", "/_keepq/api/stacks", list_stacks)]
