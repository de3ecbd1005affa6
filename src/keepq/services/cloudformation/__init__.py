"""CloudFormation: a template becomes specs, which the reconciler commits in one transaction."""
