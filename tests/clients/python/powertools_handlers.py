"""Handlers that write each attempt to the file ATTEMPTS, and fail the first at a "bad" message."""

import os
from pathlib import Path

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    SqsFifoPartialProcessor,
    process_partial_response,
)


def handle(record):
    count = record.attributes.approximate_receive_count
    with Path(os.environ["ATTEMPTS"]).open("a") as attempts:
        print(record.body, count, file=attempts)
    if record.body == "bad" and count == "1":
        raise ValueError("not yet")


def standard(event, context):
    return process_partial_response(event, handle, BatchProcessor(EventType.SQS), context)


def fifo(event, context):
    return process_partial_response(event, handle, SqsFifoPartialProcessor(), context)
