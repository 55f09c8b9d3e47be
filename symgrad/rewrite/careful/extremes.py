"""Finding where a number beyond the range of floats could decide a result that is within it.

That takes a source, such as an exponential or the tail of a distribution, and something that brings
its number back: a logarithm, a division, or a product with another such number.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.reals import by_precision
from symgrad.functions.steps import is_infinite
from symgrad.graph import Node, Op
from symgrad.rewrite.careful.constancy import is_end
from symgrad.rewrite.careful.tails import SOURCES
from symgrad.rewrite.laziness import masks_of
from symgrad.rewrite.stable.kinds import SHIFTED, head, kind_of_exp

_PASSING = {*g.ARITHMETIC, Op.SELECT, Op.CHOOSE, Op.READ, Op.BUILD, Op.REDUCE, Op.NAME, "sqrt"}
_PASSING |= {Op.STOP, "abs", "maximum", "minimum", "rounded", "saturation", "monomial", "log_power"}
#: The argument that each of these brings back into range.
_RETURNING = {"log": 0, "log1p": 0, "log2": 0, "log10": 0, "log_abs": 0, "lambertw": 0, Op.DIV: 1}
_RETURNING |= {"xlogy": 1, "xlog1py": 1, "xlogx": 0, "monomial": 1, "saturation": 0}
_SUMMING = {Op.ADD, *g.PRODUCT_OPS, Op.SELECT, Op.CHOOSE, Op.READ, Op.BUILD, Op.REDUCE, "rounded"}
#: The decimal exponents that are safe, in float64 and float32.
_DECADES = 290, 36


class Extremes:
    def __init__(self, roots: Sequence[Node], strict: bool = False) -> None:
        """If `strict`, any overflow or underflow is a doubt: such a zero is not exact."""
        self._strict = strict
        order = g.walk_steps(roots)
        #: That of the highest derivative among them.
        self.order = max([int(n.args[1].value) for n in order if n.op == "derived"], default=0)
        #: Whether such a number can decide a result; and make it infinite, where it should not be.
        self.matter = self.amplified = False
        #: Whether the carry of a loop can be such a number by itself, as a running product can.
        self.in_carries = False
        #: Whether the powers of a reciprocal can, in a higher derivative.
        self.reciprocals = False
        is_simple = all(n.op not in SOURCES and n.op not in _OTHER_SOURCES for n in order)
        is_simple &= self.order < 2 or not any(map(is_reciprocal, order))
        #: Holds if one has come so close to the ends that a finite result may be wrong.
        self.doubt = g.FALSE if is_simple else self._watch(roots, ())[0]

    def _watch(self, roots: Sequence[Node], given: Iterable[Node]) -> tuple[Node, list[bool]]:
        """The doubt about some roots, and which of them may be extreme, if the `given` ones are."""
        extreme, conditions = set(given), []
        over_pairs: dict[Node, Node] = {}
        for node in g.walk(roots):
            if node.op is Op.SCAN:
                conditions.append(self._in_scan(node, extreme))
            elif node.dtype == g.REAL:
                condition = self._at(node, extreme)
                if self._strict and node.op in SOURCES and not node.plain:
                    condition |= is_end(node) & g.all_of(
                        ~is_end(arg) for arg in node.args if not arg.plain
                    )
                if len(condition.free) > 1 and condition.free == node.free:
                    over_pairs[node] = condition
                else:
                    conditions.append(condition)
        # Under the mask of its neighbours, the watch lets their shared loop be cut short.
        masks = masks_of(roots, list(over_pairs)) if over_pairs else []
        watched = [*((g.TRUE, c) for c in conditions), *zip(masks, over_pairs.values())]
        return _anywhere(watched), [root in extreme for root in roots]

    def _at(self, node: Node, extreme: set[Node]) -> Node:
        op, args = node.op, node.args
        is_reached = not extreme.isdisjoint(args[:1] if op == "derived" else args)
        if _is_source(node) or (is_reached and (op in _PASSING or op == "derived")):
            extreme.add(node)
        if op in ("sqrt", "norm_root") and _has_squares(args[0]):
            self.matter = self.amplified = True
            return self._about_length(node)
        if self.order > 1 and is_reciprocal(node) and not is_reached:
            self.matter = self.amplified = self.reciprocals = True
            return (make("abs", node) < _limits(1 / self.order)[0]) & ~g.equal(node, 0)
        if op == "saturation" and head(args[0]).op in (Op.POWI, Op.MUL):
            self.matter = True
        if op is Op.MUL and extreme.issuperset(args):
            self.matter = True
        k = 0 if op is Op.POWI and node.exponent < 0 else _RETURNING.get(op)
        operand = None if k is None else args[k]
        if op == "saturation" and is_reached:
            operand = args[2] + args[0] * args[1]
        elif operand not in extreme:
            self.matter |= is_reached and op in ("sqrt", "pow") and self.order > 0
            return g.FALSE
        assert operand is not None
        self.matter = True
        self.amplified |= op not in (Op.DIV, Op.POWI, "saturation") or args[0] in extreme
        size = make("abs", operand)
        low, high = _limits(1 / (self.order + 1))
        # A result that is 0 or infinite shows by itself, unless it is a quotient by infinity.
        is_hidden = op in (Op.DIV, "saturation") and args[0] in extreme
        is_high = (size > high) & (g.TRUE if is_hidden else ~is_infinite(operand))
        return ((size < low) & (size > 0)) | is_high

    def _about_length(self, root: Node) -> Node:
        squares = root.args[0]
        low, high = _limits(min(1, 2 / max(2 * self.order - 1, 1)))
        if root.op == "sqrt" and squares.op is Op.DIV:
            # A pole is no overflow, and is mostly in a branch that is not taken.
            return (squares > high) & ~g.equal(_sum_of_sizes(squares.args[1]), 0)
        if root.op == "sqrt":
            return squares > high
        return (squares > high) | ((squares < low) & (_sum_of_sizes(squares) > 0))

    def _in_scan(self, node: Node, extreme: set[Node]) -> Node:
        step = node.step
        products = [
            head(g.element(out)).op in (Op.MUL, Op.DIV, Op.REDUCE)
            for out in step.outputs[: step.carries]
        ]
        given = [slot for slot, is_product in zip(step.inputs, products) if is_product]
        self.in_carries |= bool(given)
        pairs = list(zip(step.inputs, node.args[1:]))[step.carries :]
        given += [slot for slot, operand in pairs if operand in extreme]
        doubt, found = self._watch(step.outputs, given)
        extreme.update(result for result, is_found in zip(g.results(node), found) if is_found)
        if doubt is g.FALSE:
            return doubt
        watching = dataclasses.replace(step, outputs=(*step.outputs, doubt))
        rows = g.scan_of(watching, node.args[0], node.args[1:])[-1]
        if not step.control.exits:
            return g.element(rows)
        loop, seen = g.opened(rows.args[0]), g.placeholder(g.BOOL, ())
        *nexts, doubt = loop.outputs
        carries = [*loop.carries, (seen, g.FALSE)]
        return g.scan(loop.length, carries, [], [*nexts, seen | doubt], loop.control)[-1]


_OTHER_SOURCES = {"sqrt", "norm_root", Op.REDUCE, Op.SCAN, "saturation"}


def _anywhere(conditions: Iterable[tuple[Node, Node]]) -> Node:
    """Whether any holds within its mask, with one loop for each mask and set of indices."""
    groups: dict[tuple[frozenset[Node], Node], list[Node]] = {}
    for mask, condition in conditions:
        groups.setdefault((condition.free, mask), []).append(condition)
    nothing = g.identity("max", g.REAL)
    return g.any_of(
        g.reduce("max", g.by_number(free), g.select(mask, g.to_real(g.any_of(own)), nothing)) > 0
        for (free, mask), own in groups.items()
    )


def _limits(share: float) -> tuple[Node, Node]:
    low, high = ([10 ** (side * share * n) for n in _DECADES] for side in (-1, 1))
    return by_precision(*low), by_precision(*high)


def _is_source(node: Node) -> bool:
    if node.op is Op.MUL:
        # A sum of shifted exponentials is in range, unless they have weights.
        return any(head(a).op == "exp" and kind_of_exp(head(a)) == SHIFTED for a in node.args)
    if node.op in ("exp", "expm1"):
        return not node.plain and kind_of_exp(node) == "exp"
    if node.op == "partial":
        return node.function.function in SOURCES
    return (node.op in SOURCES and not node.plain) or (node.op is Op.REDUCE and node.kind == "prod")


def is_reciprocal(node: Node) -> bool:
    """As the slope of `log(x)` is. A Hessian squares it, and in `x*log(x)` brings that back."""
    return node.op is Op.DIV and node.args[0].op is Op.CONST and not node.plain


def squares_under(total: Node) -> list[Node]:
    """The operations of a sum of squares, down to the squares."""
    return g.walk([total], _is_above_squares)


def _is_above_squares(node: Node) -> bool:
    return node.dtype == g.REAL and node.op in _SUMMING and not _is_square(node)


def _is_square(node: Node) -> bool:
    if node.op is Op.POWI:
        return bool(node.exponent > 1)
    return node.op is Op.MUL and node.args[0] is node.args[1]


def _has_squares(total: Node) -> bool:
    return any(_is_square(node) and not node.plain for node in squares_under(total))


def _sum_of_sizes(total: Node) -> Node:
    """The sum of squares with absolute values in their place: 0 only if every term is."""
    sizes = {node: make("abs", node.args[0]) for node in squares_under(total) if _is_square(node)}
    return g.rewrite([total], enter=_is_above_squares, done=sizes)[0]
