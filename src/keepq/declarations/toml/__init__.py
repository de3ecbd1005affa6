"""The tables of keepq.toml that declare resources."""
