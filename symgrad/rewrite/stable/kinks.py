"""At a kink, a derivative is the average of the one-sided derivatives of the whole formula.

Part by part, `max(x, 0) + log1p(exp(-abs(x)))` has no curvature at 0. So the last operation that is
not linear in the kinks gets a second branch, for the points at which one of them is met:

    log1p(exp(-abs(x)))   becomes, at x = 0,   (log1p(exp(-x)) + log1p(exp(x)))/2

A `where` whose tests all put the point on one side has a one-sided derivative already, and stays.
The sides of a tie in the `max` or `min` of an array are those on which its entries rise or fall.

A sum or a loop is not copied for each side. A kink that may cancel beyond one, as in
`sign(x)*sum(sin(c*abs(x)))`, is approached from one side only, which does for a smooth function.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from symgrad import graph as g
from symgrad.base.errors import UnsupportedError
from symgrad.functions import make
from symgrad.functions.marks import detour, order_in, rarely
from symgrad.functions.reals import HALF, NAN, by_precision
from symgrad.functions.tangents import tangent
from symgrad.graph import Node, Op
from symgrad.rewrite.stable.cones import (
    NOT_DIFFERENTIATED,
    Cones,
    cones_of,
    differentiated,
    exits,
    is_linear,
    with_exits,
)
from symgrad.rewrite.stable.expansions import is_patched
from symgrad.rewrite.stable.kinds import LENGTHS, ROOTS, head
from symgrad.rewrite.stable.lengths import is_squares, root
from symgrad.rewrite.stable.patterns import Patterns, linear
from symgrad.rewrite.stable.picks import is_max_or_min
from symgrad.rewrite.stable.probes import Sides, across, parts_of, touching
from symgrad.rewrite.stable.regions import Region, Side, at, nearest, opened

KINKS = frozenset(["abs", "sign", "heaviside", "maximum", "minimum", "lt", "le", "eq", "copysign"])
_CONTINUOUS = ("abs", "maximum", "minimum", Op.REDUCE)
#: Whether each of three groups of kinks is approached from above. Any two meet in all four ways.
_SIDES = [g.variable(Side(k), g.BOOL) for k in range(3)]
_WAYS = [(True, True, True), (False, True, False), (True, False, False), (False, False, True)]
_MOST_OPENED, _MOST_TRIED = 48, 4
#: Whether a kink that has a fixed side is on it.
_IS_FIXED = g.variable(Side(3), g.BOOL)
_ODD = {"sin", "tan", "sinh", "tanh", "asin", "atan", "asinh", "atanh", "erf", "expm1", "log1p"}


class _Kink(NamedTuple):
    """An operation that switches where some quantity is 0."""

    #: The same for all that switch together.
    surface: Any
    #: Whether its first side minus its second rises with that quantity.
    rises: bool
    #: Whether the point belongs to the side above. None if it belongs to neither.
    owner: bool | None
    #: Whether it patches a single point, or the quantity is never negative.
    has_one_side: bool
    #: If the quantity is a product, its factors. Each that is negative turns it round.
    factors: tuple[Node, ...] = ()
    #: If it has one, that decides its side, and `rises` only where the probe is 0.
    probe: Sides | None = None


def compared(op: str, args: Sequence[Node]) -> tuple[Node, Node]:
    if op in ("abs", "sign", "heaviside", "copysign"):
        return args[op == "copysign"], g.ZERO
    return args[0], args[1]


def _kink(patterns: Patterns, node: Node) -> _Kink | None:
    if node.op not in KINKS or node.plain or len(node.args) > 2:
        return None
    a, b = compared(node.op, node.args)
    ends = [(side, sign) for side, sign in ((a, 1.0), (b, -1.0)) if not g.is_value(side, 0)]
    while len(ends) == 1 and _keeps_sign(head(ends[0][0])):
        ends = [(patterns.peek(ends[0][0]).args[0], ends[0][1])]
    if a is b or any(head(side).op in ("shift", Op.STOP) for side, _ in ends):
        return None
    terms = linear(patterns, ends)
    if not terms or not all(map(math.isfinite, terms.values())):
        return None
    surface, rises = _surface(terms)
    (size, sign), *others = ends
    if not others and (head(size).op in LENGTHS or _is_length(patterns, size)):
        return _Kink(surface, sign > 0, None, True)
    if node.op in (Op.LT, Op.LE):
        return _Kink(surface, rises, rises == (node.op is Op.LT), False)
    at_zero = node.args[1] if node.op == "heaviside" else HALF
    if node.op == "copysign" or g.is_value(at_zero, 0) or g.is_value(at_zero, 1):
        return _Kink(surface, rises, rises != g.is_value(at_zero, 0), False)
    product = () if others or node.op is Op.EQ else patterns.product(size).factors
    factors = tuple([factor for factor, e in product if e % 2 == 1 and len(product) > 1])
    return _Kink(surface, rises, None, node.op is Op.EQ, factors)


def _surface(terms: dict[Any, float]) -> tuple[Hashable, bool]:
    """Where a sum is 0, and whether it rises with the quantity that stands for that."""
    lead = terms[max(terms, key=lambda key: (bool(key), sum(f.key * e for f, e in key)))]
    return frozenset((key, c / lead) for key, c in terms.items()), lead > 0


def _keeps_sign(node: Node) -> bool:
    """Whether it rises through 0 where its argument does."""
    return node.op in _ODD or (node.op is Op.POWI and node.exponent > 0 and node.exponent % 2 == 1)


def _is_length(patterns: Patterns, node: Node) -> bool:
    top = head(node)
    return is_squares(patterns, top.args[0] if top.op == "sqrt" else node)


def _probed(patterns: Patterns, kinks: dict[Node, _Kink]) -> dict[Node, _Kink]:
    """The kinks that turn out to lie on the surface of a simpler one, or that may only touch."""
    gaps = {n: g.sub(*compared(n.op, n.args)) for n, k in kinks.items() if not k.has_one_side}
    parts = {node: parts_of(patterns, gap) for node, gap in gaps.items()}
    averaging = {kink.surface for kink in kinks.values() if kink.owner is None}
    signs = {kinks[n].surface for n in gaps if n.op in ("sign", "heaviside", "copysign")}
    by_factor: dict[Node, dict[Any, set[Node]]] = {}
    found = {}
    factors_of = {n: [f for term, _ in kinks[n].surface for f, _ in term] for n in gaps}
    for node in sorted(gaps, key=lambda n: sorted([f.height for f in factors_of[n]])[::-1]):
        kink, own = kinks[node], sorted(parts[node] & by_factor.keys(), key=lambda n: n.key)
        # Tests keep their point, unless a kink that averages lies on it.
        surfaces = [
            surface
            for factor in own
            for surface, factors in itertools.islice(by_factor[factor].items(), _MOST_TRIED)
            if factors <= parts[node]
            and (kink.owner is None or surface in averaging)
            and not _is_parallel(surface, kink.surface)
        ]
        tries = (
            (s, across(patterns, gaps[node], s, s in signs and node.op == "abs"))
            for s in surfaces[:_MOST_TRIED]
        )
        if pair := next((pair for pair in tries if pair[1]), None):
            found[node] = kink._replace(surface=pair[0], owner=None, probe=pair[1])
            continue
        if node.op in _CONTINUOUS and (probe := touching(patterns, gaps[node])):
            found[node] = kink._replace(probe=probe)
        if factors := set(factors_of[node]):
            by_factor.setdefault(max(factors, key=lambda n: n.key), {})[kink.surface] = factors
    return found


def _is_parallel(a: Any, b: Any) -> bool:
    """Whether two surfaces are sums of the same terms, but for a constant."""
    return {term for term, _ in a if term} == {term for term, _ in b if term}


def _ambiguous(patterns: Patterns, order: Sequence[Node]) -> dict[Node, _Kink]:
    """The kinks, without those that agree on the side to which their point belongs."""
    kinks = {node: kink for node in order if (kink := _kink(patterns, node))}
    kinks |= _probed(patterns, kinks)
    owners: dict[Hashable, set[bool | None]] = {}
    for kink in kinks.values():
        owners.setdefault(kink.surface, set()).add(kink.owner)
    return {n: k for n, k in kinks.items() if k.owner is None or len(owners[k.surface]) > 1}


def _shifts(patterns: Patterns, order: Sequence[Node], kinks: dict[Node, _Kink]) -> set[Node]:
    """The maxima that are taken out of several exponentials, and meet no other kink.

    The whole does not depend on them, so any slope cancels: across a sum or a loop too, where an
    average of the parts would not.
    """
    alone = Counter(kink.surface for kink in kinks.values())
    maxima = {n for n, kink in kinks.items() if n.op == "maximum" and alone[kink.surface] == 1}
    uses: Counter[Node] = Counter()
    for node in order if maxima else ():
        for term in patterns.sum(node.args[0]).terms if node.op == "exp" else ():
            product = patterns.product(term)
            if product.scale == -1 and [e for _, e in product.factors] == [1]:
                [(factor, _)] = product.factors
                uses[head(factor)] += 1 if factor.free == node.free else 2
    found = [node for node, count in uses.items() if count > 1]
    return maxima.intersection(g.walk(found, lambda n: n in maxima or n.op in (Op.READ, Op.BUILD)))


def _guards(order: Sequence[Node], kinks: dict[Node, _Kink]) -> set[Node]:
    """The tests of a vector's length, unless they make a step. `patches` sees to them."""
    steps = [n.args[0] for n in order if n.op is Op.TO_REAL or (n.op is Op.SELECT and _is_step(n))]
    masks = set(g.walk(steps, lambda node: node.dtype != g.REAL))
    return {
        node
        for node, kink in kinks.items()
        if node.dtype == g.BOOL and kink.has_one_side and node not in masks
        if any(head(side).op in ROOTS for side in node.args)
        and any(g.is_value(x, 0) for x in node.args)
    }


