"""The patterns of a `match` statement."""

from __future__ import annotations

import ast
import operator
from typing import Any

from symgrad import graph as g
from symgrad.frontend.python import branches, choices, native, operators
from symgrad.frontend.python.choices import Choice
from symgrad.frontend.python.expressions import ExpressionReading
from symgrad.frontend.python.values import kind_of


def matches(r: ExpressionReading, pattern: ast.pattern, value: Any) -> g.Node:
    """The condition that it does. Its names are bound."""
    if type(value) is Choice and _only_compares(pattern):
        return choices.where(value, lambda option: matches(r, pattern, option))
    value = native.forced(value)
    match pattern:
        case ast.MatchValue(own):
            equal = operators.operate(r, operator.eq, value, r.evaluate(own))
            return g.constant(branches.truth(r, equal))
        case ast.MatchSingleton(own):
            return (
                g.boolean(native.concrete(r, value, "match") is own)
                if kind_of(value) is type(own)
                else g.FALSE
            )
        case ast.MatchOr(options):
            return next(
                (x for x in (_decided(r, own, value) for own in options) if x is g.TRUE), g.FALSE
            )
        case ast.MatchAs(own, name):
            holds = g.TRUE if own is None else _decided(r, own, value)
            if name and holds is g.TRUE:
                r.store(name, value)
            return holds
        case ast.MatchSequence(parts):
            items = list(r.iterate(value)) if isinstance(value, list | tuple | range) else None
            pairs = zip(parts, items) if items is not None and len(items) == len(parts) else None
        case ast.MatchClass(own, parts, names, named):
            kind = r.evaluate(own)
            fields = [*getattr(kind, "__match_args__", ())[: len(parts)], *names]
            if not (
                r.call(isinstance, value, kind) and all(r.call(hasattr, value, x) for x in fields)
            ):
                return g.FALSE
            items = [value] * (len(parts) + len(names) - len(fields)) + [
                r.attribute(value, x) for x in fields
            ]
            pairs = zip([*parts, *named], items)
    return g.boolean(pairs is not None and all(_decided(r, *pair) is g.TRUE for pair in pairs))


def _only_compares(pattern: ast.pattern) -> bool:
    if isinstance(pattern, ast.MatchOr):
        return all(map(_only_compares, pattern.patterns))
    is_any = isinstance(pattern, ast.MatchAs) and pattern.name is None
    return is_any or isinstance(pattern, ast.MatchValue | ast.MatchSingleton)


def _decided(r: ExpressionReading, pattern: ast.pattern, value: Any) -> g.Node:
    holds = matches(r, pattern, value)
    return holds if holds.op is g.Op.CONST else g.boolean(branches.decide(r, holds))
