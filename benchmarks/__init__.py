"""Measurements of a real server process. docs/contributing/benchmarks.md says how to run them."""