def _ties(order: Sequence[Node]) -> dict[Node, _Kink]:
    """The extremes whose whole formula can be averaged: no function takes a sum that holds them.

    The others keep equal shares, which cancel exactly in a log-sum-exp.
    """
    extremes = [n for n in order if is_max_or_min(n) and len(n.args) == 2 and not n.plain]
    moving = g.dependents(order, extremes)
    curved = [
        n
        for n in order
        if n in moving
        and n.op is not Op.REDUCE
        and not is_linear(n, [frozenset([arg] * (arg in moving)) for arg in n.args])
    ]
    sums = [n for n in g.walk(curved) if n.op is Op.REDUCE or n.dtype == g.TUPLE]
    below = lambda nodes: differentiated([a for n in nodes for a in n.args], moving.__contains__)
    hidden = set(below(sums))
    # The two ends of each row may cancel before a sum over the rows.
    for body in {n.args[0] for n in extremes if n in hidden}:
        ends = {n for n in extremes if n.args[0] is body}
        if len(ends) > 1:
            wider = [n for n in sums if n.dtype == g.TUPLE or len(n.args[0].free) >= len(body.free)]
            hidden -= ends if ends.isdisjoint(below(wider)) else set()
    return {
        n: _Kink(Op.REDUCE, n.kind == "max", None, False)
        for n in extremes
        if n not in hidden and head(n.args[0]).op is not Op.SELECT
    }


