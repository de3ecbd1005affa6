"""References for a resource that keepq does not make, in the form that AWS would give them."""

import re
from typing import Any

from keepq.services.cloudformation.resource_types.base import Identity, Resource
from keepq.services.cloudformation.templates.intrinsics import StandIn

_FORMS = {
    "AWS::ApiGateway::RestApi": ("id", "apigateway", "/restapis/{id}"),
    "AWS::ApiGatewayV2::Api": ("id", "apigateway", "/apis/{id}"),
    "AWS::CloudFormation::Stack": ("arn", "cloudformation", "stack/{name}/{id}"),
    "AWS::CloudWatch::Alarm": ("name", "cloudwatch", "alarm:{name}"),
    "AWS::DynamoDB::GlobalTable": ("name", "dynamodb", "table/{name}"),
    "AWS::Events::ApiDestination": ("name", "events", "api-destination/{name}/{id}"),
    "AWS::Events::EventBus": ("name", "events", "event-bus/{name}"),
    "AWS::KinesisFirehose::DeliveryStream": ("name", "firehose", "deliverystream/{name}"),
    "AWS::Lambda::Alias": ("arn", "lambda", "function:{id}:{name}"),
    "AWS::Lambda::EventSourceMapping": ("id", "lambda", "event-source-mapping:{id}"),
    "AWS::Lambda::Function": ("name", "lambda", "function:{name}"),
    "AWS::Lambda::LayerVersion": ("arn", "lambda", "layer:{name}:1"),
    "AWS::Lambda::Version": ("arn", "lambda", "function:{name}:1"),
    "AWS::MSK::Cluster": ("arn", "kafka", "cluster/{name}/{id}"),
    "AWS::Scheduler::Schedule": ("name", "scheduler", "schedule/default/{name}"),
    "AWS::SecretsManager::Secret": ("arn", "secretsmanager", "secret:{name}-{id:.6}"),
    "AWS::SNS::Subscription": ("arn", "sns", "{name}:{id}"),
    "AWS::StepFunctions::StateMachine": ("arn", "states", "stateMachine:{name}"),
}
"""What `Ref` gives, and the ARN's service and end, where they do not follow from the type."""


def reason_for(type_name: str) -> str:
    if type_name == "AWS::SSM::Parameter":
        return "keepq has no Parameter Store, so only templates can read its value"
    if type_name.startswith("Custom::") or type_name.endswith("::CustomResource"):
        return "keepq does not run custom resources"
    return f"keepq does not have {type_name}"


def identity_of(resource: Resource) -> Identity:
    parts, given = resource.type.lower().split("::"), resource.properties
    noun = resource.type.rpartition(":")[2]
    names = (given.get(key) for key in (f"{noun}Name", "Name", "TableName"))
    name = next((each for each in names if each and isinstance(each, str)), None) or resource.name
    short_id = resource.uuid.replace("-", "")[:10]
    usual = "name", parts[1], f"{parts[-1]}/{{name}}"
    ref, service, ending = _FORMS.get(resource.type, usual)
    arn = resource.stack.arn(service, ending.format(name=name.lstrip("/"), id=short_id))
    if service == "iam":
        arn = arn.replace(f":{resource.stack.address.region}:", "::", 1)
    known = {"Arn": arn, "Name": name, "Id": short_id}
    if resource.type == "AWS::SSM::Parameter":
        known |= {key: str(given.get(key, "")) for key in ("Type", "Value")}
    return Identity(known[ref.title()], known)


def attribute_of(identity: Identity, attribute: str, region: str) -> Any:
    """Any attribute has a value."""
    known = identity.attributes
    if attribute in known:
        return StandIn(known[attribute])
    if attribute == "StreamArn":
        return StandIn(f"{known['Arn']}/stream/2000-01-01T00:00:00.000")
    # The domain is reserved, so that a handler which calls it reaches nobody.
    host = f"{known['Id']}.{region}.placeholder.invalid"
    forms = {
        "Arn": known["Arn"],
        "Url|Uri|ApiEndpoint": f"https://{host}",
        "DomainName|DnsName|Endpoint|Address": host,
        "Name": known["Name"],
        "Port": "443",
        "Version|Number|Count": "1",
    }
    fitting = (v for ends, v in forms.items() if re.search(f"(?i)({ends})$", attribute))
    return StandIn(next(fitting, known["Id"]))
