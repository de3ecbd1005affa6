"""The one call to Systems Manager that CDK makes, to learn that it needs no bootstrap."""

from msgspec import field

from keepq.base.errors import AwsError
from keepq.http.rpc import JsonProtocol
from keepq.http.service import Call, Service, actions
from keepq.services.cloudformation.errors import shown
from keepq.services.cloudformation.lookups import CDK_BOOTSTRAP_PARAMETER, CDK_BOOTSTRAP_VERSION
from keepq.wire.shapes import Shape

_ADVICE = (
    "Of Systems Manager, keepq has only CDK's bootstrap version. To send handlers' calls"
    " elsewhere, give its URL under [endpoints] in keepq.toml."
)


class ParameterNotFound(AwsError):
    pass


class GetParameter(Shape):
    name: str


class Parameter(Shape):
    name: str
    type: str
    value: str
    version: int
    arn: str = field(name="ARN")


class OneParameter(Shape):
    parameter: Parameter


async def get_parameter(call: Call, request: GetParameter) -> OneParameter:
    if not CDK_BOOTSTRAP_PARAMETER.fullmatch(request.name):
        raise ParameterNotFound(f"There is no parameter {shown(request.name)}. {_ADVICE}")
    arn = call.caller.address(f"parameter{request.name}").arn("ssm")
    return OneParameter(Parameter(request.name, "String", CDK_BOOTSTRAP_VERSION, 1, arn))


def service(_: None) -> Service:
    protocol = JsonProtocol(
        actions(get_parameter),
        target_prefix="AmazonSSM",
        content_type=b"application/x-amz-json-1.1",
        unknown_action_note=_ADVICE,
    )
    return Service([protocol])
