"""CloudWatch Logs: what functions print, and what clients put, in log groups and streams."""
