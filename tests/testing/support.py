"""Two queues in a row: the first one's handler sends to the second, whose handler keeps a list."""

HANDLERS = """
import json, os, urllib.request

def forward(event, context):
    for record in event["Records"]:
        send = {"QueueUrl": "/000000000000/second", "MessageBody": record["body"]}
        headers = {
            "X-Amz-Target": "AmazonSQS.SendMessage",
            "Content-Type": "application/x-amz-json-1.0",
        }
        url = os.environ["AWS_ENDPOINT_URL"]
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(send).encode(), headers))

def keep(event, context):
    with open("kept", "a") as file:
        file.write("".join(record["body"] + "\\n" for record in event["Records"]))
"""


def write_project(directory, mapping=""):
    (directory / "app.py").write_text(HANDLERS)
    (directory / "keepq.toml").write_text(f"""
        [queues.first]
        [queues.second]
        [functions.forward]
        handler = "app.forward"
        timeout = 30
        [functions.keep]
        handler = "app.keep"
        timeout = 30
        [[mappings]]
        queue = "first"
        function = "forward"
        [[mappings]]
        queue = "second"
        function = "keep"
        {mapping}
    """)
    return directory / "keepq.toml"


class Chain:
    def __init__(self, start_server, directory, mapping, options):
        self.server = start_server(config=write_project(directory, mapping), **options)
        self.sqs = self.server.client("sqs")
        self._kept = directory / "kept"
        self._kept.write_text("")

    def send(self, queue, *bodies, **options):
        entries = [{"Id": body, "MessageBody": body, **options} for body in bodies]
        self.sqs.send_message_batch(QueueUrl=f"/000000000000/{queue}", Entries=entries)

    def kept_once_idle(self):
        self.server.wait_until_idle()
        return self._kept.read_text().split()
