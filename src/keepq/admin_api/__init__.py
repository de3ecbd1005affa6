"""The JSON API under /_keepq/api/, which the commands use, and Prometheus's endpoint."""

from keepq.admin_api import backup, keys, messages, metrics, reports
from keepq.declarations.reload import Reloader
from keepq.http.rest import RestJsonProtocol
from keepq.http.service import Service
from keepq.services.registry import Services


def service(services: Services, reloader: Reloader, *, shares_port: bool) -> Service:
    routes = [
        *reports.routes(services, reloader),
        *messages.routes(services),
        *backup.routes(services.sqs),
        *keys.access_key_routes(services.core.keys),
        *keys.encryption_key_routes(services.core.keyring, services.core.keys),
        *metrics.routes(services, shares_port=shares_port),
    ]
    return Service([RestJsonProtocol(routes)])
