"""A botocore client that speaks the Query protocol, as SDKs did before SQS moved to JSON."""

import functools

import botocore.session
from botocore.config import Config
from botocore.loaders import Loader

# The name under which each element of a collection travels.
_LIST_ELEMENTS = {
    "AWSAccountIdList": "AWSAccountId",
    "ActionNameList": "ActionName",
    "AttributeNameList": "AttributeName",
    "MessageAttributeNameList": "MessageAttributeName",
    "MessageList": "Message",
    "MessageSystemAttributeList": "MessageSystemAttributeName",
    "QueueUrlList": "QueueUrl",
    "TagKeyList": "TagKey",
}
_MAP_ENTRIES = {
    "MessageBodyAttributeMap": ("MessageAttribute", "Name"),
    "MessageBodySystemAttributeMap": ("MessageSystemAttribute", "Name"),
    "MessageSystemAttributeMap": ("Attribute", "Name"),
    "QueueAttributeMap": ("Attribute", "Name"),
    "TagMap": ("Tag", "Key"),
}


class _QueryLoader(Loader):
    def load_service_model(self, service_name, type_name, api_version=None):
        model = super().load_service_model(service_name, type_name, api_version)
        if type_name == "service-2":
            _adapt(model)
        return model


def _adapt(model):
    model["metadata"].update(protocol="query", protocols=["query"])
    model["metadata"].pop("awsQueryCompatible", None)
    for name, operation in model["operations"].items():
        if "output" in operation:
            operation["output"]["resultWrapper"] = f"{name}Result"
    for name, shape in model["shapes"].items():
        if name in _LIST_ELEMENTS or name.endswith("EntryList"):
            shape["member"]["locationName"] = _LIST_ELEMENTS.get(name, name.removesuffix("List"))
        if name in _MAP_ENTRIES:
            shape["locationName"], shape["key"]["locationName"] = _MAP_ENTRIES[name]
            shape["value"]["locationName"] = "Value"


@functools.cache
def _session():
    session = botocore.session.Session()
    session.register_component("data_loader", _QueryLoader())
    return session


def query_client(url, region_name):
    return _session().create_client(
        "sqs",
        endpoint_url=url,
        region_name=region_name,
        aws_access_key_id="testing",
        aws_secret_access_key="testing",
        config=Config(retries={"total_max_attempts": 1}, proxies={}),
    )
