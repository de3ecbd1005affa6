"""One folder for each AWS service."""
