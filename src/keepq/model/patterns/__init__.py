"""The pattern grammar of Lambda's filters, SNS's filter policies and EventBridge's rules."""

from keepq.model.patterns.compiler import compile_pattern
from keepq.model.patterns.documents import parse_event
from keepq.model.patterns.matchers import InvalidPattern
from keepq.model.patterns.matching import Pattern

__all__ = ["InvalidPattern", "Pattern", "compile_pattern", "parse_event"]
