"""The HTTP server: connections, memory budgets, guards, and dispatch to the services."""
