"""The pattern grammar of Lambda's filters, SNS's filter policies and EventBridge's rules."""

from keepq.model.patterns.budget import Budget, TooCostly
from keepq.model.patterns.compiler import compile_pattern
from keepq.model.patterns.documents import parse_event
from keepq.model.patterns.errors import InvalidPattern
from keepq.model.patterns.index import PatternIndex
from keepq.model.patterns.matching import Pattern

__all__ = [
    "Budget",
    "InvalidPattern",
    "Pattern",
    "PatternIndex",
    "TooCostly",
    "compile_pattern",
    "parse_event",
]