def _is_step(node: Node) -> bool:
    """Whether it is constant on each side, and has no slope of its own to correct."""
    node = head(node)
    if node.op is Op.SELECT:
        return all(arg.op is Op.CONST for arg in node.args[1:])
    return node.op in ("heaviside", "sign", "copysign")


def in_kinks(patterns: Patterns, node: Node) -> Node | None:
    """`copysign` and the root of one square, in terms of `abs` and a step."""
    if node.op == "copysign" and node.args[0] is not g.ONE:
        size, sign = make("abs", node.args[0]), node.args[1]
        if sign.op is Op.CONST:
            return math.copysign(1, sign.value) * size
        return size * make("copysign", 1, sign)
    return root(patterns, node) if node.op == "sqrt" and head(node.args[0]).op is Op.POWI else None


def real_step(patterns: Patterns, node: Node) -> Node | None:
    """An integer that only tests decide, such as `-1 if x < 0 else 1`, as a formula in reals."""

    def real(own: Node, depth: int) -> Node | None:
        own = g.peek(own)
        if own.op is Op.CONST:
            return g.to_real(own) if abs(own.literal) < 100 else None
        if not depth or own.op not in (Op.SELECT, Op.GROUP, Op.POLY):
            return None
        args: list[Any] = [x if x.dtype == g.BOOL else real(x, depth - 1) for x in own.args]
        if not all(args) or own.op is Op.GROUP:
            return args[0] if all(args) else None
        if own.op is Op.SELECT:
            return g.select(*args)
        return g.add_all(
            [math.prod([args[k] for k in at], start=g.real(c)) for c, at in own.monomials]
        )

    return None if node.plain else real(node.args[0], 5)


