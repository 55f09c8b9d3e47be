"""Adaptive quadrature of several integrands at once, on our own loops.

The panel with the largest error is halved, and each gets the 21-point rule of Gauss and Kronrod.
Where a singular end keeps that from converging, Wynn's epsilon algorithm extrapolates the totals
of successive depths. Piessens, de Doncker, Ueberhuber and Kahaner (1983) describe both.

It always aims for a small error relative to the integral of the magnitude, whatever the absolute
tolerance allows. So a derivative needs no scale, and the tail of a far peak leads to the peak.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad import graph as g
from symgrad.frontend.solvers.iterating import (
    State,
    either,
    is_finite,
    is_infinite,
    iterate,
    magnitude,
)
from symgrad.functions import make
from symgrad.functions.reals import EPSILON
from symgrad.graph import Node
from symgrad.graph.companions import selected

#: Each node that is not negative, with Kronrod's weight and with Gauss's.
_HALF = [
    (0.0, 0.1494455540029169, 0.0),
    (0.14887433898163122, 0.14773910490133849, 0.29552422471475287),
    (0.2943928627014602, 0.14277593857706009, 0.0),
    (0.4333953941292472, 0.13470921731147334, 0.26926671930999635),
    (0.5627571346686047, 0.12349197626206584, 0.0),
    (0.6794095682990244, 0.10938715880229764, 0.21908636251598204),
    (0.7808177265864169, 0.0931254545836976, 0.0),
    (0.8650633666889845, 0.07503967481091996, 0.1494513491505806),
    (0.9301574913557082, 0.054755896574351995, 0.0),
    (0.9739065285171717, 0.032558162307964725, 0.06667134430868814),
    (0.9956571630258081, 0.011694638867371874, 0.0),
]
#: It is passed around as a node, since a kernel has its tables before it has these loops.
RULE = np.array([(-x, *weights) for x, *weights in _HALF[:0:-1]] + _HALF).T
#: The weights of the polynomial through a panel's samples, at its upper end.
_AT_END = [math.prod([(1 - y) / (x - y) for y in RULE[0] if y != x]) for x in RULE[0]]
#: The columns of the epsilon table. Two remove one power of the distance from a singular end.
_COLUMNS = 15
#: Over this length, the first points may all lie where the integrand has underflowed.
_LONG = 1e3


class Accuracy(NamedTuple):
    rule: Node
    absolute: Node
    relative: Node
    #: Relative to the integral of the magnitude: what still counts as a success.
    loosest: Node
    panels: int


class Quadrature(NamedTuple):
    integrals: list[Node]
    error: Node
    failed: Node
    panels: Node
    #: Whether the last integrand, a number, has a jump that halving has closed in on.
    has_jump: Node


def flattened(arrays: Sequence[Node], k: Node, *leading: Node) -> Node:
    """Entry k of the arrays laid end to end. Each has these leading indices first."""
    shapes = [array.shape[len(leading) :] for array in arrays]
    if not any(shapes):
        return g.choose(k, [g.read(array, leading) for array in arrays])
    starts = [*itertools.accumulate(map(g.volume, shapes), initial=g.integer(0))]
    entries = [
        g.read(array, [*leading, *g.unravelled(k - start, shape)])
        for array, shape, start in zip(arrays, shapes, starts)
    ]
    value = entries[-1]
    for entry, end in zip(entries[-2::-1], starts[-2::-1]):
        value = g.select(k < end, entry, value)
    return value


class _FirstPanels:
    """Each is a range of x, an anchor and a direction: t is x, or else `anchor + direction/x`.

    A wide range is resolved as finely near its finite ends and near 0 as if each stood alone. It
    has up to four parts, which reach from a, from 0 both ways, and from b. Each is two panels.
    """

    def __init__(self, a: Node, b: Node, is_wide: Node) -> None:
        self._range, self._is_wide = (a, b), is_wide
        self._origin = origin = make("minimum", make("maximum", a, 0), b)
        self._first = g.select(a < origin, g.select(is_infinite(a), 2, 0), 4)
        last = g.select(origin < b, g.select(is_infinite(b), 6, 8), 4)
        self.count = g.select(is_wide, last - self._first, g.select(a >= b, 0, 1))
        self.count = g.select(g.isnan(a) | g.isnan(b), 1, self.count)

    def __getitem__(self, k: Node) -> list[Node]:
        (a, b), k = self._range, k + self._first
        anchor = g.select(k < 2, a, g.select(k < 6, self._origin, b))
        direction = g.select((k < 2) | ((k >= 4) & (k < 6)), 1.0, -1.0)
        length = magnitude(g.select(k < 4, a, b) - self._origin) / 2
        near = anchor + direction * make("minimum", length, 1)
        core = *either(direction > 0, (anchor, near), (near, anchor)), 0.0, 0.0
        tail = 1 / make("maximum", length, 1), 1.0, anchor, direction
        return either(self._is_wide, tuple(either(g.equal(k % 2, 0), core, tail)), (a, b, 0.0, 0.0))


def adaptive(
    t: Node,
    integrands: Sequence[Node],
    a: Node,
    b: Node,
    is_wide: Node,
    accuracy: Accuracy,
    may_jump: bool,
) -> Quadrature:
    """The integrals from a to b of formulas in the placeholder t. They may be arrays.

    If the last `may_jump`, that is looked for between the panels and in infinite tails too.
    """
    is_reversed = b < a
    low, high = either(is_reversed, (b, a), (a, b))
    width = sum([g.volume(f.shape) for f in integrands], g.integer(0))
    rows = g.integer(accuracy.panels + 8)
    k, i = g.axes([width, rows])
    [row] = g.axes([rows])
    vector, at = lambda body: g.build([width], body), g.element

    def tolerances(total: Node, size: Node) -> tuple[Node, Node]:
        """The error that is aimed for, and that which is accepted."""
        noise = 50 * EPSILON * make("maximum", at(size), g.reduce_all("max", at(size)) / 4)
        relative = accuracy.relative * make("maximum", magnitude(at(total)), 1e-3 * at(size))
        asked = make("maximum", accuracy.absolute, relative)
        enough = make("maximum", accuracy.relative, 1.5e-8) * at(size)
        aim = make("maximum", make("minimum", asked, enough), noise)
        return aim, make("maximum", asked, noise, accuracy.loosest * at(size))

    def step(s: State) -> dict[str, Any]:
        first = _FirstPanels(low, high, s.is_wide)
        is_first = s.count < first.count
        is_split = ~is_first & ~s.is_pending
        worst = _worst(s, is_split)
        start, end, anchor, direction = [g.read(s.bounds, [worst, j]) for j in range(4)]
        middle = start / 2 + end / 2
        right = g.stack([middle, end, anchor, direction])
        halved = either(is_split, (start, middle, anchor, direction), _entries(s.right, 4))
        bounds = either(is_first, tuple(first[s.count]), tuple(halved))
        depth = g.select(is_split, g.read(s.depths, [worst]) + 1, s.depth)
        place, count = g.select(is_split, worst, s.count), s.count + g.to_int(~is_split)
        panel = _panel(accuracy.rule, t, integrands, width, *bounds)
        if may_jump:
            misfit = _misfit(accuracy.rule, t, integrands[-1], (low, high), *bounds)
            misfit = g.select(g.equal(k, width - 1) & (misfit > 1e-4 * at(panel[2])), misfit, 0.0)
            panel = panel[0], vector(at(panel[1]) + misfit), panel[2]

        def summed(table: Node, own: Node, keep: Node = g.TRUE, has: Node = g.TRUE) -> Node:
            others = g.select(~g.equal(i, place) & keep, g.read(table, [i, k]), 0.0)
            total = g.reduce("sum", [i], g.select(i < s.count, others, 0.0))
            return vector(total + g.select(has, at(own), 0.0))

        def stored(table: Node, own: Node) -> Node:
            _, *rest = g.axes(table.shape)
            return g.build(table.shape, g.select(g.equal(row, place), g.read(own, rest), at(table)))

        total, error, size = map(summed, (s.values, s.errors, s.sizes), panel)
        coarse = summed(s.errors, panel[1], g.read(s.depths, [i]) < s.level, depth < s.level)
        aim = tolerances(total, size)[0]
        is_whole = ~is_split & (count >= first.count)
        is_lost = g.reduce_all("any", ~is_finite(at(total)))
        # An estimate stands if a later panel has a point at which the integrand overflows.
        is_new = g.select(is_lost, g.equal(s.level, 0), is_whole)
        is_deeper = is_whole & ~is_lost & ~g.reduce_all("any", at(coarse) > aim / 2)
        reach = make("maximum", magnitude(bounds[0]), magnitude(bounds[1]), 1e-290)
        is_stuck = (count >= rows) | ((depth > 0) & (bounds[1] - bounds[0] < 200 * EPSILON * reach))
        is_open = g.reduce_all("any", at(error) > aim) & ~is_stuck
        # If a long range shows nothing, it starts again as a wide one, with its ends and 0.
        is_blank = ~s.is_wide & (high - low > _LONG) & ~g.reduce_all("any", ~g.equal(at(size), 0))
        is_blank &= is_first
        estimate = {"total": total, "error": error, "size": size}
        return {
            **{key: selected(is_new, new, getattr(s, key)) for key, new in estimate.items()},
            **_extrapolated(s, is_deeper & is_open, total, coarse, size),
            **dict(zip(_TABLES, map(stored, (s.values, s.errors, s.sizes), panel))),
            "bounds": stored(s.bounds, g.stack(bounds)),
            "depths": stored(s.depths, depth),
            "goes_on": ~is_lost & (~is_whole | is_open | is_blank),
            "level": s.level + g.to_int(is_deeper & ~is_blank),
            "is_wide": s.is_wide | is_blank,
            "aim": vector(aim),
            "right": right,
            "is_pending": is_split,
            "depth": depth,
            "count": g.select(is_blank, 0, count),
            "panels": s.panels + 1,
        }

    last = iterate(
        lambda s: s.goes_on,
        step,
        **dict.fromkeys(_TABLES, g.build([rows, width], g.ZERO)),
        **dict.fromkeys(["total", "error", "size", "aim", "limit"], vector(g.ZERO)),
        **dict.fromkeys(["epsilons", "changes"], g.build([_COLUMNS, width], g.real(math.nan))),
        **dict.fromkeys(["count", "level", "depth", "panels"], 0),
        doubt=vector(g.real(math.inf)),
        bounds=g.build([rows, 4], g.ZERO),
        depths=g.build([rows], g.integer(0)),
        right=g.build([4], g.ZERO),
        is_pending=False,
        is_wide=is_wide,
        goes_on=_FirstPanels(low, high, is_wide).count > 0,
    )
    aim, accepted = tolerances(last.total, last.size)
    doubt = at(last.doubt) * at(last.size)
    is_better = (at(last.error) > aim) & (doubt < at(last.error))
    total, error = either(is_better, (at(last.limit), doubt), (at(last.total), at(last.error)))
    signed = vector(g.select(is_reversed, -total, total))
    starts = itertools.accumulate([g.volume(f.shape) for f in integrands], initial=g.integer(0))
    integrals = [
        g.build(f.shape, g.read(signed, [start + g.flat_position(g.axes(f.shape), f.shape)]))
        for f, start in zip(integrands, starts)
    ]
    noise = 50 * EPSILON * at(last.size)
    failed = g.reduce_all("any", ~((error <= accepted) & is_finite(total)))
    error = g.reduce_all("max", make("maximum", error, noise))
    has_jump = _has_jump(last, g.read(vector(aim), [width - 1]), low, high, may_jump)
    return Quadrature(integrals, error, failed, last.panels, has_jump)


def _has_jump(s: State, aim: Node, a: Node, b: Node, in_tails: bool) -> Node:
    """Around a jump a narrow panel, away from the ends, is as rough as a wide one, and matters."""
    [row], k = g.axes(s.depths.shape), s.size.shape[0] - 1
    low, high, _, direction = [g.read(s.bounds, [row, j]) for j in range(4)]
    error, size, width = g.read(s.errors, [row, k]), g.read(s.sizes, [row, k]), high - low
    margin = g.select(
        g.equal(direction, 0), make("minimum", low - a, b - high), low if in_tails else 0.0
    )
    is_narrow = (g.element(s.depths) >= 12) & (margin > 100 * width)
    is_rough = (error > 1e-4 * size) & (error > aim / 100)
    matters = size / width > 1e-3 * g.read(s.size, [k]) / (b - a)
    return g.reduce_all("any", (row < s.count) & is_narrow & is_rough & matters)


_TABLES = ("values", "errors", "sizes")


def _worst(s: State, is_due: Node) -> Node:
    """The panel above the present depth that has the largest share of the allowed error."""
    [k] = g.axes(s.aim.shape)

    def compared(w: State) -> dict[str, Any]:
        share = g.reduce_all("max", g.read(s.errors, [w.row, k]) / (g.element(s.aim) + 1e-300))
        is_worse = (g.read(s.depths, [w.row]) < s.level) & (share > w.share)
        worst, share = either(is_worse, (w.row, share), (w.worst, w.share))
        return {"row": w.row + 1, "worst": worst, "share": share}

    return iterate(lambda w: is_due & (w.row < s.count), compared, row=0, worst=0, share=-1.0).worst


def _entries(vector: Node, count: int) -> tuple[Node, ...]:
    return tuple([g.read(vector, [k]) for k in range(count)])


def _nodes(rule: Node) -> Node:
    return g.row(rule, 0)


def _places(nodes: Node, low: Node, high: Node, anchor: Node, direction: Node) -> list[Node]:
    """The t for each of some numbers from -1 to 1, and the root of its slope in x."""
    half = high / 2 - low / 2
    x, is_plain = low + half + half * g.element(nodes), g.equal(direction, 0)
    pairs = (x, anchor + direction / x), (1.0, 1 / x)
    return [g.build(nodes.shape, g.select(is_plain, *pair)) for pair in pairs]


def _misfit(rule: Node, t: Node, integrand: Node, span: Sequence[Node], *bounds: Node) -> Node:
    """What a jump beyond the outermost samples may add: how far those miss the panel's ends."""
    count, [side] = rule.shape[1], g.axes([g.integer(2)])
    half = bounds[1] / 2 - bounds[0] / 2

    def sampled(nodes: Node) -> Node:
        points, stretch = _places(nodes, *bounds)
        [values] = g.batch([integrand], {t: points}, nodes.shape[0])
        return g.build(nodes.shape, g.element(values) * g.powi(g.element(stretch), 2) * half)

    # The integrand is never called at a limit, where it may be singular.
    sign = 2 * g.to_real(side) - 1
    place = g.element(_places(g.build([2], sign), *bounds)[0])
    is_inner = make("minimum", place - span[0], span[1] - place) > half / 2
    ends = g.element(sampled(g.build([2], g.select(is_inner, sign, 0.0))))
    inside, weights = sampled(_nodes(rule)), g.stack([g.real(w) for w in _AT_END])
    [j] = g.fresh([count], side)
    terms = g.read(weights, [j]) * g.read(inside, [g.select(side > 0, j, count - 1 - j)])
    gap = magnitude(ends - g.reduce("sum", [j], terms))
    return g.reduce_all("max", g.select(is_inner & is_finite(gap), gap, 0.0))


