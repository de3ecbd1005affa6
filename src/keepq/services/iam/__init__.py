"""AWS IAM, as far as roles go. What they allow is decided in `keepq.auth`."""
