"""Plans what a stack adds to a resource that need not be its own, such as a queue's policy.

Each does what one call of the API would, after the resources' own plans, and is undone when the
stack drops it. Their class and field names are a storage format.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keepq.auth.policies import parse_function_policy
from keepq.base.address import Address
from keepq.base.errors import AwsError, InvalidParameterValue
from keepq.base.text import compact_json
from keepq.resources.plans import Change, ChangeSet, Declarable, Ownership, SpecError, Specs
from keepq.resources.statements import PolicyEditor, StatementJson
from keepq.services.events.buses import checked_policy
from keepq.services.events.declarations import BUSES
from keepq.services.events.documents import DEFAULT_BUS, Bus
from keepq.services.lambda_.declarations import FUNCTIONS
from keepq.services.lambda_.documents import LATEST, EventInvokeConfig, Function
from keepq.services.logs.declarations import LOG_GROUPS
from keepq.services.logs.groups import LogGroup
from keepq.services.s3 import rules
from keepq.services.s3.declarations import BUCKETS
from keepq.services.s3.documents import Bucket, Notification
from keepq.services.sns.declarations import TOPICS
from keepq.services.sns.documents import Topic
from keepq.services.sns.settings import changed_topic_settings
from keepq.services.sqs.declarations import QUEUES
from keepq.services.sqs.documents import Queue
from keepq.services.sqs.queue_attributes import changed_settings


class Amendment(Struct, frozen=True, tag=True):
    """A spec of the kind `amendment`. Its methods take the document, and may raise `AwsError`."""

    declarable: ClassVar[Declarable[Any]]
    target: Address
    key: str
    """Tells apart those of which one resource can have several."""

    @property
    def identity(self) -> tuple[type, Address, str]:
        return type(self), self.target, self.key

    def new(self, now_ms: int) -> Any:
        """The document to start from if there is none. Without one, that is an error."""

    def applied(self, document: Any, change_set: ChangeSet) -> Any:
        raise NotImplementedError

    def undone(self, document: Any) -> Any:
        """None deletes the resource."""
        raise NotImplementedError


class QueuePolicy(Amendment, frozen=True):
    declarable = QUEUES
    policy: str

    def applied(self, document: Queue, change_set: ChangeSet) -> Queue:
        settings = changed_settings(document.settings, {"Policy": self.policy}, change_set.limits)
        if settings == document.settings:
            return document
        return replace(document, settings=settings, modified_at_ms=change_set.now_ms)

    def undone(self, document: Queue) -> Queue:
        return replace(document, settings=replace(document.settings, policy=None))


class TopicPolicy(Amendment, frozen=True):
    declarable = TOPICS
    policy: str

    def applied(self, document: Topic, change_set: ChangeSet) -> Topic:
        settings = changed_topic_settings(document.settings, {"Policy": self.policy})
        return replace(document, settings=settings)

    def undone(self, document: Topic) -> Topic:
        return replace(document, settings=replace(document.settings, policy=None))


class BusPolicy(Amendment, frozen=True):
    """The whole policy or, with a `key`, the statement of that Sid."""

    declarable = BUSES
    document: dict[str, Any]

    def new(self, now_ms: int) -> Bus | None:
        is_default = self.target.name == DEFAULT_BUS
        return Bus(created_at_ms=now_ms, modified_at_ms=now_ms) if is_default else None

    def applied(self, document: Bus, change_set: ChangeSet) -> Bus:
        if not self.key:
            return replace(document, policy=checked_policy(compact_json(self.document)))
        policy = PolicyEditor(document.policy, Version="2012-10-17")
        policy.statements = _with_statement(policy.statements, self.key, self.document)
        return replace(document, policy=checked_policy(policy.text()))

    def undone(self, document: Bus) -> Bus:
        policy = PolicyEditor(document.policy)
        policy.remove(self.key)
        return replace(document, policy=policy.text() if self.key and policy.statements else None)


class Permission(Amendment, frozen=True):
    """`key` is the statement's Sid."""

    declarable = FUNCTIONS
    qualifier: str
    statement: StatementJson

    def applied(self, document: Function, change_set: ChangeSet) -> Function:
        _check_qualifier(document, self.qualifier)
        return self._with(document, self.statement)

    def undone(self, document: Function) -> Function:
        return self._with(document, None)

    def _with(self, function: Function, statement: StatementJson | None) -> Function:
        field = "aliases" if self.qualifier in function.aliases else "versions"
        holders = getattr(function, field)
        if (holder := holders.get(self.qualifier)) is None:
            return function
        statements = _with_statement(holder.permissions, self.key, statement)
        if statements == holder.permissions:
            return function
        parse_function_policy(compact_json({"Statement": statements}))
        revised = {self.qualifier: holder.revised(permissions=statements)}
        return replace(function, **{field: holders | revised})


