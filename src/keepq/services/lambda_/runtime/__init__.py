"""Runs one invocation, in a worker process or at an HTTP endpoint."""
