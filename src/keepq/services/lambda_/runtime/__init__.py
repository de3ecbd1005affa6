"""Runs one invocation, in a handler process or at an HTTP endpoint."""
