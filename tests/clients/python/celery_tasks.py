"""Tasks that write what they do to done.txt. As a program, sends: QUEUE TASK ARGUMENT..."""

import os
import sys
import time
from pathlib import Path

from celery import Celery

# Without a host in the broker's URL, kombu may call Amazon.
app = Celery("celery_tasks", broker=os.environ["ENDPOINT"].replace("http://", "sqs://"))
app.conf.broker_transport_options = {
    "region": "us-east-1",
    "visibility_timeout": int(os.environ.get("VISIBILITY_TIMEOUT", "60")),
    "wait_time_seconds": 1,
}
app.conf.task_acks_late = True


@app.task(name="note")
def note(text):
    with Path("done.txt").open("a") as done:
        print(text, file=done)


@app.task(name="flaky", bind=True)
def flaky(task, text):
    note(f"{text} {task.request.retries}")
    if task.request.retries < 2:
        raise task.retry(countdown=0.2)


@app.task(name="hang_once")
def hang_once(text):
    is_first = not Path("done.txt").exists()
    note(text)
    if is_first:
        time.sleep(60)


if __name__ == "__main__":
    queue, name, *arguments = sys.argv[1:]
    for argument in arguments:
        app.send_task(name, [argument], queue=queue)
