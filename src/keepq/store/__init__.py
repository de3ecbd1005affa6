"""Durable state: the Store protocol and the databases behind it."""
