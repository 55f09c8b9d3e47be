"""Arrays, reads and reductions, and the one substitution of indices.

An array is closed: `build` binds all the indices of its body, numbered 0, 1, ... by axis. A
reduction binds the lowest numbers that its free indices leave. So equal formulas are one node.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad.graph.integers import FALSE, extent, fixed, index, integer, volume
from symgrad.graph.logic import all_of, any_of, conjuncts
from symgrad.graph.node import Node, Shape, intern, rebuild, walk
from symgrad.graph.ops import BOOL, INT, REAL, DType, Op
from symgrad.graph.scalar import choose, constant, convert, is_value, real, select, zero

NUMPY_DTYPES: dict[DType, type] = {REAL: np.float64, INT: np.int64, BOOL: np.bool_}

#: The mask of a stencil that is applied many times would otherwise grow with every step.
_MOST_TRANSPARENT_NODES = 64


def numpy_dtype(dtype: DType, precision: np.dtype[Any]) -> np.dtype[Any]:
    """How a kernel of this precision stores such values."""
    return precision if dtype == REAL else np.dtype(NUMPY_DTYPES[dtype])


def as_shape(lengths: Iterable[Node | int]) -> Shape:
    return tuple([integer(length) for length in lengths])


def variable(identity: Hashable, dtype: DType = REAL, shape: Iterable[Node | int] = ()) -> Node:
    """An input. Those of a program or a step are identified by their position."""
    lengths = as_shape(shape)
    return intern(Op.INPUT, lengths, identity, dtype, lengths)


class Table:
    """A read-only copy of a constant array, equal to any other with the same contents."""

    def __init__(self, values: np.ndarray, dtype: DType) -> None:
        self.values: np.ndarray = np.array(values, dtype=NUMPY_DTYPES[dtype], order="C")
        self.values.flags.writeable = False
        self.digest = hashlib.blake2b(self.values.reshape(-1).view(np.uint8).data).digest()
        # Not the digest: formulas that differ only in their data should share a kernel.
        self.key = self.values.size

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.digest == other.digest


def data(values: Any) -> Node:
    """A constant array of real numbers, integers or Booleans."""
    values = np.asarray(values)
    if values.ndim == 0:
        return constant(values.item())
    dtype = {"b": BOOL, "i": INT, "u": INT, "f": REAL}[values.dtype.kind]
    shape = as_shape(values.shape)
    if values.size == 0:
        return build(shape, zero(dtype))
    return intern(Op.DATA, shape, Table(values, dtype), dtype, shape)


def axes(shape: Iterable[Node], first: int = 0) -> tuple[Node, ...]:
    """The indices over a shape, numbered from `first`. An axis of length 1 gets the constant 0."""
    return tuple([index(first + k, length) for k, length in enumerate(shape)])


def flat_position(position: Iterable[Node], shape: Iterable[Node | int]) -> Node:
    """The place of an element in C order."""
    flat = integer(0)
    for i, length in zip(position, shape):
        flat = flat * length + i
    return flat


def unravelled(flat: Node, shape: Shape) -> list[Node]:
    """The position of the element at a place in C order."""
    position = []
    for length in shape[:0:-1]:
        position.append(flat % length)
        flat = flat // length
    return [flat, *position[::-1]] if shape else []


def fresh(shape: Iterable[Node], *used: Node) -> tuple[Node, ...]:
    """Indices over a shape that none of the `used` nodes has free."""
    return axes(shape, max([-1, *(i.number for node in used for i in node.free)]) + 1)


def by_number(indices: Iterable[Node]) -> list[Node]:
    return sorted(indices, key=lambda i: (i.number, i.key))


def build(shape: Iterable[Node | int], body: Node) -> Node:
    """The array whose element at `axes(shape)` is the body. With no axes, the body itself."""
    lengths = as_shape(shape)
    own = axes(lengths)
    assert not body.shape and body.free.issubset(own), "an array binds all the indices of its body"
    if not lengths:
        return body
    if body.op is Op.READ and body.args[1:] == own and body.args[0].shape == lengths:
        return body.args[0]
    return intern(Op.BUILD, (body, *lengths), None, body.dtype, lengths, binds=own)


def as_partial(array: Node) -> Node:
    """The same array, marked as a step of a contraction. A pass is free to drop the mark."""
    if array.op is not Op.BUILD:
        return array
    return intern(Op.BUILD, array.args, True, array.dtype, array.shape, binds=axes(array.shape))


def tabulate(shape: Iterable[Node | int], element: Callable[..., Node]) -> Node:
    """`build`, with the body given as a function of the indices."""
    lengths = as_shape(shape)
    return build(lengths, element(*axes(lengths)))


def array_over(indices: Sequence[Node], body: Node) -> Node:
    """The array with one axis for each of these indices, whatever their numbers."""
    shape = [extent(i) for i in indices]
    return build(shape, substitute(body, dict(zip(indices, axes(shape)))))


def stored(value: Node) -> Node:
    """The same scalar, as a read of an array: substituting into it then copies no arithmetic."""
    if value.op is Op.READ or _is_transparent(value):
        return value
    indices = by_number(value.free)
    return read(array_over(indices, value), indices)


def element(array: Node) -> Node:
    """The array read at its own axes."""
    return read(array, axes(array.shape))


def row(array: Node, k: Node | int) -> Node:
    """`array[k]`."""
    return tabulate(array.shape[1:], lambda *at: read(array, [k, *at]))


def ravel(array: Node) -> Node:
    return tabulate([volume(array.shape)], lambda k: read(array, unravelled(k, array.shape)))


def stack(items: Sequence[Node]) -> Node:
    """Scalars, or arrays of one shape, along a new first axis."""
    shape = items[0].shape
    return tabulate((len(items), *shape), lambda k, *at: choose(k, [read(a, at) for a in items]))


def read(array: Node, position: Iterable[Node | int]) -> Node:
    """One element. Out of range it is unspecified and harmless; `checked_read` complains."""
    at = as_shape(position)
    assert len(at) == len(array.shape), "a read takes one index for each axis"
    if not at:
        return array
    if array.op is Op.DATA and all(
        i.op is Op.CONST and 0 <= i.literal < n.literal for i, n in zip(at, array.shape)
    ):
        return constant(array.table.values[tuple([i.literal for i in at])].item())
    if array.op is Op.BUILD:
        body, mapping = array.args[0], dict(zip(axes(array.shape), at))
        while body.op is Op.CHOOSE and (k := substitute(body.args[0], mapping)).op is Op.CONST:
            body = body.args[1 + min(max(k.literal, 0), len(body.args) - 2)]
        if _is_transparent(body) or (body is not array.args[0] and body.op is Op.READ):
            return substitute(body, mapping)
    return intern(Op.READ, (array, *at), None, array.dtype)


def _is_transparent(body: Node) -> bool:
    """Index arithmetic and masks must stay visible: loop bounds and sparsity come from them."""
    if not body.free:
        return True
    if body.dtype == INT and body.op is Op.READ:
        return True
    if body.dtype == BOOL and not body.plain:
        return all(map(_is_lookup_test, conjuncts(body)))
    if not body.plain or (body.dtype == REAL and body.op not in (Op.TO_REAL, Op.SELECT)):
        return False
    return len(walk([body], lambda node: bool(node.free))) <= _MOST_TRANSPARENT_NODES


def _is_lookup_test(test: Node) -> bool:
    """Whether it compares an index with integers at another, as `k >= ptr[i]` does."""
    if test.op not in (Op.GE0, Op.EQ0) or len(test.free) < 2:
        return False
    parts = walk([test], lambda node: bool(node.free) and node.op is not Op.READ)
    is_small = len(parts) <= _MOST_TRANSPARENT_NODES
    return (
        is_small
        and any(part.op is Op.INDEX for part in parts)
        and all(part.dtype != REAL and part.op is not Op.REDUCE for part in parts if part.free)
    )


def identity(kind: str, dtype: DType) -> Node:
    """What an empty reduction gives."""
    if kind in ("max", "min"):
        if dtype == REAL:
            return real(-math.inf if kind == "max" else math.inf)
        return integer(-(2**63) if kind == "max" else 2**63 - 1)
    return convert(int(kind == "prod"), dtype)


def reduce(kind: str, indices: Iterable[Node], body: Node) -> Node:
    """The "sum", "prod", "max", "min" or "any" of the body over the indices."""
    over = [i for i in indices if i.op is Op.INDEX]
    empty = identity(kind, body.dtype)
    if not over:
        return body
    if body is empty or any(fixed(extent(i)) == 0 for i in over):
        return empty
    idle = [i for i in over if i not in body.free]
    if idle and kind != "prod":
        # Counted in the body's own type, a real count does not wrap around.
        count = math.prod([convert(extent(i), REAL if body.dtype == REAL else INT) for i in idle])
        inner = reduce(kind, [i for i in over if i in body.free], body)
        nonempty = all_of([extent(i) > 0 for i in idle])
        if kind == "any":
            return nonempty & inner
        safe = kind == "sum" and inner.op is Op.CONST and math.isfinite(inner.value)
        return (
            inner * count
            if safe
            else select(nonempty, inner * count if kind == "sum" else inner, empty)
        )
    if kind == "any" and body.op is Op.OR:
        return any_of([reduce(kind, over, part) for part in body.args])
    if kind == "any" and any(part.free.isdisjoint(over) for part in body.args if body.op is Op.AND):
        inside = all_of([c for c in conjuncts(body) if not c.free.isdisjoint(over)])
        outside = [c for c in conjuncts(body) if c.free.isdisjoint(over)]
        return all_of([*outside, reduce(kind, over, inside)])
    if body.op is Op.REDUCE and body.kind == kind:
        deeper = fresh(map(extent, body.args[1:]), body, *over)
        over, body = [*over, *deeper], substitute(body.args[0], dict(zip(body.args[1:], deeper)))
    own = _binders(over, body.free.difference(over))
    if own != over:
        return reduce(kind, own, substitute(body, dict(zip(over, own))))
    return intern(Op.REDUCE, (body, *own), kind, body.dtype, binds=own)


def reduce_all(kind: str, node: Node) -> Node:
    """Over all the entries of an array, or all the free indices of a scalar."""
    scalar = element(node) if node.shape else node
    return reduce(kind, by_number(scalar.free), scalar)


def _binders(over: Sequence[Node], free: Iterable[Node]) -> list[Node]:
    taken = {i.number for i in free}
    numbers = (k for k in itertools.count() if k not in taken)
    return [index(number, extent(i)) for i, number in zip(over, numbers)]


def substitute(node: Node, mapping: Mapping[Node, Node]) -> Node:
    """The node with free indices replaced by integers, all at once and without capture."""
    return substitute_all([node], mapping)[0]


def substitute_all(
    nodes: Sequence[Node], mapping: Mapping[Node, Node], done: dict[Node, Node] | None = None
) -> list[Node]:
    """`substitute` on several nodes. `done` carries results between calls with one mapping."""
    moved = {old: new for old, new in mapping.items() if old is not new and old.op is Op.INDEX}
    if not moved:
        return list(nodes)
    keys = moved.keys()
    done = {} if done is None else done
    done.update(moved)

    def decided(node: Node) -> bool:
        # Unrolling a long choice item by item would be quadratic if each step walked them all.
        is_long = node.op is Op.CHOOSE and len(node.args) > 16
        return is_long and moved.get(node.args[0], node).op is Op.CONST

    def enter(node: Node) -> bool:
        return not (node.op is Op.REDUCE or keys.isdisjoint(node.free) or decided(node))

    for node in walk(nodes, enter, done):
        if keys.isdisjoint(node.free):
            done[node] = node
        elif decided(node):
            item = node.args[1 + min(max(moved[node.args[0]].literal, 0), len(node.args) - 2)]
            done[node] = substitute_all([item], moved, done)[0]
        elif node.op is Op.REDUCE:
            outer = {i: moved.get(i, i) for i in node.free}
            own = _binders(node.args[1:], [i for new in outer.values() for i in new.free])
            body = substitute(node.args[0], outer | dict(zip(node.args[1:], own)))
            done[node] = reduce(node.kind, own, body)
        else:
            done[node] = rebuild(node, [done[arg] for arg in node.args])
    return [done[node] for node in nodes]


def peek(node: Node) -> Node:
    """The formula behind a read of a built array, through any number of views."""
    while node.op is Op.READ and node.args[0].op is Op.BUILD:
        array = node.args[0]
        node = substitute(array.args[0], dict(zip(axes(array.shape), node.args[1:])))
    return node


def in_range(position: Iterable[Node], shape: Iterable[Node]) -> Node:
    """The condition that a position lies inside a shape."""
    return all_of([c for i, length in zip(position, shape) for c in (i >= 0, i < length)])


def is_zeros(array: Node) -> bool:
    body = array.args[0] if array.op is Op.BUILD else array
    return body is FALSE or is_value(body, 0)


def _rebuilt(node: Node, args: Sequence[Node]) -> Node:
    array = build(args[1:], args[0])
    return as_partial(array) if node.is_partial and array.args[:1] == (args[0],) else array


Op.INPUT.rebuild = lambda node, args: variable(node.identity, node.dtype, args)
Op.BUILD.rebuild = _rebuilt
Op.READ.rebuild = lambda _, args: read(args[0], args[1:])
Op.REDUCE.rebuild = lambda node, args: reduce(node.kind, args[1:], args[0])
