"""The table of a layer that replaces operators by name, as the Sparse and Quantized ones do."""

from collections.abc import Callable
from typing import Any, TypeVar

#: Takes the operator, and then its arguments.
Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)


class RuleTable(dict[str, Rule]):
    """Rules by the operator's name. Each serves all its overloads."""

    def rule(self, names: str) -> Callable[[_Rule], _Rule]:
        """Register a function for each of these names, which spaces separate."""

        def register(function: _Rule) -> _Rule:
            self.update(dict.fromkeys(names.split(), function))
            return function

        return register
