"""A server with a function that fails, on a queue with a dead-letter queue."""

HOSTILE = "<img src=x onerror=alert(1)>"

_HANDLER = """
def handler(event, context):
    body = event["Records"][0]["body"]
    print("\\x1b[1;32mhandling\\x1b[0m", body)
    raise ValueError(body)
"""

_CONFIG = """
[queues.orders]
visibility_timeout = 3
dead_letter = { queue = "orders-dead", max_receives = 1 }
[queues.orders-dead]
[queues.alone]

[functions.ship]
handler = "app.handler"
code = "."
runtime = "python"

[[mappings]]
queue = "orders"
function = "ship"
"""


def failing_config(folder):
    (folder / "app.py").write_text(_HANDLER)
    (folder / "keepq.toml").write_text(_CONFIG)
    return folder / "keepq.toml"
