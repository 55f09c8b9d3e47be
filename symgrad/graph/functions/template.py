"""Small graphs that are made once and then applied to many arguments."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions.table import ScalarFunction, row_of


class Template:
    """A formula in the inputs `g.variable(0)`, `g.variable(1)`, and so on."""

    def __init__(self, result: Node) -> None:
        order = g.walk([result])
        self._result = result
        self._inputs = [node for node in order if node.op == "input"]
        changing = g.dependents(order, self._inputs)
        self._steps = [node for node in order if node.args and node in changing]

    def __call__(self, args: Sequence[Node]) -> Node:
        done = {node: args[node.attr] for node in self._inputs}
        for node in self._steps:
            done[node] = g.rebuild(node, [done.get(arg, arg) for arg in node.args])
        return done.get(self._result, self._result)


_NUMPY: dict[str, Any] = {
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
    "select": np.where,
    "to_real": lambda a: a.astype(float),
    "to_int": lambda a: np.where(np.abs(a) < 2.0**63, a, -(2.0**63)).astype(np.int64),
}


def evaluate(row: ScalarFunction, arrays: Sequence[Any]) -> Any:
    """The values of a row that NumPy and SciPy lack, by its own `compute`."""
    assert row.compute
    if not all(map(np.size, arrays)):
        return np.zeros(np.broadcast_shapes(*map(np.shape, arrays)))
    args = [
        g.real(int(np.ravel(array)[0])) if k < row.static else g.variable(k)
        for k, array in enumerate(arrays)
    ]
    result = row.compute(*args)
    given = {x: np.asarray(array, float) for x, array in zip(args, arrays) if x.op == "input"}
    return values_of([result], given)[result]


def values_of(roots: Sequence[Node], given: Mapping[Node, Any]) -> dict[Node, Any]:
    """The value of every node of some scalar formulas, by NumPy."""
    values = dict(given)
    with np.errstate(all="ignore"):
        for node in g.walk(roots, done=given):
            operands = [values[arg] for arg in node.args]
            if node.op == "const":
                values[node] = np.asarray(node.value)
            elif node.op == "powi":
                values[node] = operands[0] ** float(node.attr)
            else:
                values[node] = (_NUMPY.get(node.op) or row_of(node).evaluate)(*operands)
    return values
