"""A function of an angle that comes from its cosine, where the angle is 0 or pi.

The slope of `acos` is infinite there. But its square is smooth, and so is any function that is even
about the end, such as `(acos(c) - pi)**2` or `acos(c)/sin(acos(c))`:

    f(acos(c))   becomes, at c = 1,   f(0) + f''(0)*s/2 + f''''(0)*s**2/24

with `s = acos(c)**2` as a series in `1 - c`. The same goes for `asin`.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import order_in, rarely
from symgrad.functions.reals import by_precision, horner
from symgrad.functions.tangents import tangent
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.kinds import head
from symgrad.rewrite.stable.origins import with_even_parts
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.regions import Region, at, opened, operands

ANGLES = frozenset(["acos", "asin"])
_MOST_ANGLES, _MOST_CLIPS = 3, 4
#: Of `acos(1 - d)**2` in d.
_SQUARE = [0.0, 2.0, 1 / 3, 4 / 45, 1 / 35]


def _inner(node: Node) -> int | None:
    """Which argument a maximum, a minimum or a choice keeps from passing 1 or -1."""
    ends = {"maximum": [-1], "minimum": [1], Op.SELECT: [-1, 1]}.get(node.op, [])
    for end, other in ((-1, -2), (-2, -1)) if len(node.args) == 2 + (node.op is Op.SELECT) else ():
        if any(g.is_value(head(node.args[end]), value) for value in ends):
            return other
    return None


def _unclipped(cosine: Node, depth: int = _MOST_CLIPS) -> Node:
    if not depth or not (k := _inner(head(cosine))):
        return cosine
    clip = g.peek(cosine)
    inner = _unclipped(clip.args[k], depth - 1)
    tested = head(clip.args[0]).args if clip.op is Op.SELECT else [inner]
    is_clip = any(head(_unclipped(x, depth - 1)) is head(inner) for x in tested)
    return inner if is_clip else cosine


def squared_angle(cosine: Node) -> Node:
    """For a cosine close to 1."""
    return horner(1 - _unclipped(cosine), _SQUARE)


def without_ties(patterns: Patterns, node: Node) -> Node | None:
    """An angle whose clipped cosine has no kink: the inner side has an infinite slope."""

    def chosen(clipped: Node) -> Node:
        if _unclipped(clipped) is clipped or not (k := _inner(clip := g.peek(clipped))):
            return clipped
        args = list(clip.args)
        args[k] = x = chosen(args[k])
        if clip.op is Op.SELECT:
            test = g.peek(args[0])
            return g.select(g.rebuild(test, [*map(chosen, test.args)]), *args[1:])
        return g.select(x >= 1, g.ONE, x) if clip.op == "minimum" else g.select(x <= -1, -g.ONE, x)

    return make(node.op, chosen(node.args[0]))


def even_at_ends(roots: Sequence[Node]) -> list[Node]:
    children = lambda node: () if node.op in ANGLES else operands(node)
    return with_even_parts(ANGLES, children, _resolved, roots)


def _resolved(node: Node, cone: frozenset[Node]) -> tuple[Node, Node] | None:
    region = Region(*opened(node, {n for n in cone if n.op not in ANGLES}))
    formula, conditions = region.formula, []
    angles = [(x, angle) for x, angle in region.leaves.items() if angle.op in ANGLES]
    for x, angle in angles[:_MOST_ANGLES]:
        cosine = g.variable(("cosine", x.identity))
        region.leaves[cosine] = _unclipped(angle.args[0])
        # Rounding may take a clipped cosine a little beyond its end.
        gap = 1 - g.select(cosine < 0, -cosine, cosine)
        order = order_in(cosine)
        # A second derivative cancels close to the end too.
        widest = g.select(order > 1, by_precision(1e-8, 1e-4), g.ZERO)
        is_end = (gap <= widest) & (gap > by_precision(-1e-13, -1e-5)) & (order > 0)
        slopes = [formula]
        for _ in range(4):
            slopes.append(tangent(slopes[-1], x))
        end = g.select(cosine < 0, make(angle.op, -g.ONE), make(angle.op, g.ONE))
        _, first, second, _, fourth = g.replace(slopes, {x: end})
        value = at(formula, {x: g.stop(x)})
        square = horner(gap, _SQUARE)
        rest = g.select(order > 1, fourth * g.powi(square, 2) / 24, g.ZERO)
        highest = 4 if g.is_value(fourth, 0) else 2
        rest += g.select(order > highest, make("unknown", gap), g.ZERO)
        change = second * square / 2 + rest
        is_even = make("abs", first) <= by_precision(1e-14, 1e-6) * make("abs", second)
        conditions.append(is_end)
        formula = g.select(is_end & is_even, value + (change - g.stop(change)), formula)
    if not conditions:
        return None
    where, value = region.restored(g.any_of(conditions), formula)
    return rarely(where), make("rounded", make("rounded", value))