class InvokeConfig(Amendment, frozen=True):
    """`key` is the qualifier."""

    declarable = FUNCTIONS
    config: EventInvokeConfig

    def applied(self, document: Function, change_set: ChangeSet) -> Function:
        _check_qualifier(document, self.key)
        present = document.invoke_configs.get(self.key)
        if present and replace(present, modified_at_ms=0) == self.config:
            return document
        config = replace(self.config, modified_at_ms=change_set.now_ms)
        return replace(document, invoke_configs=document.invoke_configs | {self.key: config})

    def undone(self, document: Function) -> Function:
        kept = {key: each for key, each in document.invoke_configs.items() if key != self.key}
        return replace(document, invoke_configs=kept)


class BucketPolicy(Amendment, frozen=True):
    declarable = BUCKETS
    policy: str

    def applied(self, document: Bucket, change_set: ChangeSet) -> Bucket:
        rules.parse_policy(self.policy)
        return replace(document, policy=self.policy)

    def undone(self, document: Bucket) -> Bucket:
        return replace(document, policy=None)


class BucketNotifications(Amendment, frozen=True):
    """Their ids begin with `key`. The bucket's others stay."""

    declarable = BUCKETS
    notifications: tuple[Notification, ...]

    def applied(self, document: Bucket, change_set: ChangeSet) -> Bucket:
        notifications = (*self.undone(document).notifications, *self.notifications)
        rules.check_notifications(notifications)
        is_same = set(notifications) == set(document.notifications)
        return document if is_same else replace(document, notifications=notifications)

    def undone(self, document: Bucket) -> Bucket:
        kept = (each for each in document.notifications if not each.id.startswith(self.key))
        return replace(document, notifications=tuple(kept))


class BucketEvents(Amendment, frozen=True):
    """The bucket tells the default bus."""

    declarable = BUCKETS

    def applied(self, document: Bucket, change_set: ChangeSet) -> Bucket:
        return replace(document, event_bridge=True)

    def undone(self, document: Bucket) -> Bucket:
        return replace(document, event_bridge=False)


class LogRetention(Amendment, frozen=True):
    declarable = LOG_GROUPS
    days: int | None
    deletes_group: bool

    def new(self, now_ms: int) -> LogGroup:
        return LogGroup(created_at_ms=now_ms, made_by_output=True)

    def applied(self, document: LogGroup, change_set: ChangeSet) -> LogGroup:
        return replace(document, retention_days=self.days)

    def undone(self, document: LogGroup) -> LogGroup | None:
        return None if self.deletes_group and document.made_by_output else document


class LogStream(Amendment, frozen=True):
    """`key` is its name. One that is dropped stays for as long as it has events."""

    declarable = LOG_GROUPS

    def applied(self, document: LogGroup, change_set: ChangeSet) -> LogGroup:
        names = sorted({*document.declared_streams, self.key})
        return replace(document, declared_streams=tuple(names))

    def undone(self, document: LogGroup) -> LogGroup:
        kept = (name for name in document.declared_streams if name != self.key)
        return replace(document, declared_streams=tuple(kept))


