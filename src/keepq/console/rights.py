"""What a visitor may open or do, so that no link or button ends in a refusal."""

from keepq.auth.conditions import ConditionContext
from keepq.auth.policies import parse_identity_policy
from keepq.base.address import Address, Caller
from keepq.base.errors import AccessDenied
from keepq.services.lambda_.documents import MappingEntry
from keepq.services.registry import Services


def folder_context(prefix: str) -> ConditionContext:
    return {"s3:prefix": [prefix], "s3:delimiter": ["/"]}


class Rights:
    def __init__(self, services: Services, caller: Caller) -> None:
        self._services = services
        self._caller = caller

    def on_queue(self, address: Address, action: str = "GetQueueAttributes") -> bool:
        return self._services.sqs.directory.permits(self._caller, address, action)

    def on_function(self, address: Address, action: str = "GetFunctionConfiguration") -> bool:
        return self._services.lambda_.registry.permits(self._caller, address, action)

    def on_mapping(self, address: Address, action: str = "GetEventSourceMapping") -> bool:
        return self._services.lambda_.mappings.permits(self._caller, address, action)

    def may_switch(self, mapping: MappingEntry) -> bool:
        """To enable a mapping also takes the rights to its queues."""
        if not mapping.value.enabled:
            try:
                self._services.lambda_.mappings.check_queue_rights(self._caller, mapping.value)
            except AccessDenied:
                return False
        return self.on_mapping(mapping.address, "UpdateEventSourceMapping")

    def on_bucket(self, name: str, prefix: str = "") -> bool:
        """To list that folder."""
        buckets = self._services.s3.buckets
        bucket, context = buckets.named(name), folder_context(prefix)
        return bucket is not None and not buckets.refusal(
            self._caller, bucket.address, "ListBucket", context
        )

    @property
    def may_reload(self) -> bool:
        return self._services.core.authorizer.administers(self._caller)

    @property
    def may_create_queues(self) -> bool:
        """Under any name. A pattern in the key's policy matches itself, so it serves as one."""
        names = {"*"}
        if self._caller.policy:
            statements = parse_identity_policy(self._caller.policy).statements
            names |= {arn.rpartition(":")[2] for each in statements for arn in each.resources}
        return any(self.on_queue(self._caller.address(name), "CreateQueue") for name in names)
