"""Who may read what a function has printed."""

from keepq.functions.names import Reference, parse_function_arn
from keepq.functions.registry import FunctionEntry, Registry
from keepq.model.address import Caller, parse_arn
from keepq.model.mappings import Mapping
from keepq.queues.broker import Broker

OUTPUT_ACTION = "GetFunction"


def check_output(
    broker: Broker, registry: Registry, caller: Caller, function: FunctionEntry
) -> None:
    """Raises `AccessDenied`. Handlers print bodies, so it takes the right to receive them too."""
    registry.check(caller, OUTPUT_ACTION, Reference(function.address))
    for mapping in broker.catalog.collection("mapping", Mapping):
        reference = parse_function_arn(mapping.value.function_arn)
        queue = parse_arn(mapping.value.queue_arn, "sqs")
        fed = registry.get(reference.address) if reference else None
        if queue is not None and fed is not None and fed.id == function.id:
            broker.directory.check(caller, queue, "ReceiveMessage")
