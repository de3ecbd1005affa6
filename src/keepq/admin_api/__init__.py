"""The JSON API under /_keepq/api/, which the commands use, and Prometheus's endpoint."""

from keepq.admin_api import backup, keys, messages, metrics, output, reports, sending, stacks
from keepq.base.errors import AwsError, ResourceNotFoundException
from keepq.declarations.reload import Reloader
from keepq.http.rest import RestJsonProtocol, Route
from keepq.http.service import Service
from keepq.services.registry import Services


def service(
    services: Services, reloader: Reloader, extra_routes: list[Route], *, shares_port: bool
) -> Service:
    routes = [
        *reports.routes(services, reloader),
        *stacks.routes(services),
        *output.routes(services),
        *messages.routes(services),
        *sending.routes(services),
        *backup.routes(services.sqs),
        *keys.access_key_routes(services.core.keys),
        *keys.encryption_key_routes(services.core.keyring, services.core.keys),
        *metrics.routes(services, shares_port=shares_port),
        *extra_routes,
    ]

    def not_found(method: str, path: str) -> AwsError:
        if path.startswith("/_keepq/test/") and not extra_routes:
            return ResourceNotFoundException("Start the server with --ephemeral --test-controls.")
        return ResourceNotFoundException("Not found.")

    return Service([RestJsonProtocol(routes, unknown_route=not_found)])
