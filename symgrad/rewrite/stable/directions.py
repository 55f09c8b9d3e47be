"""A guarded direction jumps at 0, but what is made of it may be smooth.

    axis = w/angle if angle > 0 else default;  sin(angle)*axis   becomes, at 0,   w - ...

So the pole is followed from the guard to each operation in which it cancels.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import order_in, rarely
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.cones import differentiated
from symgrad.rewrite.stable.continuation import Continuation
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.laurent import floored
from symgrad.rewrite.stable.points import SingledOut
from symgrad.rewrite.stable.roots import divisors

_PASSING = {*g.ARITHMETIC, Op.SELECT, Op.CHOOSE, Op.READ, Op.BUILD, Op.REDUCE, "rounded"}
_MOST_ROOTS, _MOST_TRIES = 16, 200
#: Up to this length, the series has all the digits.
_SHORT = 1e-6


def past_directions(roots: Sequence[Node]) -> list[Node]:
    found = _roots(roots)
    for k in range(_MOST_ROOTS):
        if k >= len(found):
            break
        before, roots = list(roots), _past(roots, found[k])
        found = found if roots == before else _roots(roots)
    return g.rewrite(roots, steps=past_directions)


def _roots(formulas: Sequence[Node]) -> list[Node]:
    return list(dict.fromkeys(map(g.peek, divisors(formulas))))


def _past(roots: Sequence[Node], root: Node) -> list[Node]:
    moving = g.dependents(differentiated(roots, lambda node: not is_patched(node)), [root])
    is_short, poles, guarded = root <= _SHORT, set[Node](), set[Node]()
    point, tries = {is_short: SingledOut(root, g.ZERO, False, _SHORT)}, itertools.count()

    def rule(old: Node, new: Node) -> Node:
        if old not in moving or old.op not in _PASSING or old.dtype != g.REAL or is_patched(old):
            return new
        top = head(g.divisor_of(old) or old)
        is_guard = bool(floored(top)) or (top.op is Op.SELECT and top.args[0] in moving)
        has_pole = not poles.isdisjoint(old.args) or g.divisor_of(old) in moving
        if guarded.isdisjoint(old.args) and not (has_pole and is_guard):
            poles.update([old] * has_pole)
            return new
        meets = old.op in (Op.MUL, Op.DIV, Op.ADD) and moving.issuperset(old.args)
        if (meets or is_guard) and root.free <= old.free and next(tries) < _MOST_TRIES:
            around = Continuation(g.select(is_short, make("rounded", new), new), point, new)
            if not around.has_pole():
                # A guard that leaves no jump is a patch like any other.
                continued = None if old.op is Op.SELECT else around.continued()
                where = rarely(is_short & (order_in(root) > 0))
                return g.select(where, continued, new) if continued else new
        guarded.add(old)
        return new

    return g.rewrite(roots, rule)