def _far_apart(
    roots: Sequence[Node], kinks: dict[Node, _Kink], cones: Cones
) -> tuple[dict[Hashable, int], set[Node]]:
    """The surfaces whose kinks may cancel beyond their cones, and the nodes that must be exits.

    Each comes with the order up to which its averages are right all the same: 0 if a step on it
    meets a far kink, and 1 if a function takes a far `abs`. Sets of surfaces are bits here.
    """
    steps = {k.surface for n, k in kinks.items() if n.op not in _CONTINUOUS and not k.has_one_side}
    sizes = {k.surface for n, k in kinks.items() if n.op == "abs" and not k.has_one_side}
    bits = {surface: 1 << k for k, surface in enumerate(steps | sizes)}
    near, stepped, far = (Counter[Node]() for _ in range(3))
    met, curved, meetings = 0, 0, set()
    for node in differentiated(roots, lambda _: True) if bits else ():
        own = near if node.op in _CONTINUOUS else stepped
        own[node] = bits.get(kinks[node].surface, 0) if node in kinks else 0
        for arg in node.args if node.op not in NOT_DIFFERENTIATED else ():
            is_followed = arg in cones.of.get(node, ())
            if is_followed:
                near[node] |= near[arg]
                stepped[node] |= stepped[arg]
            if node.dtype in (g.REAL, g.TUPLE):
                far[node] |= far[arg] | (0 if is_followed else near[arg])
        if node.op in (Op.MUL, Op.DIV, Op.SELECT) and far[node] & stepped[node]:
            met |= far[node] & stepped[node]
            meetings.add(node)
        if far[node] and not (node.op is Op.REDUCE and node.kind != "prod"):
            curved |= 0 if is_linear(node, [far[a] | near[a] for a in node.args]) else far[node]
    orders = {surface: 1 for surface in sizes if bits[surface] & curved}
    orders |= {surface: 0 for surface in steps if bits[surface] & met}
    return orders, meetings | {
        n for n, k in kinks.items() if k.surface in orders and n.op in _CONTINUOUS
    }


