"""A function of a length, where the length is 0: its even part, which is smooth in the squares.

    f(r)   becomes, at s = r**2 = 0,   f(0) + f''(0)*s/2 + f''''(0)*s**2/24

That is the average of the one-sided derivatives along any line through the point.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import is_rare, order_in, rarely
from symgrad.functions.tangents import tangent
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.cones import cones_of, differentiated, exits, is_linear, with_exits
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.regions import Region, at, opened, operands

_NORMS = frozenset(["norm_root", "hypot"])
_MOST_LENGTHS = 3
#: The fourth derivative of a larger formula costs more to write down than it is likely worth.
_SMALL = 24


def _children(node: Node) -> Sequence[Node]:
    """A series has taken care of its formula, and the squares under a root are a leaf."""
    has_series = is_patched(node) and not is_rare(node.args[0])
    return () if has_series or node.op in _NORMS else operands(node)


def _is_resolved(node: Node, ops: frozenset[str]) -> bool:
    """The branch for a length is marked once and that for an angle twice: a node may need both."""
    if node.op is not Op.SELECT or node.args[1].op != "rounded" or not is_rare(node.args[0]):
        return False
    return (node.args[1].args[0].op != "rounded") == (ops is _NORMS)


def even_at_zero(roots: Sequence[Node]) -> list[Node]:
    return with_even_parts(_NORMS, _children, _resolved, roots)


def with_even_parts(
    ops: frozenset[str],
    children: Callable[[Node], Sequence[Node]],
    resolved: Callable[[Node, frozenset[Node]], tuple[Node, Node] | None],
    roots: Sequence[Node],
) -> list[Node]:
    """The roots with a branch at each last operation that is not linear in one of these ops."""
    order = differentiated(roots, lambda node: not _is_resolved(node, ops))
    lengths = {node for node in order if node.op in ops and not node.plain}

    def is_curved(node: Node, below: Sequence[frozenset[Node]]) -> bool:
        return not is_linear(node, below)

    found = exits(roots, order, cones_of(order, lengths, children), is_curved, children)
    if not found and all(node.op is not Op.SCAN for node in order):
        return list(roots)
    in_step = functools.partial(with_even_parts, ops, children, resolved)
    return with_exits(roots, found, lambda node: resolved(node, found[node]), in_step)


def _resolved(node: Node, cone: frozenset[Node]) -> tuple[Node, Node] | None:
    region = Region(*opened(node, {n for n in cone if n.op not in _NORMS}))
    formula, conditions = region.formula, []
    lengths = [(r, root) for r, root in region.leaves.items() if root.op in _NORMS]
    for r, root in lengths[:_MOST_LENGTHS]:
        if _has_pole(region.formula, r):
            continue
        squares = g.variable(("squares", r.identity))
        region.leaves[squares] = (
            root.args[0] if root.op == "norm_root" else g.add_all(x * x for x in root.args)
        )
        second = tangent(tangent(formula, r), r)
        terms = [formula, second * squares / 2]
        if len(g.walk([formula])) <= _SMALL:
            terms.append(tangent(tangent(second, r), r) * g.powi(squares, 2) / 24)
        even = at(g.add_all(terms), {r: g.ZERO})
        conditions.append(g.equal(squares, 0) & (order_in(squares) > 1))
        formula = g.select(conditions[-1] & (make("abs", even) < math.inf), even, formula)
    if not conditions:
        return None
    where, value = region.restored(g.any_of(conditions), formula)
    return rarely(where), make("rounded", value)


def _has_pole(formula: Node, r: Node) -> bool:
    """Whether it divides by the length, or takes its logarithm, as most potentials do."""
    order = g.walk([formula])
    below = [n.args[0] if n.op in ("log", "pow", "sqrt") else g.divisor_of(n) for n in order]
    return r in g.walk(filter(None, below), lambda n: n.op in (*g.PRODUCT_OPS, Op.POWI))
