"""AWS Lambda, over its REST protocol."""

from keepq.http.rest import RestJsonProtocol
from keepq.http.service import Service
from keepq.services.lambda_.api import mappings
from keepq.services.lambda_.api.functions import FunctionHandlers
from keepq.services.lambda_.api.invoke import InvokeHandler
from keepq.services.lambda_.api.permissions import PermissionHandlers
from keepq.services.lambda_.api.tags import TagHandlers
from keepq.services.lambda_.errors import describe_error, unsupported_route
from keepq.services.lambda_.service import Functions


def service(functions: Functions) -> Service:
    routes = [
        *InvokeHandler(functions.registry, functions.invocations, functions.output_rights).routes(),
        *FunctionHandlers(functions.admin).routes(),
        *PermissionHandlers(functions.admin, functions.registry).routes(),
        *TagHandlers(functions).routes(),
        *mappings.routes(functions),
    ]
    rest = RestJsonProtocol(routes, unknown_route=unsupported_route, describe_error=describe_error)
    return Service([rest])
