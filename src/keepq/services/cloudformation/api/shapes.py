"""The requests and replies of CloudFormation's actions."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from typing import Annotated

from msgspec import field

from keepq.wire.shapes import QueryName, Shape, Timestamp

MEMBERS = QueryName(wrapper="member")
Names = Annotated[list[str], MEMBERS]
Time = Annotated[float, Timestamp]


class Tag(Shape):
    key: str
    value: str


class Parameter(Shape):
    parameter_key: str = ""
    parameter_value: str | None = None
    use_previous_value: bool | None = None
    resolved_value: str | None = None


class WithTemplate(Shape, kw_only=True):
    template_body: str | None = None
    template_url: str | None = field(default=None, name="TemplateURL")


class Deploy(WithTemplate, kw_only=True):
    stack_name: str
    parameters: Annotated[list[Parameter], MEMBERS] = []
    tags: Annotated[list[Tag] | None, MEMBERS] = None
    capabilities: Names = []
    role_arn: str | None = field(default=None, name="RoleARN")
    notification_arns: Annotated[list[str] | None, MEMBERS] = field(
        default=None, name="NotificationARNs"
    )
    use_previous_template: bool = False
    stack_policy_body: str | None = None
    stack_policy_url: str | None = field(default=None, name="StackPolicyURL")


class UpdateStack(Deploy, kw_only=True):
    disable_rollback: bool = False
    client_request_token: str | None = None


class CreateStack(UpdateStack, kw_only=True):
    on_failure: str | None = None
    enable_termination_protection: bool = False


class DeleteStack(Shape):
    stack_name: str
    retain_resources: Names = []
    client_request_token: str | None = None


class UpdateTerminationProtection(Shape):
    stack_name: str
    enable_termination_protection: bool


class StackId(Shape):
    stack_id: str


class Paged(Shape, kw_only=True):
    next_token: str | None = None


class DescribeStacks(Paged):
    stack_name: str | None = None


class Output(Shape):
    output_key: str
    output_value: str
    description: str | None
    export_name: str | None


class StackState(Shape, kw_only=True):
    stack_id: str
    stack_name: str
    stack_status: str
    stack_status_reason: str | None
    creation_time: Time
    last_updated_time: Annotated[float | None, Timestamp]
    deletion_time: Annotated[float | None, Timestamp]


class StackDescription(StackState, kw_only=True):
    description: str | None
    change_set_id: str | None
    parameters: Annotated[list[Parameter] | None, MEMBERS]
    outputs: Annotated[list[Output] | None, MEMBERS]
    tags: Annotated[list[Tag], MEMBERS]
    capabilities: Names
    notification_arns: Names = field(name="NotificationARNs")
    role_arn: str | None = field(name="RoleARN")
    disable_rollback: bool
    enable_termination_protection: bool


class StackDescriptions(Paged):
    stacks: Annotated[list[StackDescription], MEMBERS]


class ListStacks(Paged):
    stack_status_filter: Names = []


class StackSummary(StackState, kw_only=True):
    template_description: str | None


class StackSummaries(Paged):
    stack_summaries: Annotated[list[StackSummary], MEMBERS]


class DescribeStackEvents(Paged):
    stack_name: str = ""


class ResourceState(Shape, kw_only=True):
    logical_resource_id: str
    physical_resource_id: str
    resource_type: str
    resource_status: str
    resource_status_reason: str | None


class StackResource(ResourceState, kw_only=True):
    stack_id: str
    stack_name: str
    timestamp: Time


class StackEvent(StackResource, kw_only=True):
    event_id: str
    client_request_token: str | None


class StackEvents(Paged):
    stack_events: Annotated[list[StackEvent], MEMBERS]


class ListStackResources(Paged):
    stack_name: str


class ResourceSummary(ResourceState, kw_only=True):
    last_updated_timestamp: Time


class ResourceSummaries(Paged):
    stack_resource_summaries: Annotated[list[ResourceSummary], MEMBERS]


class DescribeStackResource(Shape):
    stack_name: str
    logical_resource_id: str


class ResourceDetail(ResourceSummary, kw_only=True):
    stack_id: str
    stack_name: str


class OneResource(Shape):
    stack_resource_detail: ResourceDetail


class DescribeStackResources(Shape):
    stack_name: str | None = None
    logical_resource_id: str | None = None
    physical_resource_id: str | None = None


class StackResources(Shape):
    stack_resources: Annotated[list[StackResource], MEMBERS]


class ListExports(Paged):
    pass


class Export(Shape):
    exporting_stack_id: str
    name: str
    value: str


class Exports(Paged):
    exports: Annotated[list[Export], MEMBERS]


class ListImports(Paged):
    export_name: str


class Imports(Paged):
    imports: Names


class CreateChangeSet(Deploy, kw_only=True):
    change_set_name: str
    change_set_type: str = "UPDATE"
    description: str | None = None
    client_token: str | None = None
    on_stack_failure: str | None = None


class ChangeSetId(Shape):
    id: str
    stack_id: str


class DeleteChangeSet(Shape):
    change_set_name: str
    stack_name: str | None = None


class DescribeChangeSet(DeleteChangeSet):
    pass


class ExecuteChangeSet(DeleteChangeSet):
    disable_rollback: bool = False
    client_request_token: str | None = None


class EmptyResult(Shape):
    """SDKs look for the element, though nothing is in it."""


class Target(Shape):
    attribute: str
    name: str
    requires_recreation: str


class ChangeDetail(Shape):
    target: Target
    evaluation: str
    change_source: str


class ResourceChange(Shape, kw_only=True):
    action: str
    logical_resource_id: str
    physical_resource_id: str | None
    resource_type: str
    replacement: str | None
    policy_action: str | None
    scope: Names
    details: Annotated[list[ChangeDetail], MEMBERS]


class Change(Shape):
    type: str
    resource_change: ResourceChange


class ChangeSetSummary(Shape, kw_only=True):
    change_set_id: str
    change_set_name: str
    stack_id: str
    stack_name: str
    description: str | None
    creation_time: Time
    status: str
    status_reason: str | None
    execution_status: str


class ChangeSetDescription(ChangeSetSummary, kw_only=True):
    parameters: Annotated[list[Parameter], MEMBERS]
    tags: Annotated[list[Tag], MEMBERS]
    capabilities: Names
    notification_arns: Names = field(name="NotificationARNs")
    changes: Annotated[list[Change], MEMBERS]


class ListChangeSets(Paged):
    stack_name: str


class ChangeSetSummaries(Paged):
    summaries: Annotated[list[ChangeSetSummary], MEMBERS]


class GetTemplate(Shape):
    stack_name: str | None = None
    change_set_name: str | None = None
    template_stage: str = "Processed"


class TemplateText(Shape):
    template_body: str
    stages_available: Names


class ValidateTemplate(WithTemplate):
    pass


class TemplateParameter(Shape):
    parameter_key: str
    default_value: str | None
    no_echo: bool
    description: str | None


class TemplateFacts(Shape, kw_only=True):
    description: str | None
    capabilities: Annotated[list[str] | None, MEMBERS]
    declared_transforms: Names


class Validation(TemplateFacts):
    parameters: Annotated[list[TemplateParameter], MEMBERS]


class GetTemplateSummary(WithTemplate):
    stack_name: str | None = None


class ParameterDeclaration(TemplateParameter):
    parameter_type: str


class TemplateSummary(TemplateFacts):
    parameters: Annotated[list[ParameterDeclaration], MEMBERS]
    resource_types: Names
    version: str
