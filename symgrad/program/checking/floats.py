"""Scalars evaluated at many points at once, roughly, to steer a search. No verdict rests on it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.budget import checkpoint
from symgrad.functions import row_of
from symgrad.functions.values import NUMPY_OPERATIONS, row_values
from symgrad.graph import Node, Op

#: What a black box is taken to give: it cannot be called so often.
_UNKNOWN = 0.7
#: An order or a degree beyond this may keep SciPy busy for minutes.
_LARGEST_ORDER = 1e3

_PLAIN: dict[str, Any] = {
    **NUMPY_OPERATIONS,
    "maximum": lambda *parts: functools.reduce(np.maximum, parts),
    "minimum": lambda *parts: functools.reduce(np.minimum, parts),
    Op.FLOORDIV: np.floor_divide,
    Op.POS: lambda a: np.maximum(a, 0),
    Op.GE0: lambda a: a >= 0,
    Op.EQ0: lambda a: a == 0,
    Op.TO_REAL: lambda a: a * 1.0,
    Op.TO_INT: np.trunc,
    Op.CHOOSE: lambda k, *items: np.select([k <= j for j in range(len(items))], items, items[-1]),
    **dict.fromkeys([Op.GROUP, Op.STOP, Op.NAME, Op.DERIVATIVE], lambda a, *_: a),
}
_QUICK = {"pow", "hypot", "atan2", "mod", "fmod", "floor_divide", "copysign", "heaviside", "gap"}
_QUICK |= {"logaddexp", "xlogy", "xlog1py", "rel_entr", "beta", "betaln", "fma", "by_precision"}


def evaluate(order: Sequence[Node], values: dict[Node, Any], inexact: Container[Node] = ()) -> None:
    """Adds the nodes of a walk to the values of its leaves. Integers are floats here."""
    checkpoint()
    for node in order:
        if node not in values:
            is_unknown = node in inexact or node.op in (Op.OPAQUE, Op.OUTCOME)
            args = [values[arg] for arg in node.args]
            unknown = np.False_ if node.dtype == g.BOOL else np.float64(_UNKNOWN)
            values[node] = unknown if is_unknown else _apply(node, args)


def _apply(node: Node, args: list[Any]) -> Any:
    op = node.op
    if op in _PLAIN:
        return _PLAIN[op](*args)
    if op is Op.CONST:
        return np.bool_(node.value) if node.dtype == g.BOOL else np.float64(node.value)
    if op is Op.POLY:
        return sum(c * math.prod([args[k] for k in factors]) for c, factors in node.monomials)
    if op is Op.POWI:
        return args[0] ** float(node.exponent)
    if len(args) == 1 or op in _QUICK:
        return row_values(row_of(node), *args)
    is_far = functools.reduce(np.logical_or, [~(abs(a) <= _LARGEST_ORDER) for a in args])
    tamed = [a if arg.plain else np.where(is_far, 1, a) for arg, a in zip(node.args, args)]
    return np.where(is_far, np.nan, row_values(row_of(node), *tamed))


def margins(node: Node, values: Mapping[Node, Any]) -> Iterator[Any]:
    """For a node that has branches, numbers whose signs say which is taken."""
    op, args = node.op, [values[arg] for arg in node.args]
    if op in (Op.LT, Op.LE):
        yield args[1] - args[0]
    elif op in (Op.GE0, Op.POS, Op.EQ0):
        yield args[0] + 0.5
        if op is Op.EQ0:
            yield 0.5 - args[0]
    elif op in ("abs", "sign", "heaviside", "copysign"):
        yield args[op == "copysign"]
    elif op in ("maximum", "minimum"):
        yield from (a - b for a, b in itertools.pairwise(args[:5]))
    elif op in (Op.FLOORDIV, "mod", "fmod", "floor_divide"):
        yield from (args[0] - args[1] * turns for turns in (-1, 1, 2))
    elif op in ("floor", "ceil", "trunc", "rint", Op.TO_INT):
        yield from (args[0] - edge for edge in (-1, 0, 1))
