"""What the graph writes as a choice between integers: wrapped indices, `max`, `min` and `abs`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgrad import graph as g
from symgrad.graph import Node, Op


def extremum(node: Node) -> tuple[str, tuple[Node, ...]] | None:
    """If the node is a "max", a "min" or an "abs" of integers: which, and of what."""
    if node.op is not Op.SELECT or node.dtype != g.INT or node.plain:
        return None
    condition, yes, no = node.args
    if condition in (no < yes, no <= yes):
        return ("abs", (no,)) if yes is -no else ("max", (no, yes))
    return ("min", (no, yes)) if condition in (yes < no, yes <= no) else None


def without_wrapping(roots: Sequence[Node]) -> list[Node]:
    """For integer arguments that are in range and not negative."""

    def unwrapped(index: Node, length: Node) -> Node:
        return g.wrapped(index, length) if _may_be_negative(index) else index

    return g.transform(_with_wraps_as(roots, unwrapped), _as_in_python)


def _may_be_negative(index: Node) -> bool:
    """Even if no integer argument is."""
    parts = g.walk([index], lambda node: node.dtype == g.INT and node.op is not Op.INPUT)
    return any(
        part.op in (Op.TO_INT, Op.RESULT)
        or (part.op is Op.DATA and part.dtype == g.INT and (part.table.values < 0).any())
        or (part.dtype == g.INT and min(g.terms(part).values(), default=0) < 0)
        for part in parts
    )


def _as_in_python(node: Node) -> Node:
    """A reader knows that `x[-k]` counts from the end."""
    if node.op is not Op.READ or node.args[0].op is not Op.INPUT:
        return node
    array, *at = node.args
    bare = [
        i.args[2] if _is_wrap(i) and i.args[1] - i.args[2] is length else i
        for i, length in zip(at, array.shape)
    ]
    return g.rebuild(node, [array, *bare])


def with_wrap_nodes(roots: Sequence[Node]) -> list[Node]:
    """For index data that is in range. A `wrap` node is its first argument modulo its second."""
    return _with_wraps_as(roots, lambda *args: g.intern(Op.WRAP, args, None, g.INT))


def _with_wraps_as(roots: Sequence[Node], form: Callable[[Node, Node], Node]) -> list[Node]:
    """Only positions count: `np.where(k < 0, k + 360, k)` looks the same, and has no range."""
    positions: list[Node] = []
    order = g.walk_steps(roots)
    for node in order:
        if node.op in (Op.READ, Op.CHOOSE):
            positions += node.args[1:] if node.op is Op.READ else node.args[:1]
        elif node.op is Op.EQ0 and any(atom.op is Op.INDEX for atom in node.args[0].args):
            positions += node.args  # of a scatter
    parts = g.walk(positions, lambda node: node.op in (Op.POLY, Op.FLOORDIV, Op.GROUP))
    wraps = set(filter(_is_wrap, parts))
    if not wraps:
        return list(roots)
    holding = {c for wrap in wraps for c in (wrap >= 0, wrap < wrap.args[1] - wrap.args[2])}

    def rule(old: Node, new: Node) -> Node:
        if old in wraps and _is_wrap(new):
            return form(new.args[2], new.args[1] - new.args[2])
        return g.TRUE if old in holding else new

    return g.rewrite(roots, rule, steps=True)


def _is_wrap(node: Node) -> bool:
    if node.op is not Op.SELECT or node.dtype != g.INT or node.plain:
        return False
    condition, yes, no = node.args
    return condition is (no < 0) and (yes - no).plain
