"""A graph as a flat table of plain data, to store it or to tell it from others."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import sympy as sp

from symgrad.graph.arrays import data
from symgrad.graph.node import REAL, REBUILD, DType, Node, intern, walk
from symgrad.graph.opaque import Site, Step
from symgrad.graph.program import Complaint

#: The op, the dtype, the rows of the arguments, and the attribute. It refers to earlier rows only.
Row: TypeAlias = tuple[str, DType, tuple[int, ...], Any]


class Writer:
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
                    (node.op, node.dtype, tuple([numbers[a] for a in node.args]), attr)
                )
        return tuple([numbers[root] for root in roots])

    def _attr(self, node: Node) -> Any:
        op, attr = node.op, node.attr
        if op == "const" and node.dtype == REAL:
            text, exact = attr
            is_ratio = isinstance(exact, sp.Rational)
            return text, (int(exact.p), int(exact.q)) if is_ratio else self._foreign(exact)
        if op == "scan":
            return (
                self.add(attr.inputs),
                self.add(attr.outputs),
                attr.carries,
                attr.xs,
                attr.reverse,
            )
        if op == "call":
            return self._foreign(attr.routine), attr.rank, attr.leading
        if op == "data":
            return self._foreign(attr.values)
        if op in ("require", "poly", "size"):
            return tuple(attr)
        return self._foreign(attr)


def read_rows(rows: Iterable[Row], foreign: Callable[[Any], Any], nodes: list[Node]) -> None:
    """Appends a node for each row. `foreign` undoes the writer's, and may use the nodes so far."""
    for op, dtype, numbers, attr in rows:
        args = tuple([nodes[k] for k in numbers])
        if op == "data":
            nodes.append(data(foreign(attr)))
            continue
        if op == "const" and dtype == REAL:
            text, exact = attr
            attr = text, sp.Rational(*exact) if isinstance(exact, tuple) else foreign(exact)
        elif op == "scan":
            inputs, outputs = (tuple([nodes[k] for k in own]) for own in attr[:2])
            attr = Step(inputs, outputs, *attr[2:])
        elif op == "call":
            attr = Site(foreign(attr[0]), *attr[1:])
        elif op == "require":
            attr = Complaint(*attr)
        elif attr is not None:
            attr = foreign(attr)
        # Through the constructors, since the writer's normal form may not be today's.
        like: Any = SimpleNamespace(op=op, dtype=dtype, attr=attr)
        nodes.append(REBUILD[op](like, args) if op in REBUILD else intern(op, args, attr, dtype))


def digest(roots: Sequence[Node]) -> str:
    """A hash of the structure that is the same in every process.

    Of a table it takes the shape, and not the contents. Of a routine or an external function it
    takes the name and the options, and not the code.
    """
    seen: dict[Any, int] = {}

    def outline(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Node):
            return "node", writer.add([value])
        if type(value) is tuple:
            return tuple(map(outline, value))
        if not dataclasses.is_dataclass(value):
            return getattr(value, "name", None)
        options = [getattr(value, field.name) for field in dataclasses.fields(value)]
        own = [outline(option) for option in options if isinstance(option, str | int | tuple)]
        # Two routines of one name are still two.
        number = seen.setdefault(value, len(seen))
        names = getattr(value, "name", None), getattr(value, "key", None)
        return type(value).__name__, *names, number, *own

    writer = Writer(outline)
    numbers = writer.add(roots)
    # The shapes of a routine's results are no arguments of any node.
    shapes = [writer.add(node.shape) for node in list(writer._numbers) if node.op == "result"]
    rows = [
        (*row[:3], row[3][0]) if row[0] == "const" and row[1] == REAL else row
        for row in writer.rows
    ]
    text = repr((rows, numbers, shapes)).encode(errors="backslashreplace")
    return hashlib.blake2b(text, digest_size=20).hexdigest()
