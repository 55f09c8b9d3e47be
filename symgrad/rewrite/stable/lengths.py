"""The root of a sum of squares has slope 0 at 0, and its square is smooth there."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.marks import detour
from symgrad.functions.reals import is_whole
from symgrad.graph import PRODUCT_OPS, Node, Op
from symgrad.rewrite.stable.kinds import LENGTHS, PAIRED, alternatives, fold, head
from symgrad.rewrite.stable.patterns import Patterns
from symgrad.rewrite.stable.plateaus import power_of_zero

_HIGHEST_POWER = 64


def _is_count(node: Node) -> bool:
    """Whether it is a formula in sizes, such as the divisor of a mean."""
    node = head(node)
    return node.op is Op.TO_REAL and node.plain and not node.free


def _unsquared(patterns: Patterns, node: Node) -> tuple[list[Node], bool] | None:
    """The factors of a product that have odd powers, and whether another is a square above."""
    product = patterns.product(node)
    if not product.scale > 0:
        return None
    powers = g.powers(product.factors)
    if node in powers:
        return None
    odd = [f for f, e in powers.items() if e % 2 and not (e < 0 and _is_count(f))]
    return odd, any(e > 0 and (e % 2 == 0 or f in odd) for f, e in powers.items())


def _parts(patterns: Patterns, node: Node) -> Sequence[Node]:
    if node.op in PRODUCT_OPS:
        found = _unsquared(patterns, node)
        return found[0] if found else ()
    return node.args[1:] if node.op is Op.REQUIRE else alternatives(node)


def _is_squares(patterns: Patterns, node: Node, parts: list[bool]) -> bool:
    if node.op in PRODUCT_OPS:
        found = _unsquared(patterns, node)
        return bool(found and found[1]) and all(parts)
    if node.op is Op.POWI:
        return bool(node.exponent > 0 and node.exponent % 2 == 0)
    if node.op in (Op.SELECT, Op.CHOOSE):
        # A mask may put a constant in place of a term.
        others = [head(arg) for arg, part in zip(node.args[1:], parts) if not part]
        return any(parts) and all(arg.op is Op.CONST and arg.value >= 0 for arg in others)
    return bool(parts) and all(parts)


def is_squares(patterns: Patterns, node: Node) -> bool:
    """Whether the formula is a sum of squares with positive constant weights."""
    parts, combine = functools.partial(_parts, patterns), functools.partial(_is_squares, patterns)
    return fold(node, parts, combine, patterns.squares)


def _length(patterns: Patterns, squares: Node) -> Node:
    if head(squares).op is Op.POWI and (square := patterns.peek(squares)).op is Op.POWI:
        return make("abs", g.powi(square.args[0], square.exponent // 2))
    return make("norm_root", squares)


def _halves(power: Node) -> float:
    """Twice its exponent, or 0 if that varies."""
    return 2 * power.args[1].value if power.args[1].op is Op.CONST else 0


def root(patterns: Patterns, node: Node) -> Node | None:
    """A square root, or an odd power of one, of a sum of squares."""
    halves = _halves(node) if node.op == "pow" else 1.0
    if not (0 < halves < _HIGHEST_POWER and halves % 2 == 1 and is_squares(patterns, node.args[0])):
        return None
    return g.powi(_length(patterns, node.args[0]), int(halves))


def as_divisor(patterns: Patterns, node: Node) -> Node | None:
    """SymPy's `s**(-3/2)` as a quotient by a length, which is what a guard is looked for with."""
    halves = _halves(node)
    if -_HIGHEST_POWER < halves < 0 and halves % 2 == 1 and is_squares(patterns, node.args[0]):
        return 1 / g.powi(make("sqrt", node.args[0]), int(-halves))
    return None


def _square(patterns: Patterns, length: Node, scale: Node = g.ONE) -> Node:
    """The square of `scale*length`, with no root in it."""
    length = patterns.peek(length)
    if length.op == "norm_root":
        return length.args[0] * scale * scale
    return g.add_all([g.powi(scale * part, 2) for part in length.args])


def _square_of_product(patterns: Patterns, node: Node) -> Node | None:
    """The square of a product that has a length among its factors."""
    product = patterns.product(node)
    for k, (factor, exponent) in enumerate(product.factors):
        if exponent == 1 and patterns.kind(factor) in LENGTHS:
            return _square(patterns, factor, product.without(k).node())
    return None


def variable_power(patterns: Patterns, node: Node) -> Node | None:
    """`abs(x)**p`, which has no kink at 0 if `p` turns out to be even."""
    base, p = node.args
    if p.op is Op.CONST or patterns.kinds(base).above.isdisjoint(LENGTHS):
        return None
    square = _square_of_product(patterns, base)
    if square is None:
        return None
    is_smooth = detour(g.to_real(g.equal(base, 0) & (p > 0) & is_whole(p / 2)))
    base, p = (power_of_zero(patterns, node) or node).args
    return make("pow", g.select(is_smooth, square, base), g.select(is_smooth, p / 2, p))


def squared(patterns: Patterns, node: Node) -> Node | None:
    """A product or a power in which a length is squared."""
    if patterns.kinds(node).above.isdisjoint(LENGTHS if node.op is Op.POWI else [PAIRED]):
        return None
    if node.op is Op.POWI and node.exponent > 0 and node.exponent % 2 == 0:
        square = _square_of_product(patterns, node.args[0])
        return square and g.powi(square, node.exponent // 2)
    product = patterns.product(node)
    powers = g.powers((f, e) for f, e in product.factors if e > 0 and patterns.kind(f) in LENGTHS)
    even = {factor: power for factor, power in powers.items() if power % 2 == 0}
    if not even:
        return None
    rest = [(f, e) for f, e in product.factors if e < 0 or f not in even]
    return product.node([*rest, *[(_square(patterns, f), e // 2) for f, e in even.items()]])
