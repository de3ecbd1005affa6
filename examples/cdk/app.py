"""A FIFO queue, a function that fills it, and a consumer whose mapping starts disabled."""

from aws_cdk import App, CfnOutput, Duration, Stack
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from aws_cdk.aws_lambda_event_sources import SqsEventSource
from constructs import Construct


class Backlog(Stack):
    def __init__(self, scope: Construct, name: str) -> None:
        super().__init__(scope, name)
        queue = sqs.Queue(self, "Work", fifo=True)

        generator = self.function("Generator", Duration.minutes(10))
        generator.add_environment("QUEUE_URL", queue.queue_url)
        queue.grant_send_messages(generator)

        consumer = self.function("Consumer", Duration.seconds(120))
        source = SqsEventSource(queue, enabled=False)
        consumer.add_event_source(source)

        CfnOutput(self, "QueueUrl", value=queue.queue_url)
        CfnOutput(self, "GeneratorName", value=generator.function_name)
        CfnOutput(self, "ConsumerName", value=consumer.function_name)
        CfnOutput(self, "MappingId", value=source.event_source_mapping_id)

    def function(self, name: str, timeout: Duration) -> lambda_.Function:
        return lambda_.Function(
            self,
            name,
            runtime=lambda_.Runtime.PYTHON_3_13,
            code=lambda_.Code.from_asset(name.lower()),
            handler="index.handler",
            timeout=timeout,
        )


app = App()
Backlog(app, "Backlog")
app.synth()
