"""Lengths, angles and other roots that a formula divides by.

Where one is 0 the formula needs a series in it, however the code has tested for that: by
`allclose(R, eye(3))`, by `angle < 1e-6` or by `cosine >= 1`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.values import values_of
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.angles import squared_angle
from symgrad.rewrite.stable.cones import NOT_DIFFERENTIATED
from symgrad.rewrite.stable.expansions import is_continued, is_patched
from symgrad.rewrite.stable.kinds import ROOTS, head
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.points import WIDEST
from symgrad.rewrite.stable.probes import parts_of, sampled, written_out

_MOST_TRIED = 8
#: These are 0 where an operand is, or are guarded against that.
_VANISHING = {*g.PRODUCT_OPS, Op.POWI, Op.READ, Op.BUILD, "sin", "sinh", "tan", "tanh"}
_VANISHING |= {Op.SELECT, "maximum"}


def _reals(formulas: Sequence[Node], ends: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """What the formulas are made of as they were written, without the copies in rare branches."""
    found, waiting = dict[Node, None](), list(formulas)
    while waiting:
        if (node := waiting.pop()) not in found and node.dtype == g.REAL:
            found[node] = None
            is_held = node.op in NOT_DIFFERENTIATED or ends(node)
            waiting += () if is_held else node.args[2:] if is_patched(node) else node.args
    return sorted(found, key=lambda node: (node.height, node.key))


def divisors(
    formulas: Sequence[Node], ends: Callable[[Node], bool] = lambda _: False
) -> list[Node]:
    """The earliest come first."""
    below = filter(None, map(g.divisor_of, _reals(formulas, ends)))
    tops = [top for node in below for top in g.walk([node], lambda n: n.op in _VANISHING)]
    return [x for x in dict.fromkeys(tops) if head(x).op in ROOTS and not (x.shape or x.plain)]


def _at(patterns: Patterns, root: Node, x: Node, points: ArrayLike) -> np.ndarray:
    """Its values, if it is a function of x alone; else NaN."""
    formula = written_out(patterns, root, [x])
    if len(sampled(formula, [x])) > 1:
        return np.full(np.shape(points), np.nan)
    return np.asarray(values_of([formula], {x: np.array(points)})[formula])


class Ends:
    """Finds the tests that hold only where such a root is about 0."""

    def __init__(self, patterns: Patterns, formulas: Sequence[Node]) -> None:
        self.patterns = patterns
        self.roots: dict[Node, list[Node]] = {}
        for root in divisors(formulas):
            for part in parts_of(patterns, root):
                self.roots.setdefault(part, []).append(root)

    def beside(self, test: Node) -> bool | None:
        """The value of such a test away from its point. None if there are roots on both sides."""
        found = set()
        for is_less, (x, end) in zip((True, False), (test.args, test.args[::-1])):
            # `sqrt(x)` at `x > 0` is a plain edge, with values of x on both sides.
            is_end = head(end).op is Op.CONST and (
                head(x).op in ROOTS or abs(head(end).value) > 0.9
            )
            for root in self.roots.get(x, [])[:_MOST_TRIED] if is_end else ():
                points = head(end).value + np.array([-0.01, 0, 0.01])
                below, at, above = _at(self.patterns, root, x, points)
                if abs(at) <= WIDEST and (below > WIDEST) != (above > WIDEST):
                    found.add(bool(below > WIDEST) == is_less)
        return found.pop() if len(found) == 1 else None


def by_angles(patterns: Patterns, formula: Node) -> Node:
    """With `sin(acos(c))` for `sqrt(1 - c**2)` where it has that angle: one series serves both."""
    angles = [node for node in _reals([formula], is_continued) if node.op == "acos"]
    sines, points = {}, [0.3, -0.6]
    for root in divisors([formula], is_continued) if angles else ():
        for angle in angles:
            if np.allclose(_at(patterns, root, angle.args[0], points), np.sin(np.arccos(points))):
                sines[root] = make("sin", angle)
    return g.replace([formula], sines)[0] if sines else formula


def square_of(root: Node) -> Node | None:
    """Close to its zero, without the root. None if it is no root with an infinite slope."""
    root = g.peek(root)
    if root.op in ("acos", "acosh"):
        return squared_angle(root.args[0]) * (1 if root.op == "acos" else -1)
    return root.args[0] if root.op == "sqrt" else None
