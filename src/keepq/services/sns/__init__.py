"""SNS's topics, whose subscribers are queues."""
