"""Amazon SQS that you run yourself."""