_Stored = (
    QueuePolicy
    | TopicPolicy
    | BusPolicy
    | Permission
    | InvokeConfig
    | BucketPolicy
    | BucketNotifications
    | BucketEvents
    | LogRetention
    | LogStream
)


def plan(change_set: ChangeSet, specs: Specs) -> None:
    owner, ownerships = change_set.owner, change_set.documents("ownership", Ownership)
    home = Address(owner.account, owner.region, f"amendments/{owner.name}")
    record = ownerships.values.get(home)
    stored = record.declaration if record else {}
    earlier: Mapping[str, Amendment] = msgspec.convert(stored, dict[str, _Stored])
    declared: dict[str, Amendment] = specs.of("amendment")
    # Of two that set the same thing, the later wins, as on AWS.
    standing = {each.identity: (where, each) for where, each in declared.items()}
    for where, each in earlier.items():
        if each.identity not in standing and where.partition(".")[0] not in specs.retained:
            _undo(change_set, each)
    for where, each in declared.items():
        if (winner := standing[each.identity][0]) != where:
            change_set.notes.append(
                f"{where.partition('.')[0]} has no effect on the {each.declarable.kind}"
                f" {each.target.name}, since {winner.partition('.')[0]} replaces it. Join the two"
            )
    # A bus's whole policy comes before its single statements.
    for where, each in sorted(standing.values(), key=lambda pair: bool(pair[1].key)):
        _apply(change_set, where, each)
    as_stored = msgspec.json.decode(msgspec.json.encode(dict(standing.values())))
    ownerships.set(home, Ownership(owner.name, as_stored) if standing else None)


def _apply(change_set: ChangeSet, where: str, amendment: Amendment) -> None:
    declarable, address = amendment.declarable, _address(change_set, amendment)
    documents = change_set.view(declarable).documents
    if address not in documents.values:
        if (new := amendment.new(change_set.now_ms)) is None:
            advice = f"there is no {declarable.kind} {address.name}. Declare or create it."
            raise SpecError(where, advice)
        documents.put(address, new, new_storage=declarable.has_storage)
    try:
        amended = amendment.applied(documents.values[address], change_set)
    except AwsError as error:
        raise SpecError(where, error.message) from None
    _set(change_set, amendment, amended, "set")


def _undo(change_set: ChangeSet, amendment: Amendment) -> None:
    present = change_set.view(amendment.declarable).get(_address(change_set, amendment))
    if present is not None:
        _set(change_set, amendment, amendment.undone(present), "removed")


def _set(change_set: ChangeSet, amendment: Amendment, document: object, outcome: str) -> None:
    view, address = change_set.view(amendment.declarable), _address(change_set, amendment)
    if document is None:
        view.delete(address)
    elif document != view.get(address):
        view.documents.put(address, document)
        if view.documents.stored.get(address):
            kind, detail = amendment.declarable.kind, f"{type(amendment).__name__} {outcome}"
            change_set.changes.append(Change("update", kind, address.name, detail))


def _address(change_set: ChangeSet, amendment: Amendment) -> Address:
    """What can be made on demand is the region's own, as each region's default bus is."""
    if amendment.new(0) is not None:
        return amendment.target
    return change_set.view(amendment.declarable).find(amendment.target)


def _with_statement(
    statements: list[StatementJson], sid: str, statement: StatementJson | None
) -> list[StatementJson]:
    """One that is there already keeps its place."""
    if statement in statements:
        return statements
    return [each for each in statements if each.get("Sid") != sid] + [*filter(None, [statement])]


def _check_qualifier(function: Function, qualifier: str) -> None:
    if qualifier != LATEST and function.version_named(qualifier) is None:
        raise InvalidParameterValue(f"the function has no version or alias {qualifier}.")
