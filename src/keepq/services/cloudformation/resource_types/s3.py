"""Buckets and their policies."""

from msgspec import structs

from keepq.services.cloudformation.resource_types.base import (
    Identity,
    Naming,
    Resource,
    ResourceType,
    Unsupported,
)
from keepq.services.s3 import rules
from keepq.services.s3.documents import BucketSpec, bucket_arn

_NAME_LENGTH_MAX = 63


async def bucket(resource: Resource) -> Identity:
    name, address = resource.name, resource.stack.address
    unshortened = f"{address.name}-{resource.logical_id}".lower()
    spec = BucketSpec(
        name=name, tags=resource.tags(), admins_only=rules.is_for_deploy_tools(unshortened)
    )
    resource.declare("bucket", spec)
    attributes = {
        "Arn": bucket_arn(name, address.region),
        "DomainName": f"{name}.s3.amazonaws.com",
        "DualStackDomainName": f"{name}.s3.dualstack.{address.region}.amazonaws.com",
        "RegionalDomainName": f"{name}.s3.{address.region}.amazonaws.com",
        "WebsiteURL": f"http://{name}.s3-website-{address.region}.amazonaws.com",
    }
    return Identity(name, attributes)


async def bucket_policy(resource: Resource) -> Identity:
    stack, name = resource.stack, resource.require("Bucket")
    if (spec := stack.spec("bucket", name)) is None:
        raise Unsupported("its bucket is not in this stack")
    policy = resource.json_text("PolicyDocument")
    stack.replace_spec("bucket", name, structs.replace(spec, policy=policy))
    return Identity(name)


TYPES = {
    "AWS::S3::Bucket": ResourceType(
        bucket, Naming("BucketName", _NAME_LENGTH_MAX, lower_case=True)
    ),
    "AWS::S3::BucketPolicy": ResourceType(bucket_policy, replaced_by=("Bucket",)),
}
