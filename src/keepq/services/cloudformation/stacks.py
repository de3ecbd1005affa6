"""Plans and commits changes to stacks, each in one transaction. Rights are the API's."""

import asyncio
import logging
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from keepq.base.address import Address, Caller
from keepq.resources.kinds import Kind, Resources
from keepq.resources.plans import RETAINED, Owner, Specs
from keepq.services.cloudformation.deployment import Deployment, StackRequest
from keepq.services.cloudformation.documents import (
    NESTING,
    STACK_TYPE,
    Contents,
    Notice,
    Output,
    Stack,
    decrypt_contents,
    encrypt_contents,
    owner_of,
    stack_arn,
)
from keepq.services.cloudformation.errors import Place, TemplateError, ValidationError, shown
from keepq.services.cloudformation.neighbours import Neighbours, exported
from keepq.services.cloudformation.resolution import Resolution, removals
from keepq.services.cloudformation.templates.template import Template
from keepq.services.reconciler import Plan, Reconciler, Refusal, Report
from keepq.store.items import Change

if TYPE_CHECKING:
    from keepq.services.registry import Services

STACK = Kind(
    name="stack",
    document=Stack,
    action_prefix="cloudformation",
    arn=lambda address: stack_arn(address, "*"),
    not_found=lambda address: ValidationError(f"Stack with id {address.name} does not exist"),
)
STACK_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,127}")

_GUARD = Address("", "", "stacks")
_CDK_PROVIDER = "AWS CDK resource provider framework"
_EXAMPLE_IN_TOML = re.compile(r" Use [\w ,]+ such as .* = .*")

logger = logging.getLogger(__name__)


@dataclass
class Transaction:
    """Stacks that change together, each of which sees those before it."""

    guard: Change
    """Every deploy writes it, so none rests on exports that another has changed meanwhile."""
    is_preview: bool
    declared: list[tuple[Owner, Specs]] = field(default_factory=list)
    deployments: list[Deployment] = field(default_factory=list)
    resolutions: dict[Owner, Resolution] = field(default_factory=dict)
    regions: dict[tuple[str, str], Neighbours] = field(default_factory=dict)


