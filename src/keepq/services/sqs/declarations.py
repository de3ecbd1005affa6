"""Plans declared queues. One that is dropped with messages stays, unless its stack is deleted."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from keepq.base.address import Address, parse_arn
from keepq.base.errors import AwsError
from keepq.base.limits import Limits
from keepq.resources.plans import (
    ChangeSet,
    Declarable,
    Keys,
    SpecError,
    Specs,
    View,
    attribute_keys,
    blaming,
    key_of_attribute,
    merged_tags,
)
from keepq.resources.tags import check_tags
from keepq.services.sqs.directory import storage_of
from keepq.services.sqs.documents import MoveTask, Queue, QueueDeclaration, QueueSettings
from keepq.services.sqs.queue_attributes import (
    changed_settings,
    check_dead_letter_target,
    default_attribute,
    new_settings,
    settings_attributes,
)
from keepq.store.protocol import Store

QUEUES = Declarable("queue", Queue, QueueDeclaration, has_storage=True)

# Each key is an AWS attribute in snake case. AWS's errors seldom say what would be right.
ATTRIBUTES = {
    "delay_seconds": "a whole number of seconds from 0 to 900, or to limits.max_delay_seconds",
    "maximum_message_size": "a whole number of bytes from 1024 to limits.max_message_bytes",
    "message_retention_period": "a whole number of seconds from 60 to 1209600",
    "receive_message_wait_time_seconds": "a whole number of seconds from 0 to 20",
    "visibility_timeout": "a whole number of seconds from 0 to 43200",
    "policy": "a policy document, as a table or as JSON text",
    "redrive_policy": 'dead_letter = { queue = "NAME", max_receives = 3 }',
    "redrive_allow_policy": 'a table such as { redrivePermission = "denyAll" }',
    "sqs_managed_sse_enabled": "true or false, and not true beside kms_master_key_id",
    "kms_master_key_id": "the id, alias or ARN of a key",
    "kms_data_key_reuse_period_seconds": "a whole number of seconds from 60 to 86400",
    "fifo_queue": "a name that ends in .fifo for a FIFO queue, and leave this key out",
    "content_based_deduplication": "true or false, on a queue whose name ends in .fifo",
    "deduplication_scope": '"queue" or "messageGroup", on a queue whose name ends in .fifo',
    "fifo_throughput_limit": (
        '"perQueue", or "perMessageGroupId" with deduplication_scope = "messageGroup", '
        "on a queue whose name ends in .fifo"
    ),
}
_IN_A_TEMPLATE = ATTRIBUTES | {
    "policy": "a policy document",
    "redrive_policy": "a map of deadLetterTargetArn and maxReceiveCount",
    "redrive_allow_policy": "a map of redrivePermission and perhaps sourceQueueArns",
}
_NAME = "a name of up to 80 letters, digits, hyphens and underscores, with .fifo for FIFO"

Attributes = dict[str, str]


def plan(change_set: ChangeSet, specs: Specs) -> None:
    queues, owner = change_set.view(QUEUES), change_set.owner
    labels: dict[Address, str] = {}
    redirected = []
    for where, spec in specs.of("queue").items():
        address = queues.resolve(Address(owner.account, owner.region, spec.name))
        present = queues.get(address)
        queue = _planned(change_set, where, spec, present, queues.claim(where, address))
        before = present.settings if present else None
        # What a shorter retention drops is kept as long as the earlier one would have kept it.
        cut_ms = None
        if before and queue.settings.retention_s < before.retention_s:
            cut_ms = before.retention_s * 1000
        queues.declare(address, queue, spec, _keys, retention_before_cut_ms=cut_ms)
        labels[address] = where
        if before is None or before.redrive != queue.settings.redrive:
            redirected.append((address, queue.settings))
    for address, settings in redirected:
        _check_dead_letter_queue(queues, address, settings, labels)
    _plan_dropped(change_set, specs)


async def note_empty_queues(change_set: ChangeSet, specs: Specs, store: Store) -> None:
    if change_set.owner.is_config_file or specs.erases_messages:
        return
    queues, declared = change_set.view(QUEUES), {each.name for each in specs.of("queue").values()}
    for address in queues.owned():
        entry = None if address.name in declared else queues.documents.stored.get(address)
        if entry and not await store.last_sequence(storage_of(entry)):
            change_set.empty_queues.add(address)


def _plan_dropped(change_set: ChangeSet, specs: Specs) -> None:
    queues = change_set.view(QUEUES)
    dropped = set(queues.dropped())
    for address in sorted(dropped):
        may_go = specs.erases_messages or address in change_set.empty_queues
        if change_set.owner.is_config_file or (queues.get(address) and not may_go):
            dropped.discard(address)
            queues.release(address, "stays with its messages")
            _keep_dead_letter_queues(queues, address, dropped, change_set.empty_queues)
    deleted = {entry.id for entry in map(queues.documents.stored.get, dropped) if entry}
    for address in sorted(dropped):
        # If a message has arrived meanwhile, this conflicts and the next plan keeps the queue.
        queues.delete(address, if_empty=not specs.erases_messages)
    if deleted:
        tasks = change_set.documents("move-task", MoveTask)
        for address in [
            key for key, task in tasks.values.items() if task.source_queue_id in deleted
        ]:
            tasks.remove(address)


def _keep_dead_letter_queues(
    queues: View[Queue], source: Address, dropped: set[Address], empty: set[Address]
) -> None:
    while (queue := queues.get(source)) and queue.settings.redrive:
        target = parse_arn(queue.settings.redrive.target_arn, "sqs")
        if target not in dropped or target not in empty or target is None:
            return
        dropped.discard(target)
        queues.release(target, f"stays for the dead letters of {source.name}")
        source = target


def resolved_queue_arn(queues: View[Queue], arn: str) -> str:
    """The ARN that the queue which a spec names really has."""
    address = parse_arn(arn, "sqs")
    return queues.resolve(address).arn("sqs") if address else arn


def settings_of(queues: View[Queue], arn: str) -> QueueSettings | None:
    address = parse_arn(arn, "sqs")
    queue = queues.get(queues.resolve(address)) if address else None
    return queue.settings if queue else None


def _planned(
    change_set: ChangeSet,
    where: str,
    spec: QueueDeclaration,
    present: Queue | None,
    earlier: QueueDeclaration | None,
) -> Queue:
    limits, now_ms = change_set.limits, change_set.now_ms
    advice = ATTRIBUTES if change_set.owner.is_config_file else _IN_A_TEMPLATE
    settings = _parsed(where, spec.attributes, partial(_new, where, spec.name, limits), advice)
    if present is not None:
        changed = partial(_changed, present.settings, earlier, limits)
        settings = _parsed(where, spec.attributes, changed, advice)
    if settings.redrive and "RedrivePolicy" in spec.attributes:
        target_arn = resolved_queue_arn(change_set.view(QUEUES), settings.redrive.target_arn)
        settings = replace(settings, redrive=replace(settings.redrive, target_arn=target_arn))
    with blaming(f"{where}.tags", 'tags such as { team = "checkout" }'):
        check_tags(spec.tags)
    queue = present or Queue(
        settings=settings, tags={}, created_at_ms=now_ms, modified_at_ms=now_ms
    )
    return replace(
        queue,
        settings=settings,
        tags=merged_tags(queue.tags, earlier, spec.tags),
        modified_at_ms=queue.modified_at_ms if settings == queue.settings else now_ms,
        declaration=spec if change_set.owner.is_config_file else None,
    )


def _new(where: str, name: str, limits: Limits, attributes: Attributes) -> QueueSettings:
    implied = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
    try:
        new_settings(name, implied, limits)
    except AwsError:
        raise SpecError(where, f"the name is not valid. Use {_NAME}.") from None
    return new_settings(name, implied | attributes, limits)


def _changed(
    present: QueueSettings, earlier: QueueDeclaration | None, limits: Limits, attributes: Attributes
) -> QueueSettings:
    """What the owner no longer sets goes back to its default.

    What it never set stays, since that came over the API and was acknowledged.
    """
    once_set = earlier.attributes if earlier else {}
    dropped = [name for name in once_set if name not in attributes]
    changes = {name: default_attribute(name, limits) for name in dropped} | attributes
    changes.pop("FifoQueue", None)  # It goes with the name.
    return changed_settings(present, changes, limits)


def _parsed(
    where: str,
    attributes: Attributes,
    parse: Callable[[Attributes], QueueSettings],
    advice: dict[str, str],
) -> QueueSettings:
    def outcome(given: Attributes) -> QueueSettings | str:
        try:
            return parse(given)
        except AwsError as error:
            return error.message

    refusal = outcome(attributes)
    if isinstance(refusal, QueueSettings):
        return refusal
    # Attributes are only valid together, so blame the one without which this refusal goes.
    for name in reversed(attributes):
        if outcome({other: text for other, text in attributes.items() if other != name}) != refusal:
            key = key_of_attribute(name)
            expected = advice.get(key, "one of CreateQueue's attributes")
            raise SpecError(f"{where}.{key}", f"{refusal.rstrip('.')}. Use {expected}.")
    raise SpecError(where, refusal)


def _check_dead_letter_queue(
    queues: View[Queue], source: Address, settings: QueueSettings, labels: dict[Address, str]
) -> None:
    named = parse_arn(settings.redrive.target_arn, "sqs") if settings.redrive else None
    if named is None:
        return
    where, address = f"{labels[source]}.redrive_policy", queues.resolve(named)
    if address == source:
        raise SpecError(where, "a queue cannot take its own dead letters. Name another queue.")
    target = queues.get(address)
    try:
        check_dead_letter_target(source, settings, target.settings if target else None)
    except AwsError:
        if named.account != source.account:
            advice = "the target is in another account. Name a queue of this one."
        elif target is None:
            advice = f"there is no queue {named.name}. Declare it, or name another."
        elif target.settings.fifo != settings.fifo:
            advice = "only one of the two queues is FIFO. Name one of the same kind."
        else:
            label = labels.get(address, address.name)
            advice = f"the target refuses it. Change {label}.redrive_allow_policy."
        raise SpecError(where, advice) from None


def _keys(queue: Queue) -> Keys:
    keys = attribute_keys(settings_attributes(queue.settings)) | {"tags": queue.tags}
    if redrive := queue.settings.redrive:
        del keys["redrive_policy"]
        name = redrive.target_arn.rpartition(":")[2]
        keys["dead_letter"] = {"queue": name, "max_receives": redrive.max_receives}
    return keys
