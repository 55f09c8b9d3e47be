"""Errors that quote a piece of a formula, however large the whole is."""

from __future__ import annotations

from typing import Any

import sympy as sp

from symgrad.base.errors import UnsupportedError

_MOST_PARTS, _MOST_CHARACTERS = 60, 160


def is_small(expr: sp.Basic, limit: int = _MOST_PARTS) -> bool:
    """Whether it has so few parts, counted as a tree, that SymPy's own methods are safe."""
    parts = [expr]
    for part in parts:
        parts += getattr(part, "args", ())
        if len(parts) > limit:
            return False
    return True


def excerpt(expr: Any, depth: int = 2) -> str:
    """The text of an expression, or of its top if it is large."""
    if not isinstance(expr, sp.Basic):
        return f"a {type(expr).__name__}"
    if is_small(expr):
        try:
            text = str(expr)
        except ValueError:  # Python refuses to print an integer of thousands of digits.
            return "..."
        return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."
    if depth == 0:
        return "..."
    shown = [excerpt(arg, depth - 1) for arg in expr.args[:3]] + ["..."] * (len(expr.args) > 3)
    return f"{type(expr).__name__}({', '.join(shown)})"


def unsupported(expr: Any, reason: str) -> UnsupportedError:
    return UnsupportedError(f"Cannot compile {excerpt(expr)}: {reason}")
