"""The actions that create, update and delete a stack without a change set."""

from msgspec import structs

from keepq.http.service import Call
from keepq.services.cloudformation.api import shapes
from keepq.services.cloudformation.api.operations import (
    AlreadyExistsException,
    Operations,
    check_updatable,
    missing,
)
from keepq.services.cloudformation.errors import ValidationError, shown
from keepq.store.catalog import retried


class StackActions:
    """A request that repeats the last one's token is an SDK's retry, and has already been done."""

    def __init__(self, operations: Operations) -> None:
        self.catalog = operations.core.catalog
        self._operations, self._stacks = operations, operations.stacks

    @retried
    async def create(self, call: Call, request: shapes.CreateStack) -> shapes.StackId:
        operations, token = self._operations, request.client_request_token
        operations.check_may_deploy(call, "CreateStack")
        transaction = await self._stacks.begin()
        if present := operations.live(call.caller, request.stack_name, "CreateStack"):
            if token and token == present.request_token:
                return shapes.StackId(present.id)
            raise AlreadyExistsException(f"Stack [{present.name}] already exists")
        stack = structs.replace(
            operations.new(call.caller, request.stack_name),
            termination_protection=request.enable_termination_protection,
            request_token=token,
        )
        on_failure = "DO_NOTHING" if request.disable_rollback else request.on_failure
        inputs = await operations.inputs(call.caller, request, stack, on_failure)
        await operations.deploy(transaction, call, stack, inputs)
        return shapes.StackId(stack.id)

    @retried
    async def update(self, call: Call, request: shapes.UpdateStack) -> shapes.StackId:
        operations, token = self._operations, request.client_request_token
        operations.check_may_deploy(call, "UpdateStack")
        transaction = await self._stacks.begin()
        stack = operations.live(call.caller, request.stack_name, "UpdateStack")
        if stack is None:
            raise missing(request.stack_name)
        if not token or token != stack.request_token:
            check_updatable(stack)
            stack = structs.replace(stack, request_token=token, change_set_id=None)
            on_failure = "DO_NOTHING" if request.disable_rollback else None
            inputs = await operations.inputs(call.caller, request, stack, on_failure)
            await operations.deploy(transaction, call, stack, inputs)
        return shapes.StackId(stack.id)

    @retried
    async def delete(self, call: Call, request: shapes.DeleteStack) -> None:
        self._operations.check_admin(call.caller, "DeleteStack")
        transaction = await self._stacks.begin()
        stack = self._operations.live(call.caller, request.stack_name, "DeleteStack")
        if stack is None:
            return
        if stack.termination_protection:
            raise ValidationError(
                f"Stack [{stack.name}] cannot be deleted while TerminationProtection is enabled"
            )
        if unknown := sorted(set(request.retain_resources) - stack.resources.keys()):
            raise ValidationError(f"The stack has no resource {shown(unknown[0])} to retain.")
        stack = structs.replace(stack, request_token=request.client_request_token)
        await self._operations.delete(transaction, stack, request.retain_resources)

    @retried
    async def protect(
        self, call: Call, request: shapes.UpdateTerminationProtection
    ) -> shapes.StackId:
        action = "UpdateTerminationProtection"
        self._operations.check_admin(call.caller, action)
        transaction = await self._stacks.begin()
        stack = self._operations.live(call.caller, request.stack_name, action)
        if stack is None:
            raise missing(request.stack_name)
        stack = structs.replace(stack, termination_protection=request.enable_termination_protection)
        await self._operations.save(transaction, stack, [])
        return shapes.StackId(stack.id)