def averaged(patterns: Patterns, roots: Sequence[Node]) -> list[Node]:
    # The branches of a stable form hold no kink of the user's.
    order = differentiated(roots, lambda node: not is_patched(node))
    kinks = _ambiguous(patterns, order) | _ties(order)
    for node in _shifts(patterns, order, kinks) | _guards(order, kinks):
        del kinks[node]

    def surfaces(cone: frozenset[Node]) -> set[Hashable]:
        return {kinks[node].surface for node in cone if node in kinks}

    def is_partial(factor: Node, cone: frozenset[Node]) -> bool:
        """Whether it is a step, or has a patch on a pole, that another factor may make good."""
        own = [node for node in cone if node in kinks and node.op not in _CONTINUOUS]
        is_lopsided = _is_step(factor) and any(node.op != "sign" for node in own)
        return is_lopsided or any(kinks[node].has_one_side for node in own)

    def is_curved(node: Node, below: Sequence[frozenset[Node]]) -> bool:
        if node.op is Op.SELECT:
            return node.args[0].dtype == g.BOOL and bool(below[0]) and not _is_step(node)
        if node.op is Op.MUL and not surfaces(below[0]).isdisjoint(surfaces(below[1])):
            return True
        if node.op is Op.MUL:
            # A matrix product must stay one.
            is_elementwise = any(arg.free == node.free for arg in node.args)
            is_scaling = node.args[0].op is Op.CONST
            return is_elementwise and not is_scaling and any(map(is_partial, node.args, below))
        return not is_linear(node, below)

    cones = cones_of(order, kinks)
    orders, forced = _far_apart(roots, kinks, cones)
    probed = {
        node
        for node, kink in kinks.items()
        if node.op in _CONTINUOUS and kink.probe and (kink.probe.is_nested or kink.probe.is_touch)
    }
    # The side is that of the test which owns the point, if there is one.
    owners = {kink.surface: kink.owner for kink in kinks.values() if kink.owner is not None}
    fixed = {surface: (k, owners.get(surface, True)) for surface, k in orders.items()}
    for node in {*differentiated(roots, lambda _: True)}.difference(order) if forced else ():
        cones.cut.update(node.args)
    found = exits(roots, order, cones, is_curved, forced=forced | probed)
    if not found and all(node.op is not Op.SCAN for node in order):
        return list(roots)

    def resolved(node: Node) -> tuple[Node, Node]:
        cone = found[node]
        own = {n: kinks[n] for n in g.walk([node], cone.__contains__) if n in cone and n in kinks}
        jumps = any(n.op not in _CONTINUOUS for n in own)
        inside = set(cone)
        if jumps:
            inside |= nearest(node, _MOST_OPENED, lambda n: n in cone or n not in found)
        steps = {k.surface for n, k in own.items() if n.op not in _CONTINUOUS}
        sizes = {n for n, k in kinks.items() if n.op == "abs" and k.surface in steps}
        exit = _Exit(node, inside, own, fixed, sizes)
        is_alone = inside == {node} and node in forced and node in own and node not in probed
        return exit.alone(node) if is_alone else exit.resolved(jumps)

    return with_exits(roots, found, resolved, lambda step: averaged(patterns, step))


