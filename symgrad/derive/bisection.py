"""A loop that reaches its answer by comparisons alone has no useful slope of its own.

    if f(mid) > 0: hi = mid        gives lo and hi the derivatives of the root of f
    else:          lo = mid

The loop's form only suggests the residual. Whether the result is its root is tested at each call.
A search that has no such residual, as a golden section has none, refuses to have derivatives.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from symgrad import graph as g
from symgrad.base.errors import DerivativeError, UnsupportedError
from symgrad.derive.implicit import implicit, is_elementwise, slopes
from symgrad.functions import make
from symgrad.functions.reals import by_precision
from symgrad.functions.values import values_of
from symgrad.graph import Node, Op
from symgrad.graph.companions import mapped
from symgrad.rewrite.scans import prune_scans

_MOST_OPERATIONS, _MOST_RESIDUALS = 200, 4
#: A mean of equal numbers is that number. Other formulas do not give this one back by chance.
_TRIED = 1.37
_NO_ROOT = (
    "A loop bisects, but has not closed in on a point where its residual passes through 0, so its "
    "steps say nothing of how its result moves. Widen the bracket or take more steps. For a zero "
    "slope, wrap the result in sg.stop_gradient."
)
_CHOICES = (Op.SELECT, Op.CHOOSE)
_VIEWS = (Op.READ, Op.BUILD, Op.NAME)
_MEANS = (Op.ADD, Op.NEG, Op.MUL, Op.DIV, "sqrt", "exp", "log", *_CHOICES, *_VIEWS)


def bisected(loop: g.OpenScan, results: Sequence[Node]) -> dict[int, Node]:
    """By position, what is to stand for the results of a loop that bisects. Else nothing."""
    search = _Search(loop, results)
    if not search.is_bisection():
        return {}
    found = dict(search.refusals())
    # A residual that has no derivative leaves the refusals.
    with contextlib.suppress(DerivativeError, UnsupportedError):
        for group in search.groups():
            found |= search.roots(group)
    return found


class _Search:
    def __init__(self, loop: g.OpenScan, results: Sequence[Node]) -> None:
        pairs = list(zip(loop.carries, loop.outputs))
        fixed = {slot: first for (slot, first), new in pairs if slot is new}
        self.loop, self.outputs = loop, g.replace(loop.outputs, fixed)
        slots = [slot for slot, _ in loop.carries]
        self.nexts = {s: new for s, new in zip(slots, self.outputs) if s not in fixed}
        self.firsts, self.lasts = dict(loop.carries), dict(zip(slots, results))
        self.positions, self.results = {slot: k for k, slot in enumerate(slots)}, results
        self.slots = {*self.nexts, *(slot for slot, _ in loop.xs)}
        reals = {slot: new for slot, new in self.nexts.items() if slot.dtype == g.REAL}
        #: The carries that only become means of each other, and at 0 the steps that shrink.
        self.at = at = {
            slot: 0.0 if all(abs(v) < 1 for v in _values(new, {slot: 1.0})) else _TRIED
            for slot, new in reals.items()
        }
        while wrong := [slot for slot in at if not self._gives(reals[slot], at[slot])]:
            del at[wrong[0]]
        self.ends = [slot for slot in at if at[slot]]

    def _gives(self, node: Node, value: float) -> bool:
        return all(math.isclose(v, value, abs_tol=1e-9) for v in _values(node, self.at))

    @functools.cached_property
    def _moved(self) -> set[Node]:
        """All that depends on the ends, sooner or later."""
        return g.dependents(g.walk(self.outputs), self.at, self.nexts.items())

    @functools.cached_property
    def _means(self) -> set[Node]:
        """The ends, and the points that a step works out from those."""
        parts = {part for end in self.ends for part in _parts(self.nexts[end]) if not part.free}
        return {*self.ends, *(part for part in parts if self._gives(part, _TRIED))}

    def _tests(self, ends: Sequence[Node]) -> list[Node]:
        parts = [node for end in ends for node in _parts(self.nexts[end])]
        return [node.args[0] for node in parts if node.op is Op.SELECT]

    def is_bisection(self) -> bool:
        inside = [node for end in self.ends for node in _parts(self.nexts[end])]
        entries = {n for n in inside if (n.args[0] if n.op is Op.READ else n) in self.at}
        entries = {n for n in entries if not n.shape}
        mixes = any(n.op in (Op.ADD, Op.MUL) and len(entries & {*_parts(n)}) > 1 for n in inside)
        return mixes and not self._moved.isdisjoint(self._tests(self.ends))

    def refusals(self) -> Iterator[tuple[int, Node]]:
        varying = g.dependents(g.walk(self.outputs), self.slots)
        outside = g.walk(self.nexts.values(), lambda n: n in varying or bool(n.free))
        sources = [n for n in outside if n not in varying and not n.free and not n.plain]
        scalars = [g.element(x) for x in [*sources, *self.firsts.values()] if x.dtype == g.REAL]
        decided_by = g.add_all(g.reduce_all("sum", x) for x in scalars)
        refuse = lambda x: g.intern(Op.BISECTED, (x, decided_by), None, g.REAL)
        for k, (new, result) in enumerate(zip(self.outputs, self.results)):
            if result.dtype == g.REAL and new in self._moved:
                yield k, mapped(refuse, result)

    def groups(self) -> list[list[Node]]:
        """The carries of each search, if the loop has several."""
        groups: list[set[Node]] = []
        for end in self.ends:
            own = {end, *filter(self.at.__contains__, _parts(self.nexts[end]))}
            met = [group for group in groups if group & own]
            groups = [*(group for group in groups if not group & own), own.union(*met)]
        return [[slot for slot in self.at if slot in group] for group in groups]

    def _point(self, value: Node, group: Sequence[Node]) -> Node | None:
        """The one mean through which alone a value depends on the carries."""
        for node in g.walk([value]):
            is_mean = node in self._means and not set(group).isdisjoint(_parts(node))
            is_mean = is_mean and g.element(node).free <= g.element(value).free
            if is_mean and self.slots.isdisjoint(g.walk([value], done={node})):
                return node
        return None

    def _fresh(self, slot: Node) -> Node:
        """What a step puts into a carry, if it does not keep it."""
        own, new = g.element(slot), g.peek(g.element(self.nexts[slot]))
        while new.op is Op.SELECT and own in (sides := [g.peek(x) for x in new.args[1:]]):
            new = sides[sides[0] is own]
        return g.build(slot.shape, new)

    def _residuals(self, group: Sequence[Node]) -> list[tuple[Node, Node]]:
        """Each formula whose sign the choices look at, with the point at which it is taken."""
        carried = {slot: self._fresh(slot) for slot in self.nexts if slot not in self.at}
        waiting = g.replace(self._tests([end for end in group if self.at[end]]), carried)
        # An inner loop may look at flags that end the outer, or start from carries that it ignores.
        waiting = g.replace(waiting, {s: self.firsts[s] for s in self.nexts if s.dtype == g.BOOL})
        waiting, seen, found = prune_scans(waiting[::-1]), set(), {}
        while waiting:
            if (node := g.peek(waiting.pop())) in seen:
                continue
            seen.add(node)
            args = [g.peek(arg) for arg in node.args]
            if node.op in (Op.LT, Op.LE) and all(arg.op != "abs" for arg in args):
                a, b = sorted(args, key=lambda arg: (g.is_value(arg, 0), arg.key))
                waiting += args if a.op == b.op == "sign" else [a if g.is_value(b, 0) else a - b]
            elif node.op in (Op.EQ, Op.NEG, "sign", "copysign") or node.dtype != g.REAL:
                is_test = node.op in (Op.EQ, Op.LT, Op.LE)
                waiting += [x for x in args if not is_test or x.op in ("sign", "copysign")]
            elif point := self._point(node, group):
                if node.free <= {*g.axes(point.shape)}:
                    found[g.build(point.shape, node)] = point
            elif node.op in (Op.MUL, Op.DIV, Op.SELECT):
                waiting += args
        return list(found.items())

    def roots(self, group: Sequence[Node]) -> dict[int, Node]:
        pairs = self._residuals(group)
        shape = pairs[0][1].shape if pairs else ()
        # Two ends may share an array.
        is_pair = lambda slot: not shape and g.fixed(g.volume(slot.shape)) == 2
        if any(point.shape != shape for _, point in pairs) or not all(
            slot.shape == shape or is_pair(slot) for slot in group
        ):
            return {}
        x = g.placeholder(g.REAL, shape)
        residuals = list(dict.fromkeys(g.replace([f], {point: x})[0] for f, point in pairs))
        if not 0 < len(residuals) <= _MOST_RESIDUALS or not all(
            is_elementwise(residual, x) for residual in residuals
        ):
            return {}
        root = self._root(x, residuals, [point for _, point in pairs], group)
        found = {end: root for end in group if self.at[end]}
        # What else is worked out at the midpoint follows the root too.
        for slot in self.nexts:
            value = self._fresh(slot) if slot.dtype == g.REAL and slot not in self.at else None
            point = value and self._point(value, group)
            if value and point and point.shape == shape:
                found[slot] = g.replace([value], {point: root})[0]
        return {self.positions[slot]: _following(self.lasts[slot], v) for slot, v in found.items()}

    def _root(
        self, x: Node, residuals: Sequence[Node], points: Sequence[Node], group: Sequence[Node]
    ) -> Node:
        # The bracket: a carry that only keeps a result may never have been set.
        feeding = {part for point in points for part in _parts(point)}
        feeding |= {n for slot in group if slot in feeding for n in _parts(self.nexts[slot])}
        bracket = [slot for slot in group if slot in feeding]
        # The point that the loop would try next, or has just tried.
        tops = [slot for slot in bracket if self.at[slot] and slot.shape == x.shape]
        means = [p for p in points if self.slots.intersection(g.walk([p])) <= {*self.at}]
        middle = max([*means, *tops], key=lambda point: point not in self.at)

        def spread(state: Mapping[Node, Node]) -> tuple[list[Node], Node]:
            """The middle and the ends; and how far apart they are."""
            own = g.replace([middle], state)
            sizes = []
            for slot in bracket:
                whole = state[slot]
                parts = [whole] if slot.shape == x.shape else _entries(whole)
                origin = g.element(own[0]) if self.at[slot] else g.ZERO
                sizes += [make("abs", g.element(part) - origin) for part in parts]
                own += parts if self.at[slot] else []
            return own, functools.reduce(functools.partial(make, "maximum"), sizes)

        (tried, width), (_, start) = spread(self.lasts), spread(self.firsts)
        # A loop that leaves by a small residual may do so before or after it moves an end.
        best, choice = g.placeholder(g.REAL, x.shape), g.placeholder(g.INT, x.shape)
        least = g.placeholder(g.REAL, x.shape)
        state = list(map(g.element, (best, choice, least)))
        is_open = ~(state[2] <= 1e-3 * width)
        for k, residual in enumerate(residuals):
            step = make("abs", g.element(residual) / g.element(slopes(residual, x)))
            news = g.element(x), g.integer(k), step
            is_better = is_open & (step < state[2])
            state = [g.select(is_better, new, old) for new, old in zip(news, state)]
        firsts = tried[0], g.build(x.shape, g.integer(0)), g.build(x.shape, g.real(math.inf))
        point, chosen, _ = g.scan(
            g.integer(len(tried)),
            list(zip((best, choice, least), firsts)),
            [(x, g.stack(tried))],
            [g.build(x.shape, part) for part in state],
        )
        size = make("abs", g.element(point))
        scale = make("maximum", size, make("minimum", start, 1))
        noise = by_precision(1e-8, 1e-4) * size + by_precision(1e-14, 1e-6) * scale
        radius = make("minimum", 8 * width, 1e-2 * scale) + noise
        residual = g.build(x.shape, g.choose(g.element(chosen), list(map(g.element, residuals))))
        return implicit(x, residual, point, g.build(x.shape, radius), _NO_ROOT)


def _entries(pair: Node) -> list[Node]:
    return [g.read(pair, g.unravelled(g.integer(k), pair.shape)) for k in (0, 1)]


def _following(value: Node, other: Node) -> Node:
    """The value, with the derivatives of the other."""
    args = g.element(value), g.element(other), g.ONE, g.ZERO, g.FALSE
    return g.build(value.shape, g.intern(Op.LIMIT, args, None, g.REAL))


def _is_part(node: Node) -> bool:
    return node.op in _MEANS and node.dtype == g.REAL


def _parts(value: Node) -> list[Node]:
    """The arithmetic and the choices that lead to a value."""
    return g.walk([value], _is_part)


def _values(value: Node, at: Mapping[Node, float]) -> set[float]:
    """All that a value may be, by any branch. NaN stands for what is no such formula."""
    order = _parts(value)
    if len(order) > _MOST_OPERATIONS:
        return {math.nan}
    found: dict[Node, set[float]] = {}
    for node in order:
        args = [found[arg] for arg in node.args if _is_part(node)]
        if node.op is Op.CONST or node in at:
            own = {at[node] if node in at else float(node.value)}
        elif not args:
            own = {math.nan}
        elif node.op in _CHOICES:
            own = set().union(*args[1:])
        elif node.op in _VIEWS:
            own = args[0]
        elif any(math.isnan(v) for arg in args for v in arg):
            own = {math.nan}
        else:
            given = [dict(zip(node.args, numbers)) for numbers in itertools.product(*args)]
            own = {round(float(values_of([node], one)[node]), 13) for one in given}
        found[node] = own if len(own) <= 8 else {math.nan}
    return found[value]
