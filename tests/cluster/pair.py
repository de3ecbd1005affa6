from tests.support.sqs import Queue


class Pair:
    """Two nodes of one cluster."""

    def __init__(self, *nodes):
        self.nodes = nodes
        self.clients = [node.client("sqs") for node in nodes]

    def create(self, name, **attributes):
        """Make a queue on the first node, and return it as each node serves it."""
        if name.endswith(".fifo"):
            attributes["ContentBasedDeduplication"] = "true"
        Queue.create(self.clients[0], name, **attributes)
        return [Queue(client, name) for client in self.clients]

    def advance(self, seconds):
        for node in self.nodes:
            node.advance(seconds)
