"""The calls on event source mappings, through boto3."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

FUNCTIONS = """\
[functions.first]
handler = "app.handler"
[functions.second]
handler = "app.handler"
"""
SQS = "arn:aws:sqs:us-east-1:000000000000:"
LAMBDA = "arn:aws:lambda:us-east-1:000000000000:"
PHOTOS = {"Filters": [{"Pattern": '{"body": {"kind": ["photo"]}}'}]}
INVALID = "InvalidParameterValueException"


@pytest.fixture
def store_kind():
    """A mapping is a document of the catalog, which the contract suite holds both stores to."""
    return "sqlite"


@pytest.fixture
def start(start_server, tmp_path):
    def start(**options):
        config = tmp_path / "keepq.toml"
        config.write_text(FUNCTIONS)
        server = start_server(config=config, **options)
        sqs = server.client("sqs")
        sqs.create_queue(QueueName="jobs")
        sqs.create_queue(QueueName="jobs.fifo", Attributes={"FifoQueue": "true"})
        return server

    return start


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def api(server):
    return server.client("lambda", config=Config(parameter_validation=False))


def create(api, **options):
    defaults = {"EventSourceArn": SQS + "jobs", "FunctionName": "first"}
    return api.create_event_source_mapping(**defaults | options)


def refusal(call, *arguments, **options):
    with pytest.raises(ClientError) as caught:
        call(*arguments, **options)
    error = caught.value.response["Error"]
    return f"{error['Code']}: {error['Message']}"


def listed(api, **options):
    return [m["UUID"] for m in api.list_event_source_mappings(**options)["EventSourceMappings"]]


def test_a_default_mapping_holds_exactly_what_aws_gives(api):
    reply = create(api)
    assert reply.pop("ResponseMetadata")["HTTPStatusCode"] == 202
    assert reply.pop("LastModified").year >= 2024
    uuid = reply.pop("UUID")
    assert reply == {
        "EventSourceMappingArn": f"{LAMBDA}event-source-mapping:{uuid}",
        "EventSourceArn": SQS + "jobs",
        "FunctionArn": LAMBDA + "function:first",
        "BatchSize": 10,
        "MaximumBatchingWindowInSeconds": 0,
        "FunctionResponseTypes": [],
        "State": "Creating",
        "StateTransitionReason": "USER_INITIATED",
    }


def test_a_reply_shows_the_transient_state_and_the_next_read_the_settled_one(api):
    uuid = create(api)["UUID"]
    assert api.get_event_source_mapping(UUID=uuid)["State"] == "Enabled"
    for change, states in [
        ({"Enabled": False}, ("Disabling", "Disabled")),
        ({"Enabled": True}, ("Enabling", "Enabled")),
        ({"BatchSize": 3}, ("Updating", "Enabled")),
    ]:
        reply = api.update_event_source_mapping(UUID=uuid, **change)
        assert (reply["State"], api.get_event_source_mapping(UUID=uuid)["State"]) == states
    assert api.delete_event_source_mapping(UUID=uuid)["State"] == "Deleting"
    assert refusal(api.get_event_source_mapping, UUID=uuid) == (
        "ResourceNotFoundException: The resource you requested does not exist."
    )
    assert create(api, Enabled=False)["State"] == "Disabled"


def test_an_update_merges_and_an_empty_value_clears(api):
    options = {
        "FilterCriteria": PHOTOS,
        "ScalingConfig": {"MaximumConcurrency": 2},
        "MetricsConfig": {"Metrics": ["EventCount"]},
        "KMSKeyArn": "arn:aws:kms:us-east-1:000000000000:key/1",
    }
    uuid = create(api, FunctionResponseTypes=["ReportBatchItemFailures"], **options)["UUID"]
    moved = api.update_event_source_mapping(UUID=uuid, FunctionName="second")
    assert moved["FunctionArn"] == LAMBDA + "function:second"
    assert moved["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert {name: moved[name] for name in options} == options

    empty = {name: type(value)() for name, value in options.items()}
    cleared = api.update_event_source_mapping(UUID=uuid, FunctionResponseTypes=[], **empty)
    assert cleared.keys().isdisjoint(options)
    assert cleared["FunctionResponseTypes"] == []


def test_provisioned_pollers_let_a_fifo_mapping_have_a_window(api):
    mapping = create(
        api,
        EventSourceArn=SQS + "jobs.fifo",
        BatchSize=100,
        MaximumBatchingWindowInSeconds=1,
        ProvisionedPollerConfig={"MinimumPollers": 3},
    )
    assert mapping["ProvisionedPollerConfig"] == {"MinimumPollers": 3, "MaximumPollers": 200}
    assert "not supported for FIFO" in refusal(
        api.update_event_source_mapping, UUID=mapping["UUID"], ProvisionedPollerConfig={}
    )


def test_what_aws_refuses_is_refused_and_nothing_is_made(api):
    fifo = {"EventSourceArn": SQS + "jobs.fifo"}
    pollers = {"ProvisionedPollerConfig": {"MinimumPollers": 5, "MaximumPollers": 4}}
    for options, text in [
        ({"BatchSize": 11}, "Maximum batch window in seconds must be greater than 0"),
        (fifo | {"MaximumBatchingWindowInSeconds": 1}, "Batching window is not supported"),
        (fifo | {"BatchSize": 11}, "Batch size cannot be greater than 10"),
        ({"FunctionName": "absent"}, "Function does not exist"),
        ({"EventSourceArn": SQS + "absent"}, "Error occurred while ReceiveMessage."),
        ({"EventSourceArn": SQS.replace("sqs", "kinesis") + "s"}, "Unrecognized event source."),
        ({"EventSourceArn": SQS.replace("east", "west") + "jobs"}, "Event source region must"),
        ({"FilterCriteria": {"Filters": [{"Pattern": '{"a": 1}'}]}}, "Invalid filter pattern"),
        ({"FilterCriteria": {"Filters": [{}]}}, "Invalid filter pattern"),
        ({"FilterCriteria": {"Filters": PHOTOS["Filters"] * 11}}, "An event source mapping cannot"),
        ({"DestinationConfig": {"OnFailure": {}}}, "Unsupported DestinationConfig parameter"),
        ({"StartingPosition": "LATEST"}, "Unsupported StartingPosition parameter"),
        (pollers, "MinimumPollers must be"),
        (pollers | {"ScalingConfig": {"MaximumConcurrency": 2}}, "ScalingConfig and"),
    ]:
        assert refusal(create, api, **options).startswith(f"{INVALID}: {text}")
    for options, field in [
        ({"BatchSize": 0}, "batchSize"),
        ({"MaximumBatchingWindowInSeconds": 301}, "maximumBatchingWindowInSeconds"),
        ({"ScalingConfig": {"MaximumConcurrency": 1}}, "scalingConfig.maximumConcurrency"),
        ({"FunctionResponseTypes": ["Other"]}, "functionResponseTypes"),
    ]:
        said = refusal(create, api, **options)
        assert said.startswith("ValidationException: ")
        assert f"at '{field}'" in said
    assert listed(api) == []


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_of_racing_creates_for_one_queue_and_function_one_wins(api):
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(create, api) for _ in range(8)]
    (uuid,) = listed(api)
    refusals = [refusal(attempt.result) for attempt in attempts if attempt.exception()]
    assert refusals == 7 * [
        f'ResourceConflictException: An event source mapping with SQS arn (" {SQS}jobs ") and'
        ' function (" first ") already exists.'
        f" Please update or delete the existing mapping with UUID {uuid}"
    ]


def test_mappings_on_one_queue_must_have_the_same_filters(api):
    create(api, FilterCriteria=PHOTOS)
    assert "with other filters" in refusal(create, api, FunctionName="second")
    respaced = {"Filters": [{"Pattern": '{"body":{"kind":["photo"]}}'}]}
    uuid = create(api, FunctionName="second", FilterCriteria=respaced)["UUID"]
    assert "with other filters" in refusal(
        api.update_event_source_mapping, UUID=uuid, FilterCriteria={}
    )


def test_like_aws_allows_differing_filters(start):
    api = start(like_aws=True).client("lambda")
    create(api, FilterCriteria=PHOTOS)
    create(api, FunctionName="second")
    assert len(listed(api)) == 2


def test_a_mapping_whose_queue_is_gone_can_be_disabled(api, sqs):
    uuid = create(api)["UUID"]
    sqs.delete_queue(QueueUrl=sqs.get_queue_url(QueueName="jobs")["QueueUrl"])
    assert api.update_event_source_mapping(UUID=uuid, Enabled=False)["State"] == "Disabling"
    assert "does not exist" in refusal(api.update_event_source_mapping, UUID=uuid, Enabled=True)


def test_lists_are_filtered_paged_and_kept_to_their_region(server, api):
    first, second = (create(api, FunctionName=name)["UUID"] for name in ("first", "second"))
    fifo = create(api, EventSourceArn=SQS + "jobs.fifo")["UUID"]
    assert listed(api, EventSourceArn=SQS + "jobs") == sorted([first, second])
    assert listed(api, FunctionName=LAMBDA + "function:first") == sorted([first, fifo])
    pages = api.get_paginator("list_event_source_mappings").paginate(
        PaginationConfig={"PageSize": 2}
    )
    assert [len(page["EventSourceMappings"]) for page in pages] == [2, 1]
    assert listed(server.client("lambda", region_name="eu-west-1")) == []


def test_tags_go_on_the_mappings_arn(api):
    arn = create(api, Tags={"team": "a", "old": "b"})["EventSourceMappingArn"]
    api.tag_resource(Resource=arn, Tags={"new": "c"})
    api.untag_resource(Resource=arn, TagKeys=["old"])
    assert api.list_tags(Resource=arn)["Tags"] == {"team": "a", "new": "c"}
