"""A slow, obvious NumPy interpreter: for a graph that is used once, and to test passes against.

A scalar with free indices is held as an array with one axis for each, in a fixed order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgrad import graph as g
from symgrad.functions import row_of
from symgrad.functions.values import NUMPY_OPERATIONS, row_values
from symgrad.graph import Node, Op

Values: TypeAlias = dict[Node, Any]

_REDUCE: dict[str, Any] = {
    "sum": np.sum,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "any": np.any,
}
_ELEMENTWISE: dict[str, Any] = {
    **NUMPY_OPERATIONS,
    Op.FLOORDIV: np.floor_divide,
    Op.POS: lambda a: np.maximum(a, 0),
    Op.GE0: lambda a: a >= 0,
    Op.EQ0: lambda a: a == 0,
    Op.GROUP: lambda a: a,
    Op.STOP: lambda a: a,
    **dict.fromkeys([Op.LIMIT, Op.BISECTED], lambda a, *_: a),
    Op.NAME: lambda a: a,
    Op.REQUIRE: lambda _, a: a,
}


def evaluate(
    roots: Sequence[Node], inputs: Mapping[Node, Any], sizes: Mapping[str, int] | None = None
) -> list[Any]:
    """The roots' values, given {input node: value}. Plain named sizes are read off the shapes."""
    sizes = dict(sizes or {})
    for node, value in inputs.items():
        for length, actual in zip(node.shape, np.shape(value)):
            if length.op is Op.SIZE:
                sizes.setdefault(length.size_name, actual)
    values: Values = {n: np.asarray(v, g.NUMPY_DTYPES[n.dtype]) for n, v in inputs.items()}
    return extend(values, roots, sizes)


def extend(values: Values, roots: Sequence[Node], sizes: dict[str, int]) -> list[Any]:
    """The roots' values. `values` has those of the inputs, and gains all that are worked out."""
    with np.errstate(all="ignore"):
        for node in g.walk(roots, done=values):
            values[node] = _value(node, values, sizes)
    return [values[root] for root in roots]


def run(
    program: g.Program, arguments: Sequence[Any], sizes: Mapping[str, int] | None = None
) -> list[Any]:
    """A program's outputs, or the error of its first check that fails."""
    values = evaluate(program.roots, dict(zip(program.inputs, arguments)), sizes)
    count = len(program.outputs)
    for failed, (_, diagnostic) in zip(values[count:], program.checks):
        if failed:
            raise diagnostic.error()
    return values[:count]


def _spread(node: Node, over: Sequence[Node], values: Values) -> Any:
    """The node's value with one axis for each index of `over`, of length 1 where it has none."""
    if not node.free or len(over) == 1:
        value = np.asarray(values[node])
        return value if len(over) == value.ndim else value.reshape([1] * len(over))
    own = g.by_number(node.free)
    value = np.transpose(values[node], [own.index(i) for i in over if i in node.free])
    lengths = iter(value.shape)
    return value.reshape([next(lengths) if i in node.free else 1 for i in over])


