"""Which queue may be another's dead-letter queue."""

from keepq.base.address import Address, parse_arn
from keepq.base.errors import invalid_value
from keepq.services.sqs.documents import QueueSettings
from keepq.services.sqs.redrive_policies import redrive_policy_json


def check_dead_letter_target(
    source: Address, settings: QueueSettings, target: QueueSettings | None
) -> None:
    """Check the redrive policy in `settings` against the queue that it names, if that exists."""
    if settings.redrive is None:
        return
    named = parse_arn(settings.redrive.target_arn, "sqs")
    # The account comes first, so that the answer does not show which queues another one has.
    if named is not None and named.account != source.account:
        reason = "Dead-letter queue must be in the same account as the source."
    elif named is None or target is None:
        reason = "Dead letter target does not exist."
    elif target.fifo != settings.fifo:
        reason = "Dead-letter queue must be same type of queue as the source.."
    elif target.redrive_allow is not None and not target.redrive_allow.admits(source.arn("sqs")):
        reason = f"Queue {source.name} does not have permission to use this dead letter target."
    else:
        return
    raise invalid_value("RedrivePolicy", redrive_policy_json(settings.redrive), reason)
