"""AWS Lambda, over its REST protocol."""

from typing import Any

from keepq.base.address import Address, Caller, parse_arn
from keepq.http.rest import RestJsonProtocol, Route
from keepq.http.service import Call, Service
from keepq.resources.kinds import Resources
from keepq.services.lambda_ import shapes
from keepq.services.lambda_.api.aliases import AliasHandlers
from keepq.services.lambda_.api.concurrency import ConcurrencyHandlers
from keepq.services.lambda_.api.event_invoke_configs import EventInvokeConfigHandlers
from keepq.services.lambda_.api.functions import FunctionHandlers
from keepq.services.lambda_.api.invoke import InvokeHandler
from keepq.services.lambda_.api.layers import LayerHandlers
from keepq.services.lambda_.api.mappings import MappingHandlers
from keepq.services.lambda_.api.permissions import PermissionHandlers
from keepq.services.lambda_.errors import describe_error, no_such_resource, unsupported_route
from keepq.services.lambda_.names import parse_reference
from keepq.services.lambda_.service import Functions
from keepq.wire.constraints import ValidationException

_TAGS = "/2017-03-31/tags/{Resource}"


def service(functions: Functions) -> Service:
    routes = [
        *InvokeHandler(functions).routes(),
        *FunctionHandlers(functions).routes(),
        *ConcurrencyHandlers(functions.registry).routes(),
        *AliasHandlers(functions.registry).routes(),
        *LayerHandlers(functions).routes(),
        *PermissionHandlers(functions.registry).routes(),
        *EventInvokeConfigHandlers(functions).routes(),
        *TagHandlers(functions).routes(),
        *MappingHandlers(functions.mappings).routes(),
    ]
    rest = RestJsonProtocol(routes, unknown_route=unsupported_route, describe_error=describe_error)
    return Service([rest])


class TagHandlers:
    """For functions and mappings alike."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions

    def routes(self) -> list[Route]:
        return [
            Route("GET", _TAGS, self.list_tags),
            Route("POST", _TAGS, self.tag, 204),
            Route("DELETE", _TAGS, self.untag, 204),
        ]

    async def list_tags(self, call: Call, request: shapes.ListTags) -> shapes.Tags:
        resources, address = self._named(call.caller, request.resource)
        return shapes.Tags(await resources.tags(call.caller, address))

    async def tag(self, call: Call, request: shapes.TagResource) -> None:
        resources, address = self._named(call.caller, request.resource)
        await resources.tag(call.caller, address, request.tags)

    async def untag(self, call: Call, request: shapes.UntagResource) -> None:
        resources, address = self._named(call.caller, request.resource)
        await resources.untag(call.caller, address, request.tag_keys)

    def _named(self, caller: Caller, arn: str) -> tuple[Resources[Any], Address]:
        if address := parse_arn(arn, "lambda"):
            kind, _, name = address.name.partition(":")
            if kind == "function":
                return self._functions.registry, parse_reference(caller, arn).qualified
            if kind == "event-source-mapping":
                if address.account != caller.account:
                    raise no_such_resource()
                return self._functions.mappings, address._replace(name=name)
        rule = "be the ARN of a function or of an event source mapping"
        raise ValidationException(arn, "resource", rule)
