"""SNS's topics, whose subscribers are queues."""

from keepq.services.sns.service import Topics

__all__ = ["Topics"]
