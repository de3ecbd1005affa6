"""CloudFormation's actions, over the Query protocol."""

import re

from keepq.http.rpc import QueryProtocol
from keepq.http.service import Call, Service, actions
from keepq.services.cloudformation.api import shapes, templates
from keepq.services.cloudformation.api.change_sets import ChangeSetActions
from keepq.services.cloudformation.api.descriptions import Descriptions
from keepq.services.cloudformation.api.operations import Operations
from keepq.services.cloudformation.api.stacks import StackActions
from keepq.services.cloudformation.errors import ValidationError
from keepq.services.cloudformation.stacks import Stacks

_STAGES = ["Original", "Processed"]
_HOST_OF_UPLOADED_TEMPLATE = re.compile(
    r"https?://[^/\s]{1,300}(?=/\S{1,1100}?/[0-9a-f]{32}\.template\b)"
)


class TemplateActions:
    def __init__(self, operations: Operations, change_sets: ChangeSetActions) -> None:
        self._operations, self._stacks = operations, operations.stacks
        self._change_sets = change_sets

    async def get(self, call: Call, request: shapes.GetTemplate) -> shapes.TemplateText:
        self._operations.check_admin(call.caller, "GetTemplate")
        if request.template_stage not in _STAGES:
            raise ValidationError("TemplateStage must be Original or Processed.")
        if request.change_set_name:
            await self._stacks.catalog.refresh()
            named = shapes.DeleteChangeSet(request.change_set_name, request.stack_name)
            _, change_set = await self._change_sets.find(call.caller, named, "GetTemplate")
            text, processed = change_set.inputs.template, change_set.processed_template
        else:
            name = request.stack_name or ""
            stack = await self._operations.find(call.caller, name, "GetTemplate")
            contents = self._stacks.contents(stack)
            text, processed = contents.template, contents.processed_template
        if processed and request.template_stage == "Processed":
            text = processed
        if "aws-sam-cli/" in call.request.header(b"user-agent"):
            # SAM writes the endpoint into nested stacks' URLs, but `sam delete` fails on any host
            # that is not Amazon's. It only takes the bucket and the key from them.
            text = _HOST_OF_UPLOADED_TEMPLATE.sub("https://s3.amazonaws.com", text)
        return shapes.TemplateText(text or "{}", _STAGES)

    async def validate(self, call: Call, request: shapes.ValidateTemplate) -> shapes.Validation:
        self._operations.check_admin(call.caller, "ValidateTemplate")
        self._stacks.check_account(call.caller, "ValidateTemplate")
        text = await templates.text_of(self._stacks.services, call.caller, request)
        template, declared = await templates.validated(text)
        parameters = [
            shapes.TemplateParameter(name, each.default, each.no_echo, each.description)
            for name, each in declared.items()
        ]
        return shapes.Validation(parameters, **templates.facts(template))

    async def summary(
        self, call: Call, request: shapes.GetTemplateSummary
    ) -> shapes.TemplateSummary:
        caller, action = call.caller, "GetTemplateSummary"
        self._operations.check_admin(caller, action)
        if request.stack_name:
            stack = await self._operations.find(caller, request.stack_name, action)
            if not (text := self._stacks.contents(stack).template):
                raise ValidationError(f"{action} cannot be called on {stack.status} stacks.")
        else:
            self._stacks.check_account(caller, action)
            text = await templates.text_of(self._stacks.services, caller, request)
        template, declared = await templates.validated(text)
        parameters = [
            shapes.ParameterDeclaration(name, p.default, p.no_echo, p.description, p.type)
            for name, p in declared.items()
        ]
        types = templates.resource_types(template)
        return shapes.TemplateSummary(parameters, types, "2010-09-09", **templates.facts(template))


def service(stacks: Stacks) -> Service:
    operations = Operations(stacks)
    direct, change_sets = StackActions(operations), ChangeSetActions(operations)
    reads, texts = Descriptions(operations), TemplateActions(operations, change_sets)
    offered = actions(
        direct.create,
        direct.update,
        direct.delete,
        direct.protect,
        change_sets.create,
        change_sets.describe,
        change_sets.execute,
        change_sets.delete,
        change_sets.list_all,
        reads.describe,
        reads.list_all,
        reads.events,
        reads.list_resources,
        reads.resource,
        reads.resources,
        reads.exports,
        reads.imports,
        texts.get,
        texts.validate,
        texts.summary,
    )
    query = QueryProtocol(
        offered,
        xml_namespace="http://cloudformation.amazonaws.com/doc/2010-05-15/",
        unknown_action_note="keepq does not support it. Of CloudFormation it has stacks, change"
        " sets and exports. A deploy applies whole or not at all, so to repair one, deploy again.",
    )
    return Service([query])
