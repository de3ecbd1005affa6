"""Measurements of a real server process. docs/performance.md says how to run them."""
