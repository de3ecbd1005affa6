"""AWS Lambda, over its REST protocol."""

from keepq.http.rest import Route
from keepq.http.settings import HttpSettings
from keepq.services.lambda_.api import mappings
from keepq.services.lambda_.api.functions import FunctionHandlers
from keepq.services.lambda_.api.invoke import InvokeHandler
from keepq.services.lambda_.api.permissions import PermissionHandlers
from keepq.services.lambda_.api.tags import TagHandlers
from keepq.services.lambda_.service import Functions


def routes(service: Functions, settings: HttpSettings) -> list[Route]:
    return [
        *InvokeHandler(service.registry, service.invocations, service.output_rights).routes(),
        *FunctionHandlers(service.admin, settings).routes(),
        *PermissionHandlers(service.admin, service.registry).routes(),
        *TagHandlers(service).routes(),
        *mappings.routes(service),
    ]
