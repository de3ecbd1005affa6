"""The pattern grammar of Lambda's filters, SNS's filter policies and EventBridge's rules."""

from keepq.patterns.budget import Budget, TooCostly
from keepq.patterns.compiler import compile_pattern
from keepq.patterns.documents import parse_event
from keepq.patterns.errors import InvalidPattern
from keepq.patterns.index import PatternIndex
from keepq.patterns.matching import Pattern

__all__ = [
    "Budget",
    "InvalidPattern",
    "Pattern",
    "PatternIndex",
    "TooCostly",
    "compile_pattern",
    "parse_event",
]
