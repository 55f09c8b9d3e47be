"""Rows and scalar formulas on NumPy arrays, without compiling."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.functions.table import ScalarFunction, load, row_of
from symgrad.graph import Node, Op

NUMPY_OPERATIONS: dict[str, Any] = {
    Op.ADD: np.add,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.NEG: np.negative,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NOT: np.logical_not,
    Op.AND: lambda *parts: functools.reduce(np.logical_and, parts),
    Op.OR: lambda *parts: functools.reduce(np.logical_or, parts),
    Op.SELECT: np.where,
    Op.TO_REAL: lambda a: a.astype(float),
    Op.TO_INT: lambda a: np.where(np.abs(a) < 2.0**63, a, -(2.0**63)).astype(np.int64),
}


def row_values(row: ScalarFunction, *arrays: Any) -> Any:
    """The values of a row by NumPy and SciPy, or by its `compute` on top of them."""
    if row.numeric:
        return row.numeric(*arrays)
    if row.ufuncs and not row.by_recipe:
        return load(row.ufuncs[0])(*arrays)
    assert row.compute
    if not all(map(np.size, arrays)):
        return np.zeros(np.broadcast_shapes(*map(np.shape, arrays)))
    args = [
        g.real(int(np.ravel(array)[0])) if k < row.static else g.variable(k)
        for k, array in enumerate(arrays)
    ]
    result = row.compute(*args)
    given = {x: np.asarray(array, float) for x, array in zip(args, arrays) if x.op is Op.INPUT}
    return values_of([result], given)[result]


def values_of(roots: Sequence[Node], given: Mapping[Node, Any]) -> dict[Node, Any]:
    """The value of every node of some scalar formulas, by NumPy."""
    values = dict(given)
    with np.errstate(all="ignore"):
        for node in g.walk(roots, done=given):
            operands = [values[arg] for arg in node.args]
            if node.op is Op.CONST:
                values[node] = np.asarray(node.value)
            elif node.op is Op.POWI:
                values[node] = operands[0] ** float(node.exponent)
            elif node.op in NUMPY_OPERATIONS:
                values[node] = NUMPY_OPERATIONS[node.op](*operands)
            else:
                values[node] = row_values(row_of(node), *operands)
    return values
