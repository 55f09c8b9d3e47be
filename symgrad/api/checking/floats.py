"""Scalars evaluated at many points at once, roughly, to steer a search. No verdict rests on it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions import row_of

#: What a black box is taken to give: it cannot be called so often.
_UNKNOWN = 0.7
#: An order or a degree beyond this may keep SciPy busy for minutes.
_LARGEST_ORDER = 1e3

_PLAIN: dict[str, Any] = {
    "add": np.add,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "not": np.logical_not,
    "and": lambda *parts: functools.reduce(np.logical_and, parts),
    "or": lambda *parts: functools.reduce(np.logical_or, parts),
    "maximum": lambda *parts: functools.reduce(np.maximum, parts),
    "minimum": lambda *parts: functools.reduce(np.minimum, parts),
    "floordiv": np.floor_divide,
    "pos": lambda a: np.maximum(a, 0),
    "ge0": lambda a: a >= 0,
    "eq0": lambda a: a == 0,
    "to_real": lambda a: a * 1.0,
    "to_int": np.trunc,
    "select": np.where,
    "choose": lambda k, *items: np.select([k <= j for j in range(len(items))], items, items[-1]),
    **dict.fromkeys(["group", "stop", "name", "derivative"], lambda a, *_: a),
}
_QUICK = {"pow", "hypot", "atan2", "mod", "fmod", "floor_divide", "copysign", "heaviside", "gap"}
_QUICK |= {"logaddexp", "xlogy", "xlog1py", "rel_entr", "beta", "betaln", "fma", "by_precision"}


def evaluate(order: Sequence[Node], values: dict[Node, Any], rough: Container[Node] = ()) -> None:
    """Adds the nodes of a walk to the values of its leaves. Integers are floats here."""
    for node in order:
        if node not in values:
            is_unknown = node in rough or node.op in ("opaque", "outcome")
            args = [values[arg] for arg in node.args]
            values[node] = np.float64(_UNKNOWN) if is_unknown else _apply(node, args)


def _apply(node: Node, args: list[Any]) -> Any:
    op = node.op
    if op in _PLAIN:
        return _PLAIN[op](*args)
    if op == "const":
        return np.bool_(node.value) if node.dtype == g.BOOL else np.float64(node.value)
    if op == "poly":
        return sum(c * math.prod([args[k] for k in factors]) for c, factors in node.attr)
    if op == "powi":
        return args[0] ** float(node.attr)
    if len(args) == 1 or op in _QUICK:
        return row_of(node).evaluate(*args)
    is_far = functools.reduce(np.logical_or, [~(abs(a) <= _LARGEST_ORDER) for a in args])
    tamed = [a if arg.plain else np.where(is_far, 1, a) for arg, a in zip(node.args, args)]
    return np.where(is_far, np.nan, row_of(node).evaluate(*tamed))


def margins(node: Node, values: Mapping[Node, Any]) -> Iterator[Any]:
    """For a node that has branches, numbers whose signs say which is taken."""
    op, args = node.op, [values[arg] for arg in node.args]
    if op in ("lt", "le"):
        yield args[1] - args[0]
    elif op in ("ge0", "pos", "eq0"):
        yield args[0] + 0.5
        if op == "eq0":
            yield 0.5 - args[0]
    elif op in ("abs", "sign", "heaviside", "copysign"):
        yield args[op == "copysign"]
    elif op in ("maximum", "minimum"):
        yield from (a - b for a, b in itertools.pairwise(args[:5]))
    elif op in ("floordiv", "mod", "fmod", "floor_divide"):
        yield from (args[0] - args[1] * turns for turns in (-1, 1, 2))
    elif op in ("floor", "ceil", "trunc", "rint", "to_int"):
        yield from (args[0] - edge for edge in (-1, 0, 1))
