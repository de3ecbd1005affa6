"""What SQS does with queues and messages, on top of a Store."""
