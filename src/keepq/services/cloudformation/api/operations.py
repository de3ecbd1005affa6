"""Finds stacks for callers, and commits each operation together with its events."""

import logging
import uuid
from collections.abc import Collection, Iterable

import msgspec
from msgspec import Struct, structs

from keepq.base.address import Address, Caller, parse_arn
from keepq.base.errors import AccessDenied, AwsError
from keepq.http.guards import check_code_upload
from keepq.http.service import Call
from keepq.resources.tags import TAGS_MAX, TagRules
from keepq.services.cloudformation import events
from keepq.services.cloudformation.api import shapes, templates
from keepq.services.cloudformation.deployment import StackRequest
from keepq.services.cloudformation.documents import (
    Contents,
    Notice,
    Parameter,
    Stack,
    encrypt_contents,
    stack_arn,
)
from keepq.services.cloudformation.errors import TemplateError, ValidationError, shown
from keepq.services.cloudformation.stacks import (
    STACK_NAME,
    Stacks,
    Transaction,
    check_name,
    check_source,
)
from keepq.services.cloudformation.templates.parameters import checked_values
from keepq.services.reconciler import Plan
from keepq.store.items import Change, ExpirePartition, KeyRange

IN_REVIEW = "REVIEW_IN_PROGRESS"
_ON_FAILURE = ("ROLLBACK", "DO_NOTHING", "DELETE")
_TAGS = TagRules(
    too_many=lambda: ValidationError(f"A stack can have {TAGS_MAX} tags."), invalid=ValidationError
)

logger = logging.getLogger(__name__)


class AlreadyExistsException(AwsError):
    pass


class Inputs(Struct, frozen=True, kw_only=True):
    """What a deploy is given. Change sets store it, so its field names are a storage format."""

    template: str
    parameters: dict[str, Parameter]
    tags: dict[str, str]
    capabilities: tuple[str, ...]
    notification_arns: tuple[str, ...]
    role_arn: str | None
    has_stack_policy: bool
    on_failure: str

    def request(self, call: Call, stack: Stack) -> StackRequest:
        return StackRequest(
            address=call.caller.address(stack.name),
            template=self.template,
            parameters={name: each.value for name, each in self.parameters.items()},
            tags=self.tags,
            notification_arns=self.notification_arns,
            base_url=call.base_url,
            caller=call.caller,
        )

    def notices(self) -> list[Notice]:
        given = {"NotificationARNs": self.notification_arns, "StackPolicy": self.has_stack_policy}
        return [Notice(None, f"{name} has no effect in keepq.") for name in given if given[name]]


def change_sets_of(stack: Stack) -> str:
    return f"stacks/change-sets/{stack.uuid}"


