"""The mappings that are enabled and yet take no messages, as this node knows them."""

from collections.abc import Iterator

from keepq.admin_api.checks.rules import Finding
from keepq.base.address import Caller, parse_arn
from keepq.services.lambda_.documents import EventSourceMapping
from keepq.services.lambda_.names import parse_function_arn
from keepq.services.lambda_.service import Functions
from keepq.services.sqs.service import Sqs


def mapping_findings(sqs: Sqs, functions: Functions, caller: Caller) -> Iterator[Finding]:
    for mapping in sqs.catalog.collection("mapping", EventSourceMapping):
        blocked_reason = functions.supervisor.blocked_reason(mapping.address)
        if blocked_reason is None or mapping.address.account != caller.account:
            continue
        function = parse_function_arn(mapping.value.function_arn)
        address = parse_arn(mapping.value.queue_arn, "sqs")
        assert function and address  # They were checked when the mapping was written.
        if functions.registry.permits(caller, "GetFunctionConfiguration", function):
            queue = sqs.directory.get(address)
            cause = f"Its mapping to {function.address.name} waits, because {blocked_reason.cause}."
            yield Finding(
                "mapping-waits", queue.address if queue else address, cause, blocked_reason.fix
            )
