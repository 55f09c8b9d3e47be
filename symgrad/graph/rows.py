"""A graph as a flat table of plain data, to store it or to tell it from others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import sympy as sp

from symgrad.base.errors import UnsupportedError
from symgrad.graph.arrays import data
from symgrad.graph.integers import size
from symgrad.graph.node import Node, intern, walk
from symgrad.graph.opaque import Control, Site, Step
from symgrad.graph.ops import BY_NAME, REAL, DType, Op, Operation
from symgrad.graph.program import Diagnostic

#: The op, the dtype, the rows of the arguments, and the attribute. It refers to earlier rows only.
Row: TypeAlias = tuple[str, DType, tuple[int, ...], Any]


class RowWriter:
    """`foreign` says what to write for what the graph does not define: routines, tables, symbols.

    It may add nodes of its own.
    """

    def __init__(self, foreign: Callable[[Any], Any]) -> None:
        self.rows: list[Row] = []
        self._numbers: dict[Node, int] = {}
        self._foreign = foreign

    def add(self, roots: Sequence[Node]) -> tuple[int, ...]:
        """The row of each root."""
        numbers = self._numbers
        for node in walk(roots, done=numbers):
            attr = None if node.attr is None else self._attr(node)
            if node not in numbers:
                numbers[node] = len(self.rows)
                self.rows.append(
                    (str(node.op), node.dtype, tuple([numbers[a] for a in node.args]), attr)
                )
        return tuple([numbers[root] for root in roots])

    def _attr(self, node: Node) -> Any:
        op, attr = node.op, node.attr
        if op is Op.CONST and node.dtype == REAL:
            text, exact = attr
            is_ratio = isinstance(exact, sp.Rational)
            return text, (int(exact.p), int(exact.q)) if is_ratio else self._foreign(exact)
        if op is Op.SCAN:
            reverse, exits, size, guarded = attr.control
            row = self.add(attr.inputs), self.add(attr.outputs), attr.carries, attr.xs, reverse
            if guarded:  # In the loops of a solver, which are told apart but never stored.
                return (*row, "guarded")
            return (*row, exits, size and size.size_name) if attr.control.is_dynamic else row
        if op is Op.CALL:
            return self._foreign(attr.routine), attr.rank, attr.leading
        if op is Op.DATA:
            return self._foreign(attr.values)
        if op in (Op.REQUIRE, Op.POLY, Op.SIZE):
            return tuple(attr)
        return self._foreign(attr)


def read_rows(
    rows: Iterable[Row],
    functions: Mapping[str, Operation],
    foreign: Callable[[Any], Any],
    nodes: list[Node],
) -> None:
    """Appends a node for each row. `foreign` undoes the writer's, and may use the nodes so far."""
    for name, dtype, numbers, attr in rows:
        op = BY_NAME.get(name) or functions.get(name)
        if op is None:
            raise UnsupportedError(
                f"This pickled Function uses {name!r}, which this symgrad does not know. "
                "Upgrade symgrad."
            )
        args = tuple([nodes[k] for k in numbers])
        if op is Op.DATA:
            nodes.append(data(foreign(attr)))
            continue
        if op is Op.CONST and dtype == REAL:
            text, exact = attr
            attr = text, sp.Rational(*exact) if isinstance(exact, tuple) else foreign(exact)
        elif op is Op.SCAN:
            inputs, outputs = (tuple([nodes[k] for k in own]) for own in attr[:2])
            carries, xs, reverse, exits, bound = list[Any]([*attr[2:], False, None])[:5]
            attr = Step(
                inputs, outputs, carries, xs, Control(reverse, exits, bound and size(bound))
            )
        elif op is Op.CALL:
            attr = Site(foreign(attr[0]), *attr[1:])
        elif op is Op.REQUIRE:
            attr = Diagnostic(*attr)
        elif attr is not None:
            attr = foreign(attr)
        # Through the constructors, since the writer's normal form may not be today's.
        like = Node()
        like.op, like.dtype, like.attr = op, dtype, attr
        nodes.append(op.rebuild(like, args) if op.rebuild else intern(op, args, attr, dtype))
