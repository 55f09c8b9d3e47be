"""`Sum` and `Product`, as reductions over a rectangular range with a mask."""

from __future__ import annotations

import functools

import sympy as sp

from symgrad import graph as g
from symgrad.frontend.expressions.indices import INTEGER, integer
from symgrad.frontend.expressions.leaves import Role
from symgrad.frontend.expressions.messages import excerpt, unsupported
from symgrad.frontend.expressions.tensors import Tensor, scalar, tabulate
from symgrad.frontend.expressions.walk import VALUE, Ask, Context, Steps

Span = tuple[g.Node, g.Node]


def _product(a: Span, b: Span) -> Span:
    if g.nonnegative(a[0]) and g.nonnegative(b[0]):
        return a[0] * b[0], a[1] * b[1]
    corners = [x * y for x in a for y in b]
    return functools.reduce(g.imin, corners), functools.reduce(g.imax, corners)


def _span(bound: g.Node) -> Span | None:
    """Formulas in sizes that the bound stays between, whatever the indices in it are."""
    spans: dict[g.Node, Span] = {}
    for node in g.walk([bound], lambda n: bool(n.free) and n.op != "index"):
        if node.dtype != g.INT:
            continue
        if not node.free and node.plain:
            spans[node] = node, node
        elif node.op == "index":
            spans[node] = g.integer(0), g.extent(node) - 1
        elif not all(arg in spans for arg in node.args if arg.dtype != g.BOOL):
            continue
        elif node.op == "poly":
            low = high = g.integer(0)
            for factors, c in g.terms(node).items():
                least, most = functools.reduce(_product, [spans[f] for f in factors], (_ONE, _ONE))
                low, high = (
                    low + c * (least if c > 0 else most),
                    high + c * (most if c > 0 else least),
                )
            spans[node] = low, high
        elif node.op in ("pos", "group"):
            low, high = spans[node.args[0]]
            spans[node] = (g.pos(low), g.pos(high)) if node.op == "pos" else (low, high)
        elif node.op == "select":
            yes, no = spans[node.args[1]], spans[node.args[2]]
            spans[node] = g.imin(yes[0], no[0]), g.imax(yes[1], no[1])
        elif node.op == "floordiv":
            (low, high), divisor = spans[node.args[0]], node.args[1]
            if not divisor.free and g.nonnegative(divisor):
                spans[node] = low // divisor, high // divisor
            else:
                largest = g.imax(high, -low)
                spans[node] = -largest, largest
    return spans.get(bound)


_ONE = g.integer(1)


def _limit(context: Context, expr: sp.Expr, limit: sp.Tuple) -> Steps:
    """The lower and the upper bound."""
    if len(limit) != 3:
        raise unsupported(expr, f"{excerpt(limit[0])} has no bounds. Give it both.")
    if any(end in (sp.oo, -sp.oo) for end in limit[1:] if end.is_Number):
        raise unsupported(expr, "it has infinitely many terms. Call doit(), or stop at a bound.")
    low = yield Ask(INTEGER[Role.BOUND], limit[1], context)
    if low.bottom is not _ONE and g.equal(g.mod(*low), 0) is g.FALSE:
        raise unsupported(expr, "its lower bound is no integer. Shift the index.")
    # An upper bound between two integers stops at the lower of them.
    high = yield Ask(INTEGER[Role.BOUND], limit[2], context)
    return (yield from integer(Role.BOUND, context, limit[1])), high.floor(), low


@VALUE.rule(sp.Sum, sp.Product)
def _reduction(context: Context, expr: sp.Sum | sp.Product) -> Steps:
    indices: list[g.Node] = []
    masks: list[g.Node] = []
    whole = g.TRUE
    outer = [value for _, value in context.bound]
    for limit in expr.limits[::-1]:
        low, high, ratio = yield from _limit(context, expr, limit)
        whole &= g.equal(g.mod(*ratio), 0)
        lows, highs = _span(low), _span(high)
        if lows is None or highs is None:
            raise unsupported(
                expr,
                f"the bounds of {excerpt(limit[0])} are no polynomials in sizes and outer indices. "
                "Sum over a fixed range, and choose the terms with Piecewise.",
            )
        start, count = lows[0], highs[1] - lows[0] + 1
        if low.free and not (width := high - low + 1).free and width.plain:
            start, count = low, width  # A sliding window needs no mask.
        [index] = g.fresh([g.pos(count)], *outer, *indices)
        value = start + index
        if start is not low or high.free:
            masks += [value >= low, value <= high]
        indices.append(index)
        symbol = limit[0]
        context = context.binding(symbol.label if isinstance(symbol, sp.Idx) else symbol, value)

    kind = "sum" if isinstance(expr, sp.Sum) else "prod"
    complaint = g.Complaint("shape", f"The lower bound of {excerpt(expr)} must be a whole number.")

    def total(term: g.Node) -> g.Node:
        masked = g.select(
            g.all_of(masks), g.require(whole, term, complaint), g.identity(kind, g.REAL)
        )
        return g.reduce(kind, indices, masked)

    body = yield Ask(VALUE, expr.function, context)
    if not isinstance(body, Tensor):
        return total(scalar(body, expr))
    if kind == "prod":
        raise unsupported(expr, "a product of matrices over an index needs sg.scan.")
    return tabulate(body.shape, lambda *at: total(g.to_real(body.at(*at))), *outer, *indices)
