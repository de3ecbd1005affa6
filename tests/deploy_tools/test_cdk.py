import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy_tools.conftest import QUIET
from tests.support.stacks import write

pytestmark = pytest.mark.timeout(900)

EXAMPLE = Path(__file__).parents[2] / "examples" / "cdk"
DEPLOY = "cdk deploy --require-approval=never"
SYNTHESIZED = "--app=cdk.out"
"""For an app that has not changed, which saves loading CDK's library again."""

TWO_STACKS = {
    "cdk.json": """
        {"app": "python app.py", "context": {"@aws-cdk/aws-lambda:recognizeLayerVersion": true}}
    """,
    "app.py": """
        import aws_cdk as cdk
        from aws_cdk import (
            aws_cloudwatch_actions, aws_events, aws_events_targets, aws_kms, aws_lambda,
            aws_lambda_destinations, aws_lambda_event_sources, aws_logs, aws_s3,
            aws_s3_notifications, aws_scheduler, aws_scheduler_targets, aws_sns,
            aws_sns_subscriptions, aws_sqs, aws_ssm,
        )

        app, gone = cdk.App(), cdk.RemovalPolicy.DESTROY
        shared, shop = cdk.Stack(app, "Shared"), cdk.Stack(app, "Shop")
        topic = aws_sns.Topic(shared, "Topic")
        bus = aws_events.EventBus(shared, "Bus")
        cdk.CrossStackReferences.of(bus).produce(cdk.ReferenceStrength.WEAK)

        key = aws_kms.Key(shop, "Key", alias="orders", removal_policy=gone)
        dead = aws_sqs.Queue(shop, "Dead", enforce_ssl=True)
        aws_sqs.Queue(cdk.NestedStack(shop, "Nested"), "Inner")
        orders = aws_sqs.Queue(
            shop, "Orders", encryption_master_key=key,
            dead_letter_queue=aws_sqs.DeadLetterQueue(queue=dead, max_receive_count=3),
        )
        topic.add_subscription(aws_sns_subscriptions.SqsSubscription(orders))
        bucket = aws_s3.Bucket(shop, "Bucket", auto_delete_objects=True, removal_policy=gone)
        bucket.add_object_created_notification(
            aws_s3_notifications.SqsDestination(orders), aws_s3.NotificationKeyFilter(prefix="in/")
        )
        vault = aws_s3.Bucket(
            shop, "Vault", enforce_ssl=True, auto_delete_objects=True, removal_policy=gone,
            encryption=aws_s3.BucketEncryption.S3_MANAGED,
            block_public_access=aws_s3.BlockPublicAccess.BLOCK_ALL,
        )
        layer = aws_lambda.LayerVersion(shop, "Layer", code=aws_lambda.Code.from_asset("layer"))
        worker = aws_lambda.Function(
            shop, "Worker", runtime=aws_lambda.Runtime.PYTHON_3_13, handler="index.handler",
            code=aws_lambda.Code.from_asset("worker"), layers=[layer],
            timeout=cdk.Duration.seconds(30), environment={"VAULT": vault.bucket_name},
            log_retention=aws_logs.RetentionDays.ONE_WEEK, dead_letter_queue=dead,
            on_failure=aws_lambda_destinations.EventBridgeDestination(bus),
        )
        vault.grant_put(worker)
        worker.add_alias("live").add_event_source(aws_lambda_event_sources.SqsEventSource(orders))
        aws_events.Rule(
            shop, "Sales", event_bus=bus, event_pattern=aws_events.EventPattern(source=["till"]),
            targets=[aws_events_targets.LambdaFunction(worker, dead_letter_queue=dead)],
        )
        aws_scheduler.Schedule(
            shop, "Daily", schedule=aws_scheduler.ScheduleExpression.rate(cdk.Duration.days(1)),
            target=aws_scheduler_targets.LambdaInvoke(
                worker, input=aws_scheduler.ScheduleTargetInput.from_object({"source": "clock"})
            ),
        )
        alarm = dead.metric_approximate_number_of_messages_visible().create_alarm(
            shop, "Failing", threshold=1, evaluation_periods=1
        )
        alarm.add_alarm_action(aws_cloudwatch_actions.SnsAction(topic))
        aws_ssm.StringParameter(shop, "Url", string_value=orders.queue_url)
        outputs = {
            "FunctionName": worker.function_name, "Topic": topic.topic_arn,
            "Bus": bus.event_bus_name, "Uploads": bucket.bucket_name,
        }
        for name, value in outputs.items():
            cdk.CfnOutput(shop, name, value=value)
        app.synth()
    """,
    "layer/python/verbs.py": "VERB = 'brewed'",
    "worker/index.py": """
        import os, boto3, verbs

        def handler(event, context):
            s3, vault = boto3.client("s3"), os.environ["VAULT"]
            s3.put_object(Bucket=vault, Key="receipt", Body=b"")
            try:
                s3.get_object(Bucket=vault, Key="receipt")
            except s3.exceptions.ClientError:
                for record in event.get("Records", [{"body": event.get("source")}]):
                    words = ("coffee", "in/photo", "till", "clock")
                    print(*(f"{verbs.VERB} {word}" for word in words if word in record["body"]))
    """,
}