def _value(node: Node, values: Values, sizes: dict[str, int]) -> Any:
    op, args, attr = node.op, node.args, node.attr
    if op is Op.CONST:
        return np.asarray(node.value)
    over = g.by_number(node.free) if node.free else []
    grid = tuple([int(values[i.args[0]]) for i in over])
    if op in _ELEMENTWISE and not (over or node.shape or op is Op.GE0):
        return np.asarray(_ELEMENTWISE[op](*[values[x] for x in args]), g.NUMPY_DTYPES[node.dtype])
    if op is Op.SIZE:
        return np.asarray(sizes[attr[0]], np.int64)
    if op is Op.INDEX:
        return np.arange(grid[0])
    if op is Op.DATA:
        return attr.values
    if op is Op.INPUT:
        raise KeyError(f"no value for {node}")
    if op is Op.RESULT:
        return np.asarray(values[args[0]][attr])
    if op in (Op.SCAN, Op.CALL):
        return (_scan if op is Op.SCAN else _call)(node, values, sizes)
    if op is Op.GE0 and not args[0].plain and args[0].op is Op.POLY:
        # In Python's integers, where a difference cannot wrap.
        atoms = [_spread(atom, over, values).astype(object) for atom in args[0].args]
        gap = sum(c * math.prod(atoms[k] for k in factors) for c, factors in args[0].monomials)
        return np.broadcast_to(np.asarray(gap >= 0, bool), grid)
    if op is Op.NAME and node.shape:
        return values[args[0]]
    if op is Op.BUILD:
        shape = tuple([int(values[n]) for n in node.shape])
        return np.broadcast_to(_spread(args[0], g.axes(node.shape), values), shape).copy()
    if op is Op.REDUCE:
        shape = grid + tuple(len(values[i]) for i in args[1:])
        body = np.broadcast_to(_spread(args[0], [*over, *args[1:]], values), shape)
        inner = tuple(range(len(over), len(shape)))
        start = {"initial": g.identity(attr, node.dtype).value} if attr in ("max", "min") else {}
        return np.asarray(_REDUCE[attr](body, axis=inner, **start))
    if op is Op.READ:
        return _read(values[args[0]], [_spread(i, over, values) for i in args[1:]], grid)
    operands = [_spread(arg, over, values) for arg in args]
    result: np.ndarray = np.asarray(_elementwise(node, operands), g.NUMPY_DTYPES[node.dtype])
    return result if result.shape == grid else np.broadcast_to(result, grid)


def _elementwise(node: Node, args: Sequence[Any]) -> Any:
    if node.op is Op.POLY:
        return sum(c * math.prod(args[k] for k in factors) for c, factors in node.monomials)
    if node.op is Op.POWI:
        return args[0] ** float(node.exponent)
    if node.op is Op.CHOOSE:
        position, *items = np.broadcast_arrays(*args)
        return np.take_along_axis(np.stack(items), np.clip(position, 0, len(items) - 1)[None], 0)[0]
    if node.op in _ELEMENTWISE:
        return _ELEMENTWISE[node.op](*args)
    return row_values(row_of(node), *args)


def _read(array: Any, position: Sequence[Any], grid: tuple[int, ...]) -> Any:
    # Out of range is NaN, so that a pass which lets such a read reach a result is caught.
    result = np.full(grid, np.nan if array.dtype.kind == "f" else 0, array.dtype)
    position = [np.broadcast_to(i, grid) for i in position]
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(position, array.shape)], axis=0)
    result[inside] = array[tuple(i[inside] for i in position)]
    return result


def _scan(node: Node, values: Values, sizes: dict[str, int]) -> list[Any]:
    step = node.step
    length, *operands = (values[arg] for arg in node.args)
    carries, xs = operands[: step.carries], operands[step.carries : step.carries + step.xs]
    constants = operands[step.carries + step.xs :]
    ys: list[np.ndarray] = [
        np.zeros([int(n) for n in evaluate(shape, {}, sizes)], g.NUMPY_DTYPES[dtype])
        for dtype, shape in g.result_types(node)[step.carries :]
    ]
    if step.control.size:
        sizes, length = sizes | {step.control.size.size_name: int(length)}, 1
    steps = itertools.count() if step.control.exits else range(length)[:: 1 - 2 * step.reverse]
    for t in steps:
        if step.control.exits and not carries[0]:
            break
        given = dict(zip(step.inputs, [*carries, *(x[t] for x in xs), *constants]))
        outputs = evaluate(step.outputs, given, sizes)
        carries = outputs[: step.carries]
        for y, row in zip(ys, outputs[step.carries :]):
            y[t] = row
    return [*carries, *ys]


def _call(node: Node, values: Values, sizes: dict[str, int]) -> Sequence[Any]:
    site = node.site
    batch = tuple(int(values[n]) for n in node.args[: site.rank])
    operands = []
    for arg, leading in zip(node.args[site.rank :], site.leading):
        core = values[arg].shape[len(leading) :]
        shape = [n if axis in leading else 1 for axis, n in enumerate(batch)]
        operands.append(np.broadcast_to(values[arg].reshape([*shape, *core]), batch + core))
    return site.routine.evaluate(batch, operands)
