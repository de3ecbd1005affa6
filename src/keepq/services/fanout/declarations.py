"""The targets that specs name."""

from keepq.resources.plans import ChangeSet
from keepq.services.fanout.routes import parse_target
from keepq.services.lambda_.declarations import FUNCTIONS
from keepq.services.lambda_.names import Reference
from keepq.services.sqs.declarations import QUEUES, resolved_queue_arn


def resolved_target_arn(change_set: ChangeSet, arn: str) -> str:
    """The ARN that the queue or function really has. Any other is returned as it is."""
    target = parse_target(arn)
    if target is not None and target.kind == "function":
        address, qualifier = Reference.of(target.address)
        return Reference(change_set.view(FUNCTIONS).resolve(address), qualifier).arn
    return resolved_queue_arn(change_set.view(QUEUES), arn)


def target_name(arn: str) -> str:
    target = parse_target(arn)
    return target.address.name if target else arn.rpartition(":")[2]
