"""A project with a template, and a server that runs it."""

import textwrap

from keepq.testing import Server

ROLE = "arn:aws:iam::000000000000:role/worker"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


class Project:
    def __init__(self, folder):
        self.folder = folder / "shop"
        self.server = None

    def start(self, template, /, files=None, **options):
        write(self.folder, {"template.yaml": template, **(files or {})})
        self.server = Server(**{"template": self.folder} | options).start()
        self.sqs = self.server.client("sqs")
        return self.server

    def update(self, template, **options):
        write(self.folder, {"template.yaml": template})
        return "\n".join(self.server.reload(**options))

    def queue_names(self):
        return sorted(url.rpartition("/")[2] for url in self.sqs.list_queues().get("QueueUrls", []))

    def bodies(self, url):
        reply = self.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)
        return [message["Body"] for message in reply.get("Messages", [])]

    def close(self):
        if self.server:
            self.server.stop()
