"""`Sum` and `Product`, as reductions over a rectangular range with a mask."""

from __future__ import annotations

import functools
from typing import NamedTuple

import sympy as sp

from symgrad import graph as g
from symgrad.frontend.sympy.indices import INTEGER, array_symbol
from symgrad.frontend.sympy.leaves import Role
from symgrad.frontend.sympy.messages import excerpt, unsupported
from symgrad.frontend.sympy.tensors import Tensor, scalar, tabulate
from symgrad.frontend.sympy.walk import VALUE, Ask, Context, Steps, each
from symgrad.graph import Op

Span = tuple[g.Node, g.Node]
_ONE = g.integer(1)


def _product(a: Span, b: Span) -> Span:
    if g.nonnegative(a[0]) and g.nonnegative(b[0]):
        return a[0] * b[0], a[1] * b[1]
    corners = [x * y for x in a for y in b]
    return functools.reduce(g.imin, corners), functools.reduce(g.imax, corners)


def _span(bound: g.Node) -> Span | None:
    """Formulas in sizes that the bound stays between, whatever the indices in it are."""
    spans: dict[g.Node, Span] = {}
    for node in g.walk([bound], lambda n: bool(n.free) and n.op is not Op.INDEX):
        if node.dtype != g.INT:
            continue
        if not node.free and node.plain:
            spans[node] = node, node
        elif node.op is Op.INDEX:
            spans[node] = g.integer(0), g.extent(node) - 1
        elif not all(arg in spans for arg in node.args if arg.dtype != g.BOOL):
            continue
        elif node.op is Op.POLY:
            low = high = g.integer(0)
            for factors, c in g.terms(node).items():
                least, most = functools.reduce(_product, [spans[f] for f in factors], (_ONE, _ONE))
                low, high = (
                    low + c * (least if c > 0 else most),
                    high + c * (most if c > 0 else least),
                )
            spans[node] = low, high
        elif node.op in (Op.POS, Op.GROUP):
            low, high = spans[node.args[0]]
            spans[node] = (g.pos(low), g.pos(high)) if node.op is Op.POS else (low, high)
        elif node.op is Op.SELECT:
            yes, no = spans[node.args[1]], spans[node.args[2]]
            spans[node] = g.imin(yes[0], no[0]), g.imax(yes[1], no[1])
        elif node.op is Op.FLOORDIV:
            (low, high), divisor = spans[node.args[0]], node.args[1]
            if not divisor.free and g.nonnegative(divisor):
                spans[node] = low // divisor, high // divisor
            else:
                largest = g.imax(high, -low)
                spans[node] = -largest, largest
    return spans.get(bound)


class _Range(NamedTuple):
    """The loop for one variable of a sum."""

    counter: g.Node
    #: Which of its turns count.
    mask: g.Node
    #: What must hold for it to cover the terms.
    valid: g.Node
    diagnostic: g.Diagnostic


def _reach(context: Context, expr: sp.Expr, symbol: sp.Expr) -> Steps:
    """The values at which the variable is inside an array that the terms read with it."""
    seen: set[int] = set()
    parts = [expr.function]
    for part in parts:
        if isinstance(part, sp.Indexed) and symbol in part.indices:
            rank = len(part.indices)
            array = yield from array_symbol(context, part.base, Role.REAL, rank)
            if len(array.shape) == rank:
                return g.integer(0), array.shape[part.indices.index(symbol)] - 1
        parts += [arg for arg in part.args if id(arg) not in seen]
        seen.update(map(id, part.args))
    raise unsupported(
        expr,
        f"the bounds of {excerpt(symbol)} are no polynomials in sizes and outer indices. "
        "Sum over a fixed range, and choose the terms with Piecewise.",
    )


def _range(context: Context, expr: sp.Expr, limit: sp.Tuple, used: list[g.Node]) -> Steps:
    """The loop, and the value of its variable."""
    if len(limit) != 3:
        raise unsupported(expr, f"{excerpt(limit[0])} has no bounds. Give it both.")
    if any(end in (sp.oo, -sp.oo) for end in limit[1:] if end.is_Number):
        raise unsupported(expr, "it has infinitely many terms. Call doit(), or stop at a bound.")
    first, last = yield from each(Ask(INTEGER[Role.BOUND], end, context) for end in limit[1:])
    # An upper bound between two integers stops at the lower of them.
    low, high = first.floor(), last.floor()
    valid = g.equal(g.mod(*first), 0)
    if valid is g.FALSE:
        raise unsupported(expr, "its lower bound is no integer. Shift the index.")
    kind, message = "shape", "The lower bound of {} must be a whole number."

    lows, highs, width = _span(low), _span(high), high - low + 1
    if width.plain and not width.free:
        start, count = low, width  # A sliding window needs no mask.
    elif lows and highs:
        start, count = lows[0], highs[1] - lows[0] + 1
    else:
        start, end = yield from _reach(context, expr, limit[0])
        count = end - start + 1
        valid &= (high < low) | ((low >= start) & (high <= end))
        kind, message = "index", "The bounds of {} are outside the array that it reads."
    diagnostic = g.Diagnostic(kind, "" if valid is g.TRUE else message.format(excerpt(expr)))
    [index] = g.fresh([g.pos(count)], *used)
    value = start + index
    mask = g.TRUE if start is low and count is width else (value >= low) & (value <= high)
    return _Range(index, mask, valid, diagnostic), value


def ranges(context: Context, expr: sp.Sum | sp.Product) -> Steps:
    """Its loops from the outermost, the context of its terms, and what has the indices there."""
    loops: list[_Range] = []
    used = [value for _, value in context.bound]
    for limit in expr.limits[::-1]:
        loop, value = yield from _range(context, expr, limit, used)
        loops.append(loop)
        used.append(loop.counter)
        symbol = limit[0]
        context = context.binding(symbol.label if isinstance(symbol, sp.Idx) else symbol, value)
    return loops, context, used


@VALUE.rule(sp.Sum, sp.Product)
def _reduction(context: Context, expr: sp.Sum | sp.Product) -> Steps:
    loops, context, used = yield from ranges(context, expr)
    kind = "sum" if isinstance(expr, sp.Sum) else "prod"

    def total(term: g.Node) -> g.Node:
        for index, mask, valid, diagnostic in loops[::-1]:
            term = g.reduce(kind, [index], g.select(mask, term, g.identity(kind, g.REAL)))
            term = g.require(valid, term, diagnostic)
        return term

    body = yield Ask(VALUE, expr.function, context)
    if not isinstance(body, Tensor):
        return total(scalar(body, expr))
    if kind == "prod":
        raise unsupported(expr, "a product of matrices over an index needs sg.scan.")
    return tabulate(body.shape, lambda *at: total(g.to_real(body.at(*at))), *used)
