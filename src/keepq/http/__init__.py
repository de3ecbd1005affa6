"""The HTTP front, and the shapes and handlers of each AWS service."""
