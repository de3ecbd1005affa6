"""The stacks of `--template`, which are the server's own files."""
