"""One SAM project, deployed by SAM's CLI and by the AWS CLI."""

import pytest

from tests.support.stacks import write

pytestmark = pytest.mark.timeout(600)

PROJECT = {
    "template.yaml": """
        Transform: AWS::Serverless-2016-10-31
        Parameters:
          Verb: {Type: String}
        Resources:
          Orders:
            Type: AWS::SQS::Queue
            Properties: {DelaySeconds: 0}
          Fulfil:
            Type: AWS::Serverless::Function
            Properties:
              CodeUri: src
              Handler: app.handler
              Runtime: python3.13
              Timeout: 30
              AutoPublishAlias: live
              Environment: {Variables: {VERB: !Ref Verb, NEWS: !Ref News}}
              Events:
                Order: {Type: SQS, Properties: {Queue: !GetAtt Orders.Arn}}
                Upload: {Type: S3, Properties: {Bucket: !Ref Uploads, Events: "s3:ObjectCreated:*"}}
                News: {Type: SNS, Properties: {Topic: !Ref News}}
                Sale: {Type: EventBridgeRule, Properties: {Pattern: {source: [till]}}}
                Nightly: {Type: Schedule, Properties: {Schedule: "cron(0 3 * * ? *)"}}
              Layers: [!Ref Shared]
              Policies:
                - SNSPublishMessagePolicy: {TopicName: !GetAtt News.TopicName}
                - DynamoDBCrudPolicy: {TableName: !Ref Table}
          Shared:
            Type: AWS::Serverless::LayerVersion
            Properties: {ContentUri: shared}
          News: {Type: AWS::SNS::Topic}
          Uploads: {Type: AWS::S3::Bucket}
          Table:
            Type: AWS::Serverless::SimpleTable
          Audit:
            Type: AWS::Serverless::Application
            Properties: {Location: audit/template.yaml}
        Outputs:
          QueueUrl: {Value: !Ref Orders}
          FunctionName: {Value: !Ref Fulfil}
    """,
    "audit/template.yaml": "Resources: {Trail: {Type: AWS::SQS::Queue}}",
    "src/app.py": """
        import os
        from news import publish

        def handler(event, context):
            [record] = event["Records"]
            if "body" in record:
                publish(record["body"])
            else:
                print(os.environ["VERB"], record["Sns"]["Message"])
    """,
    "shared/python/news.py": """
        import os, boto3

        def publish(text):
            boto3.client("sns").publish(TopicArn=os.environ["NEWS"], Message=text)
    """,
}


def test_sam_deploys_updates_fails_shows_logs_and_deletes(tools):
    write(tools.folder, PROJECT)
    deploy = "sam deploy --stack-name shop --resolve-s3 --capabilities CAPABILITY_IAM"
    assert "placeholder" in tools.run(f"{deploy} --parameter-overrides Verb=brewed")
    tools.assert_handled(tools.outputs("shop"), "brewed coffee")
    assert "brewed coffee" in tools.run("sam logs --stack-name shop --name Fulfil")
    assert "No changes to deploy" in tools.run(f"{deploy} --no-fail-on-empty-changeset")

    tools.edit("src/app.py", "print(", "print('now', ")
    tools.run(deploy)
    tools.assert_handled(tools.outputs("shop"), "now brewed coffee")
    tools.edit("template.yaml", "DelaySeconds: 0", "DelaySeconds: 9999")
    assert "DelaySeconds" in tools.run(deploy, status=1)

    tools.run("sam delete --stack-name shop --no-prompts --region us-east-1")
    tools.assert_nothing_is_left(but_stacks=["aws-sam-cli-managed-default"])


def test_the_aws_cli_packages_and_deploys(tools):
    write(tools.folder, PROJECT)
    tools.run("aws s3 mb s3://builds")
    tools.run(
        "aws cloudformation package --template-file template.yaml --s3-bucket builds"
        " --output-template-file packaged.yaml"
    )
    deploy = "aws cloudformation deploy --template-file packaged.yaml --stack-name shop"
    tools.run(f"{deploy} --capabilities CAPABILITY_IAM --parameter-overrides Verb=poured")
    tools.assert_handled(tools.outputs("shop"), "poured coffee")
    again = f"{deploy} --s3-bucket builds --no-fail-on-empty-changeset"
    assert "No changes to deploy" in tools.run(again)

    tools.run("aws cloudformation delete-stack --stack-name shop")
    tools.assert_nothing_is_left()
