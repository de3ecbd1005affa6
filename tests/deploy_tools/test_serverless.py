import pytest

from tests.support.stacks import write

PROJECT = {
    "serverless.yml": """
        service: shop
        provider: {name: aws, runtime: nodejs22.x, stackTags: {team: checkout}}
        functions:
          fulfil:
            handler: app.handler
            events:
              - sqs: {arn: !GetAtt Orders.Arn}
              - sns: news
              - s3: {bucket: shop-uploads, event: "s3:ObjectCreated:*"}
              - schedule: rate(1 day)
              - eventBridge: {eventBus: sales, pattern: {source: [till]}}
              - httpApi: GET /
              - http: POST /orders
              - cloudwatchLog: /aws/lambda/other
        resources:
          Resources:
            Orders: {Type: AWS::SQS::Queue}
          Outputs:
            QueueUrl: {Value: !Ref Orders}
            FunctionName: {Value: !Ref FulfilLambdaFunction}
    """,
    "app.js": "exports.handler = async (event) => console.log('brewed', event.Records[0].body);",
}


@pytest.mark.timeout(600)
def test_osls_deploys_updates_and_removes(tools):
    write(tools.folder, PROJECT)
    tools.run("serverless deploy")
    tools.assert_handled(tools.outputs("shop-dev"), "brewed coffee")
    assert "No changes to deploy" in tools.run("serverless deploy")

    tools.edit("app.js", "brewed", "poured")
    tools.run("serverless deploy")
    tools.assert_handled(tools.outputs("shop-dev"), "poured coffee")

    tools.run("serverless remove")
    tools.assert_nothing_is_left()
    assert tools.client("s3").list_buckets()["Buckets"] == []
    assert tools.client("logs").describe_log_groups()["logGroups"] == []
