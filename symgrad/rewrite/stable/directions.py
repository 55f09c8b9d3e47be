"""A guarded direction jumps at 0, but what is made of it may be smooth.

    axis = w/angle if angle > 0 else default;  sin(angle)*axis   becomes, at 0,   w - ...

So the pole is followed from the guard to each operation in which it cancels.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import order_in, rarely
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.cones import differentiated, with_exits
from symgrad.rewrite.stable.continuation import Continuation
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.laurent import floored
from symgrad.rewrite.stable.points import SingledOut
from symgrad.rewrite.stable.roots import divisors

_PASSING = {*g.ARITHMETIC, Op.SELECT, Op.CHOOSE, Op.READ, Op.BUILD, Op.REDUCE, "rounded"}
_MOST_ROOTS, _MOST_TRIES = 8, 16
#: Up to this length, the series has all the digits.
_SHORT = 1e-6


def past_directions(roots: Sequence[Node]) -> list[Node]:
    order = differentiated(roots, lambda node: not is_patched(node))
    found: dict[Node, tuple[Node, Node]] = {}
    for root in list(dict.fromkeys(map(g.peek, divisors(roots))))[:_MOST_ROOTS]:
        found |= _cancelling(order, root)
    if not found and all(node.op is not Op.SCAN for node in order):
        return list(roots)
    return with_exits(roots, found, found.get, past_directions)


def _cancelling(order: Sequence[Node], root: Node) -> dict[Node, tuple[Node, Node]]:
    """For each such operation: where the root is short, and the formula there."""
    moving, is_short = g.dependents(order, [root]), root <= _SHORT
    point = {is_short: SingledOut(root, g.ZERO, False, _SHORT)}
    poles, guarded, found, tries = set[Node](), set[Node](), {}, 0
    for node in filter(moving.__contains__, order):
        if node.op not in _PASSING or node.dtype != g.REAL or is_patched(node):
            continue
        top = head(g.divisor_of(node) or node)
        is_guard = bool(floored(top)) or (top.op is Op.SELECT and top.args[0] in moving)
        has_pole = not poles.isdisjoint(node.args) or g.divisor_of(node) in moving
        if guarded.isdisjoint(node.args) and not (has_pole and is_guard):
            poles.update([node] * has_pole)
            continue
        meets = node.op in (Op.MUL, Op.DIV, Op.ADD) and moving.issuperset(node.args)
        if meets and root.free <= node.free and (tries := tries + 1) <= _MOST_TRIES:
            choice = g.select(is_short, make("rounded", node), node)
            if continued := Continuation(choice, point, node).without_pole():
                found[node] = rarely(is_short & (order_in(root) > 0)), continued
                continue
        guarded.add(node)
    return found
