"""Second derivatives of a formula in a few single values, such as a strain energy or a gap.

If the matrix moves by `e` in the basis of its vectors, then to second order

    f(w)   becomes   f(w + diag(e)) + sum(i < j) abs(e[i, j])**2 * (f_i - f_j)/(w[i] - w[j])

for the slopes `f_i`. Where tied values have the same slope, their quotient has a limit.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence

from symgrad import graph as g
from symgrad.derive.spectra.places import (
    Decomposed,
    UnmatchedError,
    basis_of,
    closed,
    differentiated,
    is_values,
    opened,
)
from symgrad.functions import make
from symgrad.functions.marks import order_in
from symgrad.graph import Node, Op
from symgrad.routines.redirect import known_to, redirected, with_derivatives_of
from symgrad.routines.spectral import derivative, rounding_error
from symgrad.routines.ties import TIES, are_tied

#: The most values, the most terms of a sum that is written out, and the most operations.
_MOST_VALUES, _MOST_TERMS, _MOST_STEPS = 4, 16, 300
_REDUCTIONS = {"sum": g.add, "prod": g.mul}
_REDUCTIONS |= {kind: functools.partial(make, f"{kind}imum") for kind in ("max", "min")}


def with_curvature(roots: Sequence[Node]) -> list[Node]:
    live, reads, found = differentiated(roots), dict[Node, bool](), dict[Node, "_Formula"]()

    def enter(node: Node) -> bool:
        """From the top, so that each formula is as large as may be."""
        if node in live and node.dtype == g.REAL and not node.shape and _reads(node, reads):
            with contextlib.suppress(UnmatchedError):
                found[node] = _Formula(node, reads)
        return node not in found

    g.walk(roots, enter)

    def rule(old: Node, node: Node) -> Node | None:
        with contextlib.suppress(UnmatchedError):
            if old in found:
                return (found[old] if node is old else _Formula(node, reads)).rewritten(node)
        return None

    return g.rewrite(roots, rule)


def _reads(node: Node, known: dict[Node, bool]) -> bool:
    """Whether it is a formula in the values of a matrix, with no call or loop between."""
    enter = lambda own: own.dtype == g.REAL and own.op not in (Op.STOP, Op.RESULT)
    for own in g.walk([node], enter, known):
        is_value = bool(Decomposed.of(own)) and is_values(own.args[0])
        known[own] = is_value or (enter(own) and any(known[arg] for arg in own.args))
    return known[node]


class _Formula:
    """A scalar as a formula in placeholders for some values of one matrix."""

    def __init__(self, node: Node, reads: dict[Node, bool]) -> None:
        self.reads, self.steps = reads, 0
        self.place: Decomposed | None = None
        #: By the read of each.
        self.values: dict[Node, Node] = {}
        self.written = functools.cache(self._written)
        self.formula = self.written(node)
        if self.place is None:
            raise UnmatchedError

    def _written(self, node: Node) -> Node:
        node = opened(node) if _reads(node, self.reads) else node
        if not _reads(node, self.reads):
            return node
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise UnmatchedError
        if place := Decomposed.of(node):
            k, self.place = opened(node.args[-1]), self.place or place
            # Their positions must differ for certain.
            is_unsure = any(g.fixed(k - other.args[-1]) is None for other in self.values)
            read = g.read(node.args[0], [*place.batch, k])
            self.values.setdefault(read, g.placeholder(g.REAL, ()))
            if k.free or is_unsure or place != self.place or len(self.values) > _MOST_VALUES:
                raise UnmatchedError
            return self.values[read]
        if node.op is Op.REDUCE:
            indices = node.args[1:]
            counts = [g.fixed(g.extent(i)) or 0 for i in indices]
            if not 0 < math.prod(counts) <= _MOST_TERMS:
                raise UnmatchedError
            points = itertools.product(*[map(g.integer, range(count)) for count in counts])
            terms = [g.substitute(node.args[0], dict(zip(indices, at))) for at in points]
            return functools.reduce(_REDUCTIONS[node.kind], map(self.written, terms))
        if node.op in (Op.READ, Op.CHOOSE, Op.NAME, Op.LIMIT, "derived", "user"):
            raise UnmatchedError
        return g.rebuild(node, [self.written(arg) for arg in node.args])

    def rewritten(self, node: Node) -> Node:
        order = order_in(next(iter(self.values)))
        is_second = (order > 1) & (order < 3)
        return redirected(node, g.select(is_second, self._expansion(node), node))

    def _expansion(self, node: Node) -> Node:
        """Tied values move by their mean, as at a kink. What parts them counts by pairs."""
        assert self.place
        basis, batch, reads = basis_of(self.place.call), self.place.batch, list(self.values)
        at, n, copies = [x.args[-1] for x in reads], reads[0].args[0].shape[-1], basis.copies
        [j] = g.fresh([n], node)
        moved = with_derivatives_of(basis.middle, g.build(basis.middle.shape, g.ZERO), len(batch))
        e = lambda p, q, part=0: g.read(moved, [*batch, copies * p + part, copies * q])
        value = lambda k: g.stop(g.read(reads[0].args[0], [*batch, k]))
        largest = make("maximum", make("abs", value(0)), make("abs", value(n - 1)))
        is_tie = lambda p, q: g.equal(p, q) | are_tied(value(p), value(q), largest)
        total = lambda x: g.reduce("sum", [j], x)
        of_j = lambda items: g.add_all(g.select(g.equal(j, p), x, 0.0) for p, x in zip(at, items))

        slopes, errors, bends = self._derivatives()
        bend = of_j([row[k] for k, row in enumerate(bends)])
        share = g.select(g.any_of(g.equal(j, p) for p in at), 0.5, g.ONE)
        means, terms = [], []
        for k, p in enumerate(at):
            # As factors, conditions leave no masks in the adjoint, which are slow to compile.
            count = total(tie := g.stored(g.select(is_tie(p, j), g.ONE, g.ZERO)))
            means.append(value(p) + total(tie * e(j, j)) / count)
            gap, step = value(p) - value(j), slopes[k] - of_j(slopes)
            limit = (bends[k][k] + bend) / 2 - of_j(bends[k])
            # Two tied values are alike if the formula is averaged over both sides. More must be so.
            scale = g.select(largest > 0, make("abs", slopes[k]) / largest, g.ZERO)
            scale = TIES[0] * (scale + g.add_all(make("abs", x) for x in bends[k]))
            is_uneven = g.any_of(
                is_tie(p, q)
                & ~g.equal(j, q)
                & (make("abs", bends[k][m] - (bend if m == k else of_j(bends[m]))) > scale)
                for m, q in enumerate(at)
            )
            is_limit = make("abs", step - limit * gap) <= errors[k] + of_j(errors)
            is_limit &= ~(is_uneven & is_tie(p, j) & (count > 2))
            is_kink = make("abs", gap) <= TIES[0] * largest
            factor = g.select(is_limit, limit, g.select(is_kink, math.nan, step / gap))
            spread = tie / (2 * count) * g.powi(e(p, p) - e(j, j), 2)
            spread += g.add_all(g.powi(e(j, p, part), 2) for part in range(copies))
            # A singular value that is 0 may have no frame.
            is_lost = g.equal(g.read(basis.margins, [*batch, copies * p]), 0.0)
            terms.append(total(g.stored(g.select(g.equal(j, p), g.ZERO, share * factor)) * spread))
            terms.append(g.select(is_lost, known_to(1, e(p, p)), known_to(2, e(p, p))))
        [formula] = g.rewrite([self.formula], done=dict(zip(self.values.values(), means)))
        return formula + g.add_all(terms)

    def _derivatives(self) -> tuple[list[Node], list[Node], list[list[Node]]]:
        """By the values: the slopes, their rounding errors and the second derivatives."""
        formula, parameters = closed(self.formula, list(self.values.values()))
        point = {g.variable(k): g.stop(x) for k, x in enumerate([*self.values, *parameters])}
        x, n = list(point)[: len(self.values)], range(len(self.values))
        slopes = [derivative(formula, own) for own in x]
        bends = [[derivative(slopes[min(i, j)], x[max(i, j)]) for j in n] for i in n]
        errors = [rounding_error(own, x) for own in slopes]
        slopes, errors, *bends = (g.replace(row, point) for row in (slopes, errors, *bends))
        return slopes, errors, bends
