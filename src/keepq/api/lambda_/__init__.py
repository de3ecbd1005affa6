"""AWS Lambda, over its REST protocol."""
