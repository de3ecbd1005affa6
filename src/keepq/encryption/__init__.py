"""The keys that encrypt what is stored."""