def _panel(
    rule: Node, t: Node, integrands: Sequence[Node], width: Node, *bounds: Node
) -> tuple[Node, Node, Node]:
    """Over one panel, the vectors of the integrals, their errors, and those of the magnitudes."""
    half, count = bounds[1] / 2 - bounds[0] / 2, rule.shape[1]
    points, stretch = _places(_nodes(rule), *bounds)
    values = g.batch(integrands, {t: points}, count)
    k, j = g.axes([width, count])
    samples = flattened(values, k, j) * g.read(stretch, [j]) * (g.read(stretch, [j]) * half)
    sample = g.element(g.build([width, count], g.select(g.equal(half, 0), 0.0, samples)))

    def weighted(weight: Node, term: Node) -> Node:
        return g.build([width], g.reduce("sum", [j], weight * term))

    kronrod, gauss = g.read(rule, [1, j]), g.read(rule, [2, j])
    total, size = weighted(kronrod, sample), weighted(kronrod, magnitude(sample))
    spread = g.element(weighted(kronrod, magnitude(sample - g.element(total) / 2)))
    ratio = make(
        "minimum", 200 * magnitude(g.element(weighted(kronrod - gauss, sample))) / spread, 1
    )
    error = g.select(spread > 0, spread * ratio * make("sqrt", ratio), spread)
    return total, g.build([width], error), size


