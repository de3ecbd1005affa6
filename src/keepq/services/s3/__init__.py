"""A small S3: for uploads that notify, for large payloads, and for what deploy tools store."""