class _Exit:
    """The formula of one exit, with a variable for the side from which each kink is approached."""

    def __init__(
        self,
        node: Node,
        inside: set[Node],
        kinks: dict[Node, _Kink],
        fixed: dict[Hashable, tuple[int, bool]],
        sizes: set[Node],
    ) -> None:
        """`fixed` has, for some surfaces, an order and the only side that is taken beyond it.

        `sizes` are the `abs` that switch with a step among the kinks, however far they are.
        """
        self.kinks, self.fixed, self.sizes = kinks, fixed, sizes
        self.is_first = any(fixed.get(kink.surface, [1])[0] == 0 for kink in kinks.values())
        self.is_first |= any(kink.probe and kink.probe.is_nested for kink in kinks.values())
        free = dict.fromkeys(kink.surface for kink in kinks.values() if not kink.has_one_side)
        self.sides = {surface: _SIDES[k % 3] for k, surface in enumerate(free)}
        self.ways = _WAYS[: 2 ** min(len(free), 2)]
        self.region = Region(*opened(node, inside, self._sided))

    def _sided(self, old: Node, args: Sequence[Node]) -> Node:
        """A `sided` node holds the operation as it is, as it is on a side, and what it compares."""
        kink, new = self.kinks.get(old), g.rebuild(old, args)
        if kink is None:
            return new
        side = g.TRUE if kink.has_one_side else self.sides[kink.surface]
        if kink.surface in self.fixed and not kink.has_one_side:
            order, only = self.fixed[kink.surface]
            is_beyond = order_in(g.sub(*compared(old.op, old.args))) > order
            side = g.select(is_beyond & _IS_FIXED, g.boolean(only), side)
        above = side if kink.rises else ~side
        if kink.factors:
            turns = math.prod([g.select(factor < 0, -1.0, 1.0) for factor in kink.factors])
            above = g.select(make("shift", turns) < 0, ~above, above)
        if kink.probe:
            gap = g.select(side, kink.probe.above, kink.probe.below)
            above = g.select(make("abs", gap) > 0, gap > 0, above)
        elif old.op in _CONTINUOUS[:3] and (beside := self._beside(old)):
            above = g.select(g.equal(beside, 0), above, beside > 0)
        if old.op is Op.REDUCE:
            return self._sided_extreme(old, above)
        a, b = compared(old.op, args)
        is_above, op = g.select(above, b <= a, b < a), old.op
        if op == "abs":
            value = make("abs_from", a, g.select(above, g.ONE, -g.ONE))
        elif op in ("maximum", "minimum"):
            chosen = g.select(is_above, a, b) if op == "maximum" else g.select(is_above, b, a)
            value = g.select(g.equal(a, b), chosen, new)
        elif op in (Op.LT, Op.LE, Op.EQ):
            value = g.FALSE if op is Op.EQ else g.select(above, a < b, a <= b)
        else:
            step = g.select(above, g.ONE, g.ZERO if op == "heaviside" else -g.ONE)
            value = g.select(g.equal(a, 0), step, new)
        return g.intern(Op.SIDED, (new, value, a, b), None, new.dtype)

    def _beside(self, node: Node) -> Node | None:
        """What it compares, once each `abs` of a step has left 0, as in `max(abs(x) - y, 0)`."""
        gap, step = g.sub(*compared(node.op, node.args)), by_precision(1e-9, 1e-4)
        lowest = min([n.height for n in self.sizes], default=math.inf)
        if self.sizes.isdisjoint(g.walk([gap], lambda n: n.height > lowest)):
            return None

        def rule(old: Node, new: Node) -> Node:
            new = new.args[-1] if old.op in (Op.NAME, Op.REQUIRE) and old.height > lowest else new
            return g.select(g.equal(new, 0), step, new) if old in self.sizes else new

        return make("shift", *g.rewrite([gap], rule, enter=lambda n: n.height > lowest))

    def _sided_extreme(self, node: Node, is_last: Node) -> Node:
        body, i = g.stored(node.args[0]), node.args[1]
        is_best, place = g.equal(body, g.stored(node)), g.to_real(i)
        places = [
            g.stored(g.reduce(kind, [i], g.select(is_best, place, g.identity(kind, g.REAL))))
            for kind in ("max", "min")
        ]
        ends = [g.reduce("sum", [i], g.select(g.equal(place, k), body, g.ZERO)) for k in places]
        # More than two share equally, unless they may cancel against the other extreme.
        count = g.reduce("sum", [i], g.to_real(is_best))
        is_paired = any(n.op is Op.REDUCE and n.kind != node.kind for n in self.kinks)
        is_tied = count > 1 if is_paired else g.equal(count, 2)
        value = g.select(is_tied, g.select(is_last, *ends), node)
        return g.intern(Op.SIDED, (node, value, node, g.select(is_tied, node, NAN)), None, g.REAL)

    def _formula(self, way: Sequence[bool] | None, is_fixed: bool = True) -> Node:
        """On one side of each kink; or, with None, as it was written."""
        sides = dict(zip(_SIDES, map(g.boolean, way or _WAYS[0]))) | {
            _IS_FIXED: g.boolean(is_fixed)
        }
        [formula] = g.transform(
            [self.region.formula], lambda n: n.args[way is not None] if n.op is Op.SIDED else n
        )
        return at(formula, sides)

    def alone(self, kink: Node) -> tuple[Node, Node]:
        """A kink on its fixed side costs less than a branch for the points that meet it."""
        order, _ = self.fixed[self.kinks[kink].surface]
        margin = order_in(g.sub(*compared(kink.op, kink.args))) - order
        return detour(margin), self.region.restored(self._formula(self.ways[0]))[0]

    def resolved(self, jumps: bool) -> tuple[Node, Node]:
        written = self._formula(None)
        sides = [self._formula(way) for way in self.ways]
        sided = [node for node in g.walk([self.region.formula]) if node.op is Op.SIDED]
        ends = g.transform(
            [end for node in sided for end in node.args[2:]],
            lambda n: n.args[0] if n.op is Op.SIDED else n,
        )
        met = [
            g.equal(a, b) & (order_in(a - b) > (0 if jumps or self.is_first else 1))
            for a, b in zip(ends[::2], ends[1::2])
        ]
        value = self._across_jumps(written, sides, ends) if jumps else _mean(sides)
        where, value = self.region.restored(g.any_of(met), value)
        return rarely(where), value

    def _across_jumps(self, written: Node, sides: Sequence[Node], ends: Sequence[Node]) -> Node:
        """The mean of the sides that are continuous at the point, and have a finite slope there.

        They correct only how the formula changes with what is compared. Along the kink it stays as
        it was written: two branches may meet at one point by chance.
        """
        leaves = self.region.leaves
        tested = set().union(*[sources(leaves[n]) for n in g.walk(ends) if n in leaves])
        moving = [v for v, n in leaves.items() if v.dtype == g.REAL and overlap(n, tested)]
        held = {variable: g.stop(variable) for variable in moving}
        is_halfway = is_close(_mean([self._formula(way, False) for way in self.ways]), written)
        fitting = [
            (is_halfway | is_close(side, written))
            & (make("abs", g.intern(Op.STEEPNESS, (side, *moving), None, g.REAL)) < math.inf)
            for side in sides
        ]
        changes = [g.select(fits, s - at(s, held), g.ZERO) for fits, s in zip(fitting, sides)]
        count = g.add_all(map(g.to_real, fitting))
        return g.select(count > 0, at(written, held) + g.add_all(changes) / count, written)


