"""keepq and other SQS servers under the same verified load, in one run."""
