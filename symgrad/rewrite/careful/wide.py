"""Arithmetic without overflow or underflow: each number is a pair, `value * 2**exponent`.

It starts at the functions that leave the range of floats and at the squares under a root, and it
ends at logarithms, at other functions and at the results. Scaling by powers of two is exact, so a
number that stays in range keeps its bits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.reals import by_precision
from symgrad.graph import ZERO, Node, Op
from symgrad.graph.companions import Accompanying, Pair, mapped
from symgrad.rewrite.careful.extremes import Extremes, is_reciprocal, squares_under
from symgrad.rewrite.careful.tails import CONSUMERS, SOURCES, is_within

#: The exponent of 0, which must not be the largest in a sum.
_NONE = -1e30
_LOG_TWO = math.log(2)
#: The first bits of log(2), whose multiples are exact.
_LOG_TWO_HEAD = 0.693359375
_LOG_TWO_REST = -2.1219444005469058e-04
_SAME_EXPONENT = {Op.NEG, "abs", "rounded", "shift"}


def widened(roots: Sequence[Node], extremes: Extremes) -> list[Node]:
    wide = _Wide(roots, extremes)
    return [wide.whole(pair) for pair in wide.run(roots)]


def _normal(pair: Pair) -> Pair:
    """The same number, with a value between 1 and 2, unless the exponent is too large to change."""
    value, exponent = pair
    total = exponent + make("exponent", value)
    value = make("scaled", value, exponent - total)
    return Pair(value, g.select(g.equal(value, 0), _NONE, total))


def _product(value: Node, j: Node, k: Node) -> Pair:
    """`value * 2**j * 2**k`. The value keeps what a huge exponent rounds off a modest one."""
    total = j + k
    lost = (j - (total - (total - j))) + (k - (total - j))
    kept = g.select(make("abs", lost) < by_precision(1000.0, 120.0), lost, ZERO)
    return _normal(Pair(make("scaled", value, kept), total))


def _aligned(pairs: Sequence[Pair]) -> tuple[list[Node], Node]:
    """The values for one exponent."""
    top = make("maximum", *dict.fromkeys(exponent for _, exponent in pairs))
    return [make("scaled", value, exponent - top) for value, exponent in pairs], top


def _exp(x: Node) -> Pair:
    size = make("abs", x)
    is_far = (size > by_precision(600.0, 70.0)) & (size < math.inf)
    k = g.select(is_far, make("rint", x / _LOG_TWO), ZERO)
    rest = make("rounded", x - k * _LOG_TWO_HEAD) - k * _LOG_TWO_REST
    # So far out, the argument has no digits left for the value.
    return _normal(Pair(make("exp", g.select(is_far & (make("abs", rest) > 1), ZERO, rest)), k))


def _log(pair: Pair) -> Node:
    value, exponent = pair
    # Close to 1 the two logarithms would cancel.
    near = g.select((make("abs", exponent) < 64) | g.equal(value, 0), exponent, ZERO)
    return make("log", make("scaled", value, near)) + (exponent - near) * _LOG_TWO


class _Wide(Accompanying):
    usual = ZERO

    def __init__(self, roots: Sequence[Node], extremes: Extremes) -> None:
        self.in_carries = extremes.in_carries
        order = g.walk_steps(roots)
        roots_of = [n.args[0] for n in order if n.op in ("sqrt", "norm_root")]
        powers = [n for n in order if n.op == "saturation"]
        totals = roots_of + [arg for node in powers for arg in node.args]
        #: Products that are wide though their factors are not.
        self.forced = {
            n for total in totals for n in squares_under(total) if n.op in (Op.MUL, Op.POWI)
        }
        self.forced.update(filter(is_reciprocal, order if extremes.reciprocals else ()))

    def whole(self, pair: Pair) -> Node:
        if not self.has_own(pair):
            return pair.value
        return mapped(functools.partial(make, "scaled"), *pair)

    def starts(self, carry: Pair) -> bool:
        return self.has_own(carry) or (self.in_carries and carry.value.dtype == g.REAL)

    def scalar(self, node: Node, args: Sequence[Pair]) -> Pair:
        op, is_wide = node.op, any(map(self.has_own, args))
        if op in (Op.SELECT, Op.CHOOSE) and is_wide:
            options = zip(*map(self._operand, args[1:]))
            return Pair(*[g.rebuild(node, [args[0].value, *parts]) for parts in options])
        if op == "exp" and not node.plain:
            return _exp(self.whole(args[0]))
        if op is Op.REDUCE and node.dtype == g.REAL and (is_wide or node.kind == "prod"):
            return _reduced(node, self._operand(args[0]))
        is_large_power = op is Op.POWI and abs(node.exponent) > 64
        if (op in SOURCES and not node.plain) or (op in CONSUMERS and is_wide) or is_large_power:
            return self._opened(node, args)
        if is_wide or (node in self.forced and not node.plain):
            return self._arithmetic(node, args) or self._narrow(node, args)
        return self._narrow(node, args)

    def _narrow(self, node: Node, args: Sequence[Pair]) -> Pair:
        return self.alone(g.rebuild(node, [self.whole(arg) for arg in args]))

    def _operand(self, pair: Pair) -> Pair:
        """A pair whose value is near 1. That of a carry's first step may be anything."""
        is_normal = self.has_own(pair) and pair.value.op not in (Op.INPUT, Op.READ)
        return pair if is_normal else _normal(pair)

    def _opened(self, node: Node, args: Sequence[Pair]) -> Pair:
        """By the function's form for extreme values where that applies, and else as it is."""
        own = [arg if arg.op is Op.CONST else g.placeholder(g.REAL, ()) for arg in node.args]
        like = g.intern(node.op, tuple(own), node.attr, g.REAL)
        if node.op is Op.POWI:
            where, form = SOURCES["pow"](like, own[0], g.real(node.exponent))
        else:
            where, form = (SOURCES.get(node.op) or CONSUMERS[node.op])(like, *own)
        # Where all is in range, the function's own routine is the more accurate.
        ends = [like, *(x for x, arg in zip(own, args) if self.has_own(arg))]
        where &= ~g.all_of(map(is_within, ends))
        given = dict(zip(own, args)) | {like: self._narrow(node, args)}
        # The sign of a power is a power again, which is in range.
        signs = [n for n in g.walk([form]) if n.op == "pow" and n.args[0].op == "sign"]
        for sign in signs:
            given[sign] = self._narrow(sign, self.run(sign.args, given))
        return self.run([g.select(where, form, like)], given)[0]

    def _arithmetic(self, node: Node, args: Sequence[Pair]) -> Pair | None:
        op = node.op
        if op in _SAME_EXPONENT:
            return Pair(g.rebuild(node, [args[0].value]), args[0].companion)
        if op == "sign":
            return self.alone(make("sign", args[0].value))
        if any(arg.value.dtype != g.REAL for arg in args):
            return None
        pairs = [self._operand(arg) for arg in args]
        (a, j), (b, k) = pairs[0], pairs[-1]
        if op in (Op.MUL, Op.DIV):
            return _product(a * b, j, k) if op is Op.MUL else _product(a / b, j, -k)
        if op is Op.POWI:
            return _normal(Pair(g.powi(a, node.exponent), j * node.exponent))
        if op in ("sqrt", "norm_root"):
            half = make("floor", j / 2)
            return _normal(Pair(make("sqrt", make("scaled", a, j - 2 * half)), half))
        if op == "log":
            return self.alone(_log(pairs[0]))
        if op in ("maximum", "minimum"):
            return _best(op, pairs)
        if op in (Op.ADD, Op.LT, Op.LE, Op.EQ):
            if node.dtype == g.BOOL and (
                _is_scale_free(node.args[0]) or _is_scale_free(node.args[1]) or a is b
            ):
                return self.alone(g.rebuild(node, [arg.value for arg in args]))
            values, top = _aligned(pairs)
            result = g.rebuild(node, values)
            return _normal(Pair(result, top)) if op is Op.ADD else self.alone(result)
        return None


