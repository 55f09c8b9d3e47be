"""Long formulas as many small functions, since LLVM takes more than linear time on a large one.

Values pass from piece to piece through a scratch buffer, in which each has a place of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.lower import loops as ir
from symgrad.native.writer import BYTES, I8, PTR, Value, Writer

#: A formula with more operations than this is cut into pieces.
LONGEST = 1500
_PIECE = 250
#: The words of that buffer for one thread. They are counted while the kernel is written.
WORDS = g.intern(Op.SPILLED, (), None, g.INT)


class Spilled(NamedTuple):
    """Where a value is kept. `like` has its type, and the scope in which it is there."""

    start: int
    like: Value

    def get(self, w: Writer, base: Value, level: int) -> Value:
        return w.load_like(w.offset(base, I8, self.start), self.like, level)


class Pieces:
    def __init__(self, nodes: Sequence[Node], roots: Sequence[Node]) -> None:
        self.uses = Counter([arg for node in nodes for arg in node.args])
        self.uses.update(roots)
        self.buffer = ir.Buffer(-1, "scratch", g.INT, (ir.WORKERS, WORDS))
        self.size = 0

    def _put(self, w: Writer, base: Value, value: Value) -> Spilled:
        size = BYTES[value.element] * value.lanes
        start = -(-self.size // size) * size
        self.size = start + size
        w.store(w.as_stored(value), w.offset(base, I8, start))
        return Spilled(start, value)

    def write(
        self,
        w: Writer,
        base: Value,
        order: Sequence[Node],
        roots: Sequence[Node],
        value_of: Callable[[Node], Value],
        compute: Callable[[Writer, Node, Sequence[Value]], Value],
    ) -> None:
        """Evaluate the nodes, and leave in `w.spilled` those that anything else needs.

        `value_of` evaluates in the caller; `compute` does one operation in a piece.
        """
        piece: dict[Node, None] = {}
        memory = Value("%spills", PTR)
        # Counted again, as a loop's interior has formulas that the schedule does not.
        uses = Counter([*roots, *(arg for node in order for arg in node.args)])

        def flush() -> None:
            inner, inside = Writer(w.module), Counter([arg for n in piece for arg in n.args])
            values: dict[Node, Value] = {}

            def argument(node: Node) -> Value:
                if node not in values and node.op is Op.CONST:
                    values[node] = value_of(node)
                elif node not in values:
                    if node not in w.spilled:
                        w.keep(node, self._put(w, base, value_of(node)))
                    values[node] = w.spilled[node].get(inner, memory, 0)
                return values[node]

            # These first: a load's guard may be in the piece, whose results exist only later.
            for arg in inside:
                if arg not in piece:
                    argument(arg)
            for node in piece:
                values[node] = compute(inner, node, [argument(arg) for arg in node.args])
                if max(uses[node], self.uses[node]) > inside[node]:
                    w.keep(node, self._put(inner, memory, values[node]))
            inner.line("ret void")
            name = w.module.fresh_name("piece")
            inner.define("internal void", name, [memory], "noinline")
            w.call(name, "void", base)
            piece.clear()

        for node in order:
            # Only the caller has the buffers and the loops' indices.
            is_callers = node.op in (Op.LOAD, "extern") or not node.args
            if len(piece) >= _PIECE or (is_callers and any(arg in piece for arg in node.args)):
                flush()
            if not is_callers:
                piece[node] = None
            elif not all(arg.plain for arg in node.args):
                value_of(node)
        flush()
