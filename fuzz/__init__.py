"""Fuzzing of the parsers that keepq has of its own."""
