"""AWS Lambda, over its REST protocol."""

from keepq.api.lambda_ import mappings
from keepq.api.lambda_.functions import FunctionHandlers
from keepq.api.lambda_.invoke import InvokeHandler
from keepq.api.lambda_.permissions import PermissionHandlers
from keepq.api.lambda_.tags import TagHandlers
from keepq.api.rest import Route
from keepq.api.settings import FrontSettings
from keepq.functions.service import Functions


def routes(service: Functions, settings: FrontSettings) -> list[Route]:
    return [
        *InvokeHandler(service.registry, service.invocations, service.output_rights).routes(),
        *FunctionHandlers(service.admin, settings).routes(),
        *PermissionHandlers(service.admin).routes(),
        *TagHandlers(service).routes(),
        *mappings.routes(service),
    ]
