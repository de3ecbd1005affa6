"""SNS's topics, whose subscribers are queues."""

from keepq.routing.topics.service import Topics

__all__ = ["Topics"]