def _extrapolated(s: State, is_due: Node, total: Node, coarse: Node, size: Node) -> dict[str, Node]:
    """The last diagonal of the epsilon table, how far each entry has moved, and the best `limit`.

    Its `doubt` is relative. Totals count only while their steps shrink, since the table finds a
    limit for a series that diverges too.
    """
    shape, at = total.shape, g.element
    column, k = g.axes(s.epsilons.shape)
    [own] = g.axes(shape)
    step = magnitude(at(total) - g.read(s.epsilons, [0, own]))
    shrinks = g.build(shape, step < 0.9999 * g.read(s.changes, [0, own]))

    def across(e: State) -> dict[str, Any]:
        old = g.read(s.epsilons, [e.column, own])
        change = magnitude(at(e.entry) - old)
        doubt = (2 * (change + g.read(s.changes, [e.column, own])) + at(coarse)) / at(size)
        is_better = g.equal(e.column % 2, 0) & (e.column > 0) & at(shrinks) & (doubt < at(e.doubt))
        is_here = g.equal(column, e.column)
        changes = g.select(is_here, g.read(g.build(shape, change), [k]), at(e.changes))
        return {
            "epsilons": g.build(
                e.epsilons.shape, g.select(is_here, g.read(e.entry, [k]), at(e.epsilons))
            ),
            "changes": g.build(e.changes.shape, changes),
            "limit": g.build(shape, g.select(is_better, at(e.entry), at(e.limit))),
            "doubt": g.build(shape, g.select(is_better, doubt, at(e.doubt))),
            "entry": g.build(shape, at(e.before) + 1 / (at(e.entry) - old)),
            "before": g.build(shape, old),
            "column": e.column + 1,
        }

    kept = {key: getattr(s, key) for key in ("epsilons", "changes", "limit", "doubt")}
    goes_on = lambda e: is_due & (e.column < _COLUMNS) & (e.column <= s.level)
    last = iterate(goes_on, across, **kept, entry=total, before=g.build(shape, g.ZERO), column=0)
    return {key: getattr(last, key) for key in kept}