class Stacks(Resources[Stack]):
    """Its methods raise `ValidationError`, and have then changed nothing."""

    VIEW_ACTIONS = ("DescribeStacks", "ListStackResources")
    """What `keepq stacks` and the console need, for each stack that they show."""

    def __init__(self, services: "Services") -> None:
        super().__init__(services.core, STACK)
        self.services = services
        self.core = services.core
        self.included_files: set[Path] = set()
        """Those that the server's own templates have named. `keepq dev` watches them."""
        self._reconciler = Reconciler(services.core, services.sqs.drops)
        self._guards = self.catalog.collection("guard", bool)
        self._logged: dict[Owner, tuple[Notice, ...]] = {}

    def contents(self, stack: Stack) -> Contents:
        return decrypt_contents(self.core.master_key, stack)

    def nested_in(self, stack: Stack) -> Iterator[Stack]:
        """Each as the record that it would have on its own. They are only for reading."""
        if not any(each.type == STACK_TYPE for each in stack.resources.values()):
            return
        for logical_id, contents in self.contents(stack).nested.items():
            stack_id = stack.resources[logical_id].physical_id
            yield Stack(
                id=stack_id,
                status=stack.status,
                created_at_ms=stack.resources[logical_id].created_at_ms,
                updated_at_ms=stack.updated_at_ms,
                resources=stack.resources_in(logical_id),
                ciphertext=encrypt_contents(self.core.master_key, stack_id, contents),
            )

    def custom_resource_handlers(self) -> set[str]:
        """The ARNs of the functions behind custom resources, in the server's own templates."""
        arns = set()
        for stack in (each.value for each in self if each.value.file):
            for logical_id, properties in self.contents(stack).properties.items():
                if "ServiceToken" in properties:
                    arns.add(str(properties["ServiceToken"]))
                if str(properties.get("Description")).startswith(_CDK_PROVIDER):
                    arns.add(str(stack.resources[logical_id].arn))
        return arns

    async def seen_by(self, caller: Caller) -> list[Stack]:
        """In all regions, by name."""
        await self.catalog.refresh()
        found = (each for each in self if self.permits(caller, each.address, *self.VIEW_ACTIONS))
        return sorted((each.value for each in found), key=lambda stack: stack.address[::-1])

    def shows_secrets_to(self, caller: Caller) -> bool:
        return caller.stems_from_admin or self.authorizer.administers(caller)

    def outputs(self, caller: Caller, stack: Stack) -> dict[str, Output]:
        """One that gives a NoEcho parameter away is masked for all but admins."""
        contents = self.contents(stack)
        if self.shows_secrets_to(caller):
            return contents.outputs
        hidden = [p.resolved_value or p.value for p in contents.parameters.values() if p.no_echo]
        return {
            name: structs.replace(each, value="****")
            if any(secret and secret in each.value for secret in hidden)
            else each
            for name, each in contents.outputs.items()
        }

    # The steps of a deploy or a deletion. Start again after a `Conflict`.

    async def begin(self, *, is_preview: bool = False) -> Transaction:
        await self.catalog.refresh()
        return Transaction(self._guards.put(_GUARD, True), is_preview)

    def assume(self, transaction: Transaction, address: Address, stack: Stack) -> None:
        """Have `add` start from this record, which need not be stored."""
        self._neighbours(transaction, address).stacks[address.name] = stack

    async def add(self, transaction: Transaction, request: StackRequest) -> None:
        address, file = request.address, str(request.file or "")
        check_name(address.name)
        earlier = self._neighbours(transaction, address).stacks.get(address.name)
        if earlier is not None:
            check_source(earlier, file)
        template = await asyncio.to_thread(Template, request.template, file)
        resolution = Resolution(
            self.services,
            request,
            template,
            earlier or self._new_stack(address, is_file=bool(file)),
            partial(self._neighbours, transaction),
            is_preview=transaction.is_preview,
        )
        deployment = (await resolution.run())._replace(earlier=earlier)
        left_behind = deployment.stack.left_behind
        specs = structs.replace(resolution.specs, adopts=bool(file), left_behind=left_behind)
        transaction.resolutions[owner_of(address)] = resolution
        self._record(transaction, deployment, specs)

    def remove(
        self,
        transaction: Transaction,
        address: Address,
        retain: Collection[str] = (),
        *,
        erases_messages: bool,
    ) -> None:
        earlier = self._neighbours(transaction, address).stacks[address.name]
        changes = [
            each._replace(is_retained=True)
            if each.logical_id.partition(NESTING)[0] in retain
            else each
            for each in removals(earlier, kept={})
        ]
        retained = {each.logical_id for each in changes if each.is_retained}
        specs = Specs(address.name, retained=retained, erases_messages=erases_messages)
        emptied: dict[str, object] = {"resources": {}, "notices": (), "exports": (), "imports": ()}
        stack = structs.replace(earlier, status="DELETE_COMPLETE", ciphertext=b"", **emptied)
        self._record(
            transaction, Deployment(address, earlier, stack, Contents(), changes, True), specs
        )

    async def plan(self, transaction: Transaction, *first: tuple[Owner, Specs]) -> Plan:
        """Completes the deployments. `first` are other owners, whose mistakes are `SpecError`s."""
        self._check_imports(transaction)
        try:
            plan = await self._reconciler.plan(*first, *transaction.declared)
        except Refusal as refusal:
            if refusal.owner in transaction.resolutions:
                with transaction.resolutions[refusal.owner].scope.explaining():
                    advice = _EXAMPLE_IN_TOML.sub("", refusal.advice)
                    raise TemplateError(_place_of(refusal.label), advice) from None
            if refusal.owner.is_config_file:
                raise
            raise ValidationError(str(refusal)) from None
        transaction.deployments = [
            self._completed(each, plan.reports[owner_of(each.address)])
            for each in transaction.deployments
        ]
        return plan

    async def commit(self, transaction: Transaction, plan: Plan, extra: Iterable[Change]) -> None:
        writes: list[Change] = []
        for address, earlier, stack, *_ in transaction.deployments:
            if stack.status == "DELETE_COMPLETE":
                writes += [entry.removed() for entry in filter(None, [self.get(address)])]
            elif stack != earlier:
                writes.append(self.collection.put(address, stack))
        if writes:
            writes.append(transaction.guard)
        await self._reconciler.commit(plan, [*writes, *extra])
        for each in transaction.deployments:
            owner = owner_of(each.address)
            # The reconciler has logged its own, and a reload need not repeat any.
            known = {*self._logged.pop(owner, ()), *_notices_in(plan.reports[owner])}
            for notice in each.stack.notices:
                if notice not in known:
                    logger.warning("%s: %s", owner.name, notice)
            if each.stack.file:
                self._logged[owner] = each.stack.notices

    def _new_stack(self, address: Address, *, is_file: bool) -> Stack:
        unique = uuid.uuid5(uuid.NAMESPACE_URL, " ".join(address)) if is_file else uuid.uuid4()
        now_ms = self.core.clock.now_ms()
        return Stack(
            id=stack_arn(address, unique), status="CREATE_IN_PROGRESS", created_at_ms=now_ms
        )

    def _neighbours(self, transaction: Transaction, address: Address) -> Neighbours:
        if (key := address[:2]) not in transaction.regions:
            stacks = {each.address.name: each.value for each in self.seen_from(*key)}
            transaction.regions[key] = Neighbours(stacks, self.contents)
        return transaction.regions[key]

    def _record(self, transaction: Transaction, deployment: Deployment, specs: Specs) -> None:
        address = deployment.address
        transaction.declared.append((owner_of(address), specs))
        transaction.deployments.append(deployment)
        neighbours = self._neighbours(transaction, address)
        neighbours.put(address.name, deployment.stack, deployment.contents)

    def _check_imports(self, transaction: Transaction) -> None:
        changing = {each.address for each in transaction.deployments}
        for address, earlier, *_ in transaction.deployments:
            if earlier and earlier.exports:
                neighbours = self._neighbours(transaction, address)
                others = [n for n in neighbours.stacks if address._replace(name=n) not in changing]
                neighbours.check_imports(exported(self.contents(earlier)), address.name, others)

    def _left_behind(self, deployment: Deployment, report: Report) -> tuple[str, ...]:
        queues, address = self.services.sqs.directory, deployment.address
        names = {n for n in deployment.stack.left_behind if queues.get(address._replace(name=n))}
        for change in report.changes:
            if change.kind == "queue" and change.action == "adopt":
                names.discard(change.title)
            elif (
                change.kind == "queue" and change.action == "keep" and RETAINED not in change.detail
            ):
                names.add(change.title)
        return tuple(sorted(names))

    def _completed(self, deployment: Deployment, report: Report) -> Deployment:
        stack = deployment.stack
        stack = structs.replace(
            stack,
            notices=(*stack.notices, *_notices_in(report)),
            left_behind=self._left_behind(deployment, report),
        )
        is_unchanged = stack.file and stack.deploys and not deployment.has_changes
        if stack.status == "DELETE_COMPLETE" or is_unchanged:
            return deployment._replace(stack=stack)
        stack = structs.replace(
            stack,
            status="UPDATE_COMPLETE" if stack.deploys else "CREATE_COMPLETE",
            status_reason=None,
            updated_at_ms=self.core.clock.now_ms() if stack.deploys else stack.updated_at_ms,
            deploys=stack.deploys + 1,
            ciphertext=encrypt_contents(self.core.master_key, stack.id, deployment.contents),
        )
        return deployment._replace(stack=stack)


