"""The JSON API under /_keepq/api/, which the commands use."""

from keepq.access.keys import AccessKeys
from keepq.api.rest import Route
from keepq.console.activity import Activity
from keepq.console.api.backup import backup_routes
from keepq.console.api.functions import function_routes
from keepq.console.api.keys import access_key_routes, encryption_key_routes
from keepq.console.api.messages import message_routes
from keepq.console.api.queues import queue_routes
from keepq.console.api.sending import sending_routes
from keepq.functions.service import Functions
from keepq.model.limits import Limits
from keepq.queues.broker import Broker
from keepq.routing.service import Routing


def routes(
    broker: Broker,
    functions: Functions,
    routing: Routing,
    activity: Activity,
    keys: AccessKeys,
    limits: Limits,
) -> list[Route]:
    return [
        *queue_routes(broker, functions, routing),
        *message_routes(broker),
        *sending_routes(broker, limits),
        *function_routes(broker, functions, activity),
        *backup_routes(broker),
        *access_key_routes(keys),
        *encryption_key_routes(broker.keyring, keys),
    ]
