"""Says why a copy was discarded, in the words by which the store counts them."""

from keepq.services.fanout.routes import Copy, RefusalCode
from keepq.store.records import Discard

NO_SUCH_BUS = Discard("undeliverable", "the bus does not exist")

_REFUSALS: dict[RefusalCode, str] = {
    "NO_RESOURCE": "does not exist",
    "NO_PERMISSIONS": "has no policy that admits the route",
    "INVALID_PARAMETER": "refused the message as too large or otherwise invalid",
    "KMS_DISABLED": "has a disabled encryption key",
}


def undeliverable(copy: Copy, code: RefusalCode, dead_letter_code: RefusalCode | None) -> Discard:
    """A refusal's own text is left out, since it may quote the body."""
    route = copy.route
    first = f"the queue {_REFUSALS[code]}"
    if copy.refusal is not None:
        first = "its filter or input transformer could not be applied"
    second = "the route has no dead-letter queue"
    if dead_letter_code is not None:
        second = f"the dead-letter queue {_REFUSALS[dead_letter_code]}"
    rule, is_rule, target = route.name.partition("/")
    name = f"rule {rule}, target {target}" if is_rule else f"subscription {route.name}"
    return Discard("undeliverable", f"{first}, and {second} ({name})", route.queue_arn)