def check_name(name: str) -> None:
    if not STACK_NAME.fullmatch(name):
        raise ValidationError(
            f"The stack's name {shown(name)} is not valid. Use up to 128 letters, digits and"
            " hyphens, and start with a letter."
        )


def check_source(earlier: Stack, file: str = "") -> None:
    """A stack comes either from a file or from the API."""
    if earlier.file and not file:
        raise ValidationError(
            f"The stack {earlier.name} comes from the server's own --template, so it cannot be"
            " updated over the API. Edit that file and run `keepq reload`, or use another name."
        )
    if file and not earlier.file:
        raise ValidationError(
            f"{file}: the stack {earlier.name} already exists, and was deployed over the API."
            " Start without --template and delete it, or use another --data."
        )


def _notices_in(report: Report) -> Sequence[Notice]:
    kept = (each for each in report.changes if each.action == "keep")
    texts = [
        f"the {each.kind} {each.title} is left outside the stack: {each.detail}" for each in kept
    ]
    return [Notice(None, f"{text.rstrip('.')}.") for text in texts + report.notes]


def _place_of(label: str) -> Place:
    """A plan blames a label and perhaps a key, which is a property or that in snake case."""
    logical_id, _, key = label.partition(".")
    words = re.split(r"[_-]", re.split(r"[.\[]", key)[0])
    name = "".join(word[:1].upper() + word[1:] for word in words)
    return ("Resources", logical_id, "Properties", name) if name else ("Resources", logical_id)