def test_the_example_deploys_without_a_bootstrap_and_runs_three_at_once():
    command = [sys.executable, EXAMPLE / "run.py", "--messages=1500"]
    done = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in ("sent 1,500 messages", "ConcurrentExecutions is 3.", "Nothing is left."):
        assert line in done.stdout


def test_bootstrap_deploy_diff_hotswap_watch_and_destroy(tools):
    shutil.copytree(EXAMPLE, tools.folder, dirs_exist_ok=True)
    tools.run("cdk bootstrap")
    tools.run(f"{DEPLOY} {SYNTHESIZED}")
    consumer = tools.outputs("Backlog")["ConsumerName"]
    assert "handled" in tools.invoke(consumer)
    assert "no changes" in tools.run(f"{DEPLOY} {SYNTHESIZED}")

    tools.edit("app.py", "seconds(120)", "seconds(90)")
    difference = tools.run("cdk diff --fail", status=1)
    assert "Timeout" in difference
    assert "Could not create a change set" not in difference
    tools.run(f"{DEPLOY} {SYNTHESIZED}")
    assert tools.client("lambda").get_function_configuration(FunctionName=consumer)["Timeout"] == 90

    tools.edit("consumer/index.py", "handled", "swapped")
    assert "hotswapped" in tools.run(f"{DEPLOY} --hotswap")
    assert "swapped" in tools.invoke(consumer)

    watch = tools.start("cdk watch")
    tools.wait_until(lambda: "Total time" in tools.output())
    tools.edit("consumer/index.py", "swapped", "watched")
    tools.wait_until(lambda: "watched" in tools.invoke(consumer))
    tools.wait_until(lambda: "START RequestId" in tools.output())
    tools.stop(watch)

    tools.run(f"cdk destroy --force {SYNTHESIZED}")
    tools.assert_nothing_is_left(but_stacks=["CDKToolkit"])


def test_an_app_of_two_stacks_runs_with_only_its_grants(tools):
    write(tools.folder, TWO_STACKS)
    tools.run(f"{DEPLOY} --all")
    outputs, sns = tools.outputs("Shop"), tools.client("sns")
    sns.publish(TopicArn=outputs["Topic"], Message="coffee")
    tools.client("s3").put_object(Bucket=outputs["Uploads"], Key="in/photo", Body=b"")
    sale = {"Source": "till", "DetailType": "sale", "Detail": "{}", "EventBusName": outputs["Bus"]}
    tools.client("events").put_events(Entries=[sale])
    for word in ("coffee", "in/photo", "till", "clock"):
        tools.wait_for_log(outputs, f"brewed {word}")
    groups = tools.client("logs").describe_log_groups()["logGroups"]
    assert [each["retentionInDays"] for each in groups] == [7]
    assert "is ignored" not in tools.server.log()

    tools.edit("layer/python/verbs.py", "brewed", "poured")
    tools.run("cdk bootstrap")
    tools.run(f"{DEPLOY} --all {SYNTHESIZED}")
    sns.publish(TopicArn=outputs["Topic"], Message="coffee")
    tools.wait_for_log(outputs, "poured coffee")

    assert "Could not" not in tools.run(f"cdk destroy --all --force {SYNTHESIZED}")
    assert "its role has been deleted" not in tools.server.log()
    tools.assert_nothing_is_left(but_stacks=["CDKToolkit"])
    buckets = [each["Name"] for each in tools.client("s3").list_buckets()["Buckets"]]
    assert [name for name in buckets if not name.startswith("cdk-")] == []
