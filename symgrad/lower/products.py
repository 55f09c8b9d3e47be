"""Finding the large matrix products, which get loops of their own: see `gemm`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.graph.cost import guess
from symgrad.rewrite.deltas import equations, masked, unmasked

#: With a side below this, a product is skinny: it fuses with its neighbours instead.
_SHORTEST_SIDE = 24


@dataclass(frozen=True)
class MatrixProduct(g.Routine):
    """`a @ b`, where either operand may be stored transposed."""

    transposed: tuple[bool, bool]
    name = "matmul"

    def result_types(self, shapes: Sequence[g.Shape]) -> list[g.Type]:
        return [(g.REAL, (shapes[0][self.transposed[0]], shapes[1][not self.transposed[1]]))]

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        a, b = (x.T if flipped else x for x, flipped in zip(operands, self.transposed))
        with np.errstate(all="ignore"):
            return [a @ b]

    def pullback(self, *_: Any) -> Sequence[Node | None]:
        raise AssertionError("products become calls only after they are differentiated")


def with_products(roots: Sequence[Node]) -> list[Node]:
    if not any(map(_is_candidate, g.walk(roots))):
        return list(roots)
    return g.transform(roots, lambda n: _as_call(n) if _is_candidate(n) else n, in_steps=False)


def _is_candidate(node: Node) -> bool:
    if node.op is not Op.REDUCE or node.kind != "sum" or len(node.free) != 2 or len(node.args) != 2:
        return False
    sides = [guess(g.extent(i)) for i in (*node.free, node.args[1])]
    return node.dtype == g.REAL and min(sides) >= _SHORTEST_SIDE


def _as_call(node: Node) -> Node:
    (i, j), k = g.by_number(node.free), node.args[1]
    condition, value = unmasked(node.args[0])
    factors: dict[Node, Node] = {i: g.ONE, j: g.ONE}
    stack = [value]
    while stack:
        part = stack.pop()
        if part.op is Op.NEG:
            stack += [part.args[0], -g.ONE]
        elif {i, j} <= part.free and part.op is Op.MUL:
            stack += part.args
        elif {i, j} <= part.free:
            return node
        else:
            factors[j if j in part.free else i] *= part
    conditions = g.conjuncts(condition)
    if equations(condition) or any({i, j} <= c.free for c in conditions):
        return node
    if any(factor.free != {side, k} for side, factor in factors.items()):
        return node

    a, flip_a = _operand(
        masked(g.all_of(c for c in conditions if j not in c.free), factors[i]), i, k
    )
    b, flip_b = _operand(masked(g.all_of(c for c in conditions if j in c.free), factors[j]), k, j)
    [product] = g.call(MatrixProduct((flip_a, flip_b)), [a, b])
    if not conditions:
        return g.read(product, [i, j])
    # A masked factor of 0 must also silence a NaN in the other. If one shows, sum term by term.
    spoilt = g.reduce("any", g.axes(product.shape), g.isnan(g.element(product)))
    exact = g.reduce("sum", [k], masked(spoilt & condition, value))
    return g.select(spoilt, exact, g.read(product, [i, j]))


def _operand(value: Node, row: Node, column: Node) -> tuple[Node, bool]:
    """The value as a matrix, in the order that what it reads is stored in."""
    reads = [n.args[1:] for n in g.walk([value], lambda n: bool(n.free)) if n.op is Op.READ]
    flipped = reads.count((column, row)) > reads.count((row, column))
    return g.array_over([column, row] if flipped else [row, column], value), flipped
