"""Putting an array's formula where the array is read, when that costs little or nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.cost import elements, points, price_up_to

#: How many operations may be repeated to save storing an element and loading it again.
_RECOMPUTE = 20
#: A longer stack stays an array: a loop that inlined it would have to be unrolled.
_LONGEST_CHOICE = 16


def _inline(roots: Sequence[Node], wanted: Callable[[Node, Node], bool]) -> list[Node]:
    """`wanted(old, new)` decides for an array, given also what it has become."""
    done: dict[Node, Node] = {}
    chosen: set[Node] = set()
    substitutions: dict[tuple[tuple[Node, ...], ...], dict[Node, Node]] = {}
    for node in g.walk(roots):
        args = [done[arg] for arg in node.args]
        if node.op == "read" and node.args[0] in chosen:
            own, at = g.axes(args[0].shape), tuple(args[1:])
            known = substitutions.setdefault((own, at), {})
            [done[node]] = g.substitute_all([args[0].args[0]], dict(zip(own, at)), known)
            continue
        done[node] = g.rebuild(node, args)
        if node.op == "build" and done[node].op == "build" and wanted(node, done[node]):
            chosen.add(node)
    return [done[root] for root in roots]


def _is_view(body: Node) -> bool:
    return (body.args[0] if body.op == "neg" else body).op == "read"


def inline_views(roots: Sequence[Node]) -> list[Node]:
    return _inline(roots, lambda _, new: _is_view(new.args[0]))


def inline_elementwise(roots: Sequence[Node]) -> list[Node]:
    """Inline every array but those that are reductions, whatever it costs."""
    return _inline(roots, lambda _, new: new.args[0].op != "reduce")


def inline_cheap(roots: Sequence[Node]) -> list[Node]:
    """Inline arrays whose elements are each read once, and those that are cheap to repeat."""
    order = g.walk(roots)
    reads: dict[Node, list[Node]] = {}
    kept = set(roots)
    for node in order:
        if node.op == "read":
            reads.setdefault(node.args[0], []).append(node)
        elif node.dtype == g.TUPLE:
            kept.update(node.args)
    compared = _compared(order)
    reducing: set[Node] = set()
    seen: set[Node] = set()

    def reduces(body: Node) -> bool:
        for node in g.walk([body], lambda n: bool(n.free), seen):
            seen.add(node)
            if node.free and (node.op == "reduce" or not reducing.isdisjoint(node.args)):
                reducing.add(node)
        return body in reducing

    def wanted(old: Node, new: Node) -> bool:
        body, uses = new.args[0], reads.get(old, [])
        if _is_view(body):
            return True
        if old in compared or not uses or _has_long_choice(body):
            return False
        if reduces(body):
            # Any other position could turn a scatter's equation into one that has no solution.
            return len(uses) == 1 and old not in kept and uses[0].args[1:] == g.axes(old.shape)
        repeats = sum(_passes(read) for read in uses) - (old not in kept)
        return repeats <= 0 or repeats * price_up_to(body, _RECOMPUTE) <= _RECOMPUTE

    return _inline(roots, wanted)


def _passes(read: Node) -> int:
    """About how many times a read visits each element."""
    if not all(i.plain for i in read.args[1:]):
        return 4
    return min(-(-points(read.free) // max(elements(read.args[0]), 1)), 4) if read.free else 1


def _has_long_choice(body: Node) -> bool:
    tops = g.walk([body], lambda node: node.op in ("choose", "neg") and bool(node.free))
    tops += body.args if body.op in ("add", "select") else ()
    return any(node.op == "choose" and len(node.args) > _LONGEST_CHOICE + 1 for node in tops)


def _compared(order: Sequence[Node]) -> set[Node]:
    """Arrays that a maximum is taken of. Finding its place needs the very same bits again."""
    found: set[Node] = set()
    for node in reversed(order):
        is_extreme = node.op == "reduce" and node.attr in ("max", "min") and node.dtype == g.REAL
        if is_extreme or (node in found and node.op == "read"):
            found.add(node.args[0])
    return found
