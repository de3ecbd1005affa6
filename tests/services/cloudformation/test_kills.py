"""A deploy over the API applies whole or not at all, wherever `kill -9` finds it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

QUEUES = 150


def test_a_killed_deploy_leaves_all_of_the_stack_or_none(serve, store_flags, tmp_path):
    def template(delay_s):
        queue = {"Type": "AWS::SQS::Queue", "Properties": {"DelaySeconds": delay_s}}
        return json.dumps({"Resources": {f"D{delay_s}Q{n}": queue for n in range(QUEUES)}})

    flags = store_flags(tmp_path / "data")

    def start():
        server = serve("--allow-code-upload", *flags)
        return server, server.client("cloudformation")

    server, api = start()
    api.create_stack(StackName="shop", TemplateBody=template(0))
    for delay_s, share in ((1, 0.5), (3, 0.95)):
        started_s = time.monotonic()
        api.update_stack(StackName="shop", TemplateBody=template(delay_s))
        took_s, before = time.monotonic() - started_s, api.describe_stack_events(StackName="shop")
        with ThreadPoolExecutor(1) as thread:
            reply = thread.submit(
                api.update_stack, StackName="shop", TemplateBody=template(delay_s + 1)
            )
            time.sleep(took_s * share)
            server.kill()

        server, api = start()
        names = api.get_template(StackName="shop")["TemplateBody"]["Resources"]
        urls = server.client("sqs").list_queues()["QueueUrls"]
        assert sorted(url.split("-")[-2] for url in urls) == sorted(names)
        is_applied = f"D{delay_s + 1}Q0" in names
        assert is_applied or reply.exception()
        newest = api.describe_stack_events(StackName="shop")["StackEvents"][0]
        assert newest["ResourceStatus"] == "UPDATE_COMPLETE"
        assert (newest != before["StackEvents"][0]) == is_applied
