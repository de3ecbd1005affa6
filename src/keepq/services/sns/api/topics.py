"""The actions on topics, their policies and their tags."""

from keepq.http.service import Call
from keepq.services.sns import shapes
from keepq.services.sns.api.paging import page
from keepq.services.sns.errors import InvalidParameter
from keepq.services.sns.topics import TopicAdmin


class TopicHandlers:
    def __init__(self, admin: TopicAdmin) -> None:
        self._admin = admin

    async def create(self, call: Call, request: shapes.CreateTopic) -> shapes.TopicArn:
        if request.data_protection_policy:
            raise InvalidParameter(
                "DataProtectionPolicy Reason: keepq does not support data protection policies."
            )
        tags = _by_key(request.tags)
        address = await self._admin.create(call.caller, request.name, request.attributes, tags)
        return shapes.TopicArn(address.arn("sns"))

    async def delete(self, call: Call, request: shapes.DeleteTopic) -> None:
        await self._admin.delete(call.caller, request.topic_arn)

    async def list_topics(self, call: Call, request: shapes.ListTopics) -> shapes.TopicsPage:
        arns, token = page(await self._admin.arns(call.caller), request.next_token)
        return shapes.TopicsPage([shapes.TopicArn(arn) for arn in arns], token)

    async def get_attributes(
        self, call: Call, request: shapes.GetTopicAttributes
    ) -> shapes.AttributesResult:
        return shapes.AttributesResult(await self._admin.attributes(call.caller, request.topic_arn))

    async def set_attributes(self, call: Call, request: shapes.SetTopicAttributes) -> None:
        await self._admin.set_attribute(
            call.caller, request.topic_arn, request.attribute_name, request.attribute_value
        )

    async def add_permission(self, call: Call, request: shapes.AddPermission) -> None:
        await self._admin.add_permission(
            call.caller, request.topic_arn, request.label, request.account_ids, request.action_name
        )

    async def remove_permission(self, call: Call, request: shapes.RemovePermission) -> None:
        await self._admin.remove_permission(call.caller, request.topic_arn, request.label)

    async def list_tags(self, call: Call, request: shapes.ListTagsForResource) -> shapes.TagsResult:
        tags = await self._admin.tags(call.caller, request.resource_arn)
        return shapes.TagsResult([shapes.Tag(key, value) for key, value in tags.items()])

    async def tag(self, call: Call, request: shapes.TagResource) -> shapes.EmptyResult:
        await self._admin.tag(call.caller, request.resource_arn, _by_key(request.tags))
        return shapes.EmptyResult()

    async def untag(self, call: Call, request: shapes.UntagResource) -> shapes.EmptyResult:
        await self._admin.untag(call.caller, request.resource_arn, request.tag_keys)
        return shapes.EmptyResult()


def _by_key(tags: list[shapes.Tag]) -> dict[str, str]:
    values = {tag.key: tag.value for tag in tags}
    if len(values) < len(tags):
        raise InvalidParameter("Duplicated keys are not allowed.")
    return values