class Operations:
    """Those that write raise `Conflict` if any stack has changed since `stacks.begin`."""

    def __init__(self, stacks: Stacks) -> None:
        self.stacks, self.core = stacks, stacks.core

    def check_admin(self, caller: Caller, action: str) -> None:
        if not self.stacks.shows_secrets_to(caller):
            raise AccessDenied(
                f"{action} needs an admin key, since stacks run code and may hold secrets."
            )

    def check_may_deploy(self, call: Call, action: str) -> None:
        self.check_admin(call.caller, action)
        check_code_upload(call.settings)

    def live(self, caller: Caller, name_or_id: str, action: str) -> Stack | None:
        """In this node's copy of the catalog."""
        address = _address(caller, name_or_id)
        self.stacks.check(caller, address, action)
        entry = self.stacks.get(address)
        return entry.value if entry and name_or_id in (address.name, entry.value.id) else None

    async def find(self, caller: Caller, name_or_id: str, action: str) -> Stack:
        """For reading. A nested stack answers too, and a deleted one to its id."""
        await self.core.catalog.refresh()
        if stack := self.live(caller, name_or_id, action):
            return stack
        for entry in self.stacks.seen_from(caller.account, caller.region):
            for nested in self.stacks.nested_in(entry.value):
                if name_or_id in (nested.name, nested.id):
                    return nested
        if STACK_NAME.fullmatch(_address(caller, name_or_id).name) and ":" in name_or_id:
            key = name_or_id.encode()[:512]
            if item := await self.core.items.get(_deleted_stacks(caller), key):
                return msgspec.json.decode(item.data, type=Stack)
        raise missing(name_or_id)

    async def deleted(self, caller: Caller) -> list[Stack]:
        items = self.core.items.scan(KeyRange(_deleted_stacks(caller)))
        return [msgspec.json.decode(item.data, type=Stack) async for item in items]

    def new(self, caller: Caller, name: str) -> Stack:
        check_name(name)
        stack_id = stack_arn(caller.address(name), uuid.uuid4())
        return Stack(id=stack_id, status=IN_REVIEW, created_at_ms=self.core.clock.now_ms())

    async def inputs(
        self, caller: Caller, request: shapes.Deploy, stack: Stack, on_failure: str | None
    ) -> Inputs:
        """Refuses at once what AWS does: a malformed template, and wrong parameters."""
        if on_failure not in (None, *_ON_FAILURE):
            raise ValidationError(f"On failure, a stack can do one of {', '.join(_ON_FAILURE)}.")
        before = self.stacks.contents(stack)
        text = before.template
        if not request.use_previous_template:
            text = await templates.text_of(self.stacks.services, caller, request)
        _, declared = await templates.validated(text)
        given = {each.parameter_key: _value(each, before) for each in request.parameters}
        values = checked_values(declared, given, "", lambda place, text: None)
        tags = stack.tags if request.tags is None else {t.key: t.value for t in request.tags}
        _TAGS.check(tags)
        topics = request.notification_arns
        return Inputs(
            template=text,
            parameters={k: Parameter(value, declared[k].no_echo) for k, value in values.items()},
            tags=tags,
            capabilities=tuple(request.capabilities),
            notification_arns=stack.notification_arns if topics is None else tuple(topics),
            role_arn=request.role_arn or stack.role_arn,
            has_stack_policy=bool(request.stack_policy_body or request.stack_policy_url),
            on_failure=on_failure or "ROLLBACK",
        )

    async def prepare(
        self, transaction: Transaction, call: Call, stack: Stack, inputs: Inputs
    ) -> Plan:
        """Gives the plan. `stack` need not be stored yet."""
        request = inputs.request(call, stack)
        self.stacks.assume(transaction, request.address, stack)
        await self.stacks.add(transaction, request)
        return await self.stacks.plan(transaction)

    async def deploy(
        self,
        transaction: Transaction,
        call: Call,
        stack: Stack,
        inputs: Inputs,
        *,
        change_set: tuple[Iterable[Change], Iterable[Change]] | None = None,
    ) -> None:
        """A failure is told by the stack's status and events, as on AWS.

        `change_set` has what else to write if the deploy works, and what if it fails.
        """
        verb = "CREATE" if stack.status == IN_REVIEW else "UPDATE"
        if_done, if_failed = change_set or ((), ())
        stack = structs.replace(stack, disable_rollback=inputs.on_failure == "DO_NOTHING")
        try:
            plan = await self.prepare(transaction, call, stack, inputs)
        except ValidationError as error:
            await self._fail(transaction, stack, inputs, verb, error, if_failed)
            return
        deployment = transaction.deployments[0]
        if change_set is None and not deployment.has_changes:
            raise ValidationError("No updates are to be performed.")
        stack = structs.replace(
            deployment.stack,
            status=f"{verb}_COMPLETE",
            capabilities=inputs.capabilities,
            notification_arns=inputs.notification_arns,
            role_arn=inputs.role_arn,
            notices=(*deployment.stack.notices, *inputs.notices()),
        )
        happened = events.of_deployment(deployment._replace(stack=stack), verb)
        stack, put = self._recorded(stack, happened)
        transaction.deployments[0] = deployment._replace(stack=stack)
        await self.stacks.commit(transaction, plan, [put, *if_done])

    async def delete(self, transaction: Transaction, stack: Stack, retain: Collection[str]) -> None:
        self.stacks.remove(transaction, stack.address, retain, erases_messages=True)
        plan = await self.stacks.plan(transaction)
        deployment = transaction.deployments[0]
        gone = structs.replace(deployment.stack, request_token=stack.request_token)
        writes = self._ending(gone, events.of_deployment(deployment, "DELETE"))
        await self.stacks.commit(transaction, plan, writes)

    async def save(
        self,
        transaction: Transaction,
        stack: Stack,
        happened: list[events.Event],
        extra: Iterable[Change] = (),
    ) -> None:
        """For a change to the stack's record alone."""
        writes = [transaction.guard, *extra]
        if happened:
            stack, put = self._recorded(stack, happened)
            writes.append(put)
        await self.core.catalog.write(self.stacks.collection.put(stack.address, stack), *writes)

    async def _fail(
        self,
        transaction: Transaction,
        stack: Stack,
        inputs: Inputs,
        verb: str,
        error: ValidationError,
        extra: Iterable[Change],
    ) -> None:
        reason = error.message
        happened = [events.of_stack(stack, f"{verb}_IN_PROGRESS", "User Initiated")]
        if isinstance(error, TemplateError) and (logical_id := error.logical_id):
            template, _ = await templates.validated(inputs.template)
            written = template.sections["Resources"].get(logical_id)
            kind = written.get("Type") if isinstance(written, dict) else None
            resource = shown(logical_id), shown(kind or "AWS::CloudFormation::Transform"), ""
            happened.append(events.Event(*resource, f"{verb}_FAILED", reason))
        if verb == "CREATE":
            contents = Contents(template=inputs.template, parameters=inputs.parameters)
            ciphertext = encrypt_contents(self.core.master_key, stack.id, contents)
            stack = structs.replace(stack, tags=inputs.tags, ciphertext=ciphertext)
        undoing = "ROLLBACK" if verb == "CREATE" else "UPDATE_ROLLBACK"
        if verb == "CREATE" and inputs.on_failure == "DELETE":
            undoing = "DELETE"
        if inputs.on_failure == "DO_NOTHING":
            happened.append(events.of_stack(stack, f"{verb}_FAILED", reason))
        else:
            happened.append(events.of_stack(stack, f"{undoing}_IN_PROGRESS", reason))
            happened.append(events.of_stack(stack, f"{undoing}_COMPLETE"))
        stack = structs.replace(stack, status=happened[-1].status, status_reason=reason)
        if undoing == "DELETE":
            removal = [each.removed() for each in filter(None, [self.stacks.get(stack.address)])]
            writes = self._ending(stack, happened)
            await self.core.catalog.write(transaction.guard, *removal, *writes)
        else:
            await self.save(transaction, stack, happened, extra)
        logger.warning("stack %s: the deploy failed, and changed nothing: %s", stack.name, reason)

    def _ending(self, stack: Stack, happened: Iterable[events.Event]) -> list[Change]:
        """What stays of a deleted stack holds no template and no parameter."""
        stack, put = self._recorded(structs.replace(stack, ciphertext=b""), happened)
        partition, data = _deleted_stacks(stack.address), msgspec.json.encode(stack)
        record = self.core.items.put(partition, stack.id.encode(), data, keep_ms=events.KEEP_MS)
        return [put, record, ExpirePartition(change_sets_of(stack))]

    def _recorded(self, stack: Stack, happened: Iterable[events.Event]) -> tuple[Stack, Change]:
        return events.recorded(self.core.items, stack, happened, self.core.clock.now_ms())


def missing(name_or_id: str) -> ValidationError:
    return ValidationError(f"Stack with id {shown(name_or_id)} does not exist")


def check_updatable(stack: Stack) -> None:
    if stack.status in (IN_REVIEW, "ROLLBACK_COMPLETE"):
        raise ValidationError(
            f"Stack:{stack.id} is in {stack.status} state and can not be updated."
        )
    check_source(stack)


def _value(given: shapes.Parameter, before: Contents) -> str:
    if not given.use_previous_value:
        return given.parameter_value or ""
    if given.parameter_key not in before.parameters:
        raise ValidationError(
            f"Invalid input for parameter key {shown(given.parameter_key)}. Cannot specify"
            " usePreviousValue as true for a parameter key not in the previous template"
        )
    return before.parameters[given.parameter_key].value


def _address(caller: Caller, name_or_id: str) -> Address:
    """An id of another account or region names no stack, since it matches none's here."""
    arn = parse_arn(name_or_id, "cloudformation")
    return caller.address(arn.name.removeprefix("stack/").partition("/")[0] if arn else name_or_id)


def _deleted_stacks(place: Caller | Address) -> str:
    return f"stacks/deleted/{place.account}/{place.region}"
