"""The JSON API under /_keepq/api/, which the commands use."""

from keepq.admin_api.backup import backup_routes
from keepq.admin_api.keys import access_key_routes, encryption_key_routes
from keepq.admin_api.messages import message_routes, sending_routes
from keepq.admin_api.reports import function_routes, queue_routes
from keepq.auth.keys import AccessKeys
from keepq.base.limits import Limits
from keepq.http.rest import Route
from keepq.services.lambda_.service import Functions
from keepq.services.registry import Services
from keepq.services.sqs.service import Sqs
from keepq.telemetry.output import Output


def routes(
    sqs: Sqs,
    functions: Functions,
    services: Services,
    output: Output,
    keys: AccessKeys,
    limits: Limits,
) -> list[Route]:
    return [
        *queue_routes(sqs, functions, services),
        *message_routes(sqs),
        *sending_routes(sqs, limits),
        *function_routes(sqs, functions, output),
        *backup_routes(sqs),
        *access_key_routes(keys),
        *encryption_key_routes(sqs.keyring, keys),
    ]
