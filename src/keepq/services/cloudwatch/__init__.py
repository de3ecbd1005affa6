"""Amazon CloudWatch: the history as metrics, custom metrics, and alarms on both."""
