"""The rules, by function. Each takes the reading and the call's arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Rule = Callable[..., Any]
RULES: dict[Any, Rule] = {}
#: These apply even where nothing is symbolic: they look inside nothing, or call the user's code.
ALWAYS: set[Any] = set()


def rule(*functions: Any, always: bool = False) -> Callable[[Rule], Rule]:
    def register(own: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, own))
        ALWAYS.update(functions * always)
        return own

    return register