def _is_scale_free(node: Node) -> bool:
    """Whether it is a constant whose comparison with a number needs no exponent."""
    return node.op is Op.CONST and (node.value == 0 or math.isinf(node.value))


def _best(op: str, pairs: Sequence[Pair]) -> Pair:
    best, *others = pairs
    for other in others:
        (a, b), _ = _aligned([best, other])
        wins = (a < b if op == "maximum" else b < a) | g.isnan(b)
        best = Pair(*[g.select(wins, new, old) for new, old in zip(other, best)])
    return best


def _reduced(node: Node, body: Pair) -> Pair:
    over, (value, exponent) = node.args[1:], body
    if node.kind == "prod":
        # The values are between 1 and 2, so a long product of them would overflow by itself.
        is_usual = (make("abs", value) > 0) & (make("abs", value) < math.inf)
        log = g.reduce("sum", over, g.select(is_usual, make("log", make("abs", value)), ZERO))
        rest = g.reduce("prod", over, g.select(is_usual, make("sign", value), value))
        size = _exp(g.stored(log))
        return _normal(Pair(size.value * rest, size.companion + g.reduce("sum", over, exponent)))
    if node.kind == "sum":
        top = g.stored(make("maximum", g.reduce("max", over, exponent), _NONE))
    else:
        # The best is the largest in size if any has the wanted sign, and else the smallest.
        wanted = value > 0 if node.kind == "max" else value < 0
        largest = g.reduce("max", over, g.select(wanted, exponent, -math.inf))
        smallest = make("minimum", g.reduce("min", over, exponent), -_NONE)
        top = g.stored(g.select(largest > -math.inf, largest, smallest))
    return _normal(Pair(g.reduce(node.kind, over, make("scaled", value, exponent - top)), top))
