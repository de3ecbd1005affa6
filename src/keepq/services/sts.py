"""The one action of STS that tools such as Terraform call before anything else."""

from keepq.http.rpc import QueryProtocol
from keepq.http.service import Call, Service, actions
from keepq.wire.shapes import Shape


class GetCallerIdentity(Shape):
    pass


class CallerIdentity(Shape):
    arn: str
    user_id: str
    account: str


async def get_caller_identity(call: Call, request: GetCallerIdentity) -> CallerIdentity:
    return CallerIdentity(call.caller.arn, call.caller.principal_id, call.caller.account)


def service(_: None) -> Service:
    namespace = "https://sts.amazonaws.com/doc/2011-06-15/"
    return Service([QueryProtocol(actions(get_caller_identity), xml_namespace=namespace)])
