"""The pattern grammar of Lambda's filters, SNS's filter policies and EventBridge's rules."""

from keepq.patterns.compiler import compile_pattern
from keepq.patterns.documents import parse_event
from keepq.patterns.index import PatternIndex
from keepq.patterns.matching import Pattern
from keepq.patterns.operators import Budget, InvalidPattern, TooCostly

__all__ = [
    "Budget",
    "InvalidPattern",
    "Pattern",
    "PatternIndex",
    "TooCostly",
    "compile_pattern",
    "parse_event",
]
