"""The tags of functions and of event source mappings."""

from typing import Annotated

from keepq.base.address import parse_arn
from keepq.http.rest import Route
from keepq.http.service import Call
from keepq.services.lambda_.admin import FunctionAdmin
from keepq.services.lambda_.mappings.admin import MappingAdmin
from keepq.services.lambda_.service import Functions
from keepq.wire.constraints import ValidationException
from keepq.wire.shapes import QueryName, Shape

_TAGS = "/2017-03-31/tags/{Resource}"


class ListTags(Shape):
    resource: str


class TagResource(ListTags):
    tags: dict[str, str]


class UntagResource(ListTags):
    tag_keys: Annotated[list[str], QueryName("tagKeys")]


class Tags(Shape):
    tags: dict[str, str]


class TagHandlers:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions

    def routes(self) -> list[Route]:
        return [
            Route("GET", _TAGS, self.list_tags),
            Route("POST", _TAGS, self.tag, 204),
            Route("DELETE", _TAGS, self.untag, 204),
        ]

    async def list_tags(self, call: Call, request: ListTags) -> Tags:
        return Tags(await self._owner(request.resource).tags(call.caller, request.resource))

    async def tag(self, call: Call, request: TagResource) -> None:
        await self._owner(request.resource).tag(call.caller, request.resource, request.tags)

    async def untag(self, call: Call, request: UntagResource) -> None:
        await self._owner(request.resource).untag(call.caller, request.resource, request.tag_keys)

    def _owner(self, arn: str) -> FunctionAdmin | MappingAdmin:
        address = parse_arn(arn, "lambda")
        match address and address.name.partition(":")[0]:
            case "function":
                return self._functions.admin
            case "event-source-mapping":
                return self._functions.mappings
        rule = "be the ARN of a function or of an event source mapping"
        raise ValidationException(arn, "resource", rule)
