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
              AutoPublishAlias: live
              Environment: {Variables: {VERB: !Ref Verb}}
              Events:
                Order: {Type: SQS, Properties: {Queue: !GetAtt Orders.Arn}}
          Table:
            Type: AWS::Serverless::SimpleTable
        Outputs:
          QueueUrl: {Value: !Ref Orders}
          FunctionName: {Value: !Ref Fulfil}
    """,
    "src/app.py": """
        import os

        def handler(event, context):
            print(os.environ["VERB"], event["Records"][0]["body"])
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