def _mean(values: Sequence[Node]) -> Node:
    return g.add_all(values) / len(values)


def is_close(a: Node, b: Node) -> Node:
    slack = by_precision(1e-12, 1e-5)
    return make("abs", a - b) <= slack * (make("abs", b) + 0.1)


def sources(node: Node) -> set[tuple[Node, Node | None]]:
    """The inputs that a value comes from, each with its read if that is of one fixed entry."""

    def is_entry(n: Node) -> bool:
        return n.op is Op.READ and not n.free and n.args[0].op in (Op.INPUT, Op.DATA)

    found = g.walk([node], lambda n: n.dtype in (g.REAL, g.TUPLE) and not is_entry(n))
    return {(n.args[0], n) for n in found if is_entry(n)} | {
        (n, None) for n in found if n.op in (Op.INPUT, Op.DATA) and n.dtype == g.REAL
    }


def overlap(node: Node, others: set[tuple[Node, Node | None]]) -> bool:
    wholes = {array for array, entry in others if entry is None}
    arrays = {array for array, _ in others}
    return any(
        array in wholes or (array, entry) in others or (entry is None and array in arrays)
        for array, entry in sources(node)
    )


def with_steepness(node: Node) -> Node:
    """The slope that `steepness` stands for, now that the formula has its stable form."""
    if node.op is not Op.STEEPNESS:
        return node
    side, *moving = node.args
    slopes = []
    for leaf in moving:
        # If it has no slope in some value, such as an order, no derivative will be by that.
        with contextlib.suppress(UnsupportedError):
            slopes.append(make("abs", tangent(side, leaf)))
    return make("shift", g.add_all(slopes))
