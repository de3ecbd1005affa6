"""The one call to ECR that Serverless makes, to learn that it has no images to remove."""

from typing import Any

from msgspec import field

from keepq.base.errors import AwsError
from keepq.http.rpc import JsonProtocol
from keepq.http.service import Call, Service, actions
from keepq.services.cloudformation.errors import shown
from keepq.wire.shapes import Shape


class RepositoryNotFoundException(AwsError):
    pass


class DescribeRepositories(Shape):
    names: list[str] = field(default_factory=list, name="repositoryNames")


class Repositories(Shape):
    repositories: list[Any] = field(name="repositories")


async def describe_repositories(call: Call, request: DescribeRepositories) -> Repositories:
    if request.names:
        raise RepositoryNotFoundException(
            f"The repository with name '{shown(request.names[0])}' does not exist in the registry"
            f" with id '{call.caller.account}'"
        )
    return Repositories([])


def service(_: None) -> Service:
    protocol = JsonProtocol(
        actions(describe_repositories),
        target_prefix="AmazonEC2ContainerRegistry_V20150921",
        content_type=b"application/x-amz-json-1.1",
        unknown_action_note="keepq runs no container images. Package the function as a zip.",
    )
    return Service([protocol])
