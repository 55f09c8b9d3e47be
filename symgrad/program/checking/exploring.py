"""Points at a formula's own scales, and on both sides of each of its thresholds.

For `b*exp(-c/(k*T))` with k = 1.4e-23, every point near 1 gives 0. The *goals* of a formula are
that each function has an argument of order 1, that each branch is taken, and that neither term of a
sum swamps the other. Points are scaled at random, many at once and in floating point. A goal that
lies between two of them is found by bisection. Then the tamest point for each goal is kept.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.graph import Node, Op
from symgrad.program.checking.floats import evaluate, margins
from symgrad.program.checking.sampling import assumed
from symgrad.program.checking.trial import Trial, Values
from symgrad.show.precise import EXTREME, has_scale

_ROUNDS, _MUTANTS, _BISECTED, _SECTIONS = 10, 256, 24, 16
_MOST_NODES, _MOST_POINTS = 3000, 24
#: How far to either side of a crossing points are placed, as shares of the arguments.
_OFFSETS = np.array([0.5, 0.03, 1e-3, 1e-5, 1e-7, 1e-9])
#: What a point costs beyond its distance from 1: if a function saturates, and outside the domain.
_SATURATED, _OUTSIDE = 1e3, 1e6
#: The logarithm of the least magnitude that a path through 0 visits.
_FLOOR = -690.0


class Explorer:
    """`starts` are points near 1, of which the first `compared` are done. `free` inputs may move.

    A set of points is a matrix, with a row for each variable and a column for each point.
    """

    def __init__(
        self, trial: Trial, starts: Sequence[Values], compared: int, free: Sequence[int]
    ) -> None:
        self._trial, self._like, self._compared = trial, starts[0], compared
        ends = np.cumsum([0, *[trial.variables[k].size for k in free]])
        self._rows = {k: slice(a, b) for k, a, b in zip(free, ends, ends[1:]) if a < b}
        self._variables = [variable for k in free for variable in trial.variables[k].flat]
        self._random = np.random.default_rng(0)
        self._fixed: dict[Node, Any] = {
            n: np.bool_(v) if n.dtype == g.BOOL else np.float64(v)
            for n, v in trial.numbers(starts[0]).items()
        }

        claims = [trial.claims[k].at(at) for k, at in trial.sample] if trial.claims else []
        self._sides = [trial.layers[-1], claims][: 1 + bool(claims)]
        self._order = g.walk([*trial.layers[-1], *claims, *trial.failures])
        self._walks = [set(g.walk(roots)) for roots in self._sides]
        varying = g.dependents(self._order, self._variables)
        nodes = [n for n in self._order if n in varying and n.args]
        # In a large formula, what is left out is mostly the middle of long sums.
        nodes.sort(key=lambda node: (node.op in (Op.ADD, Op.MUL), node.key))
        self._nodes = nodes[:_MOST_NODES]
        numbers = [abs(n.value) for n in self._order if n.op is Op.CONST and n.dtype != g.BOOL]
        decades = [abs(math.log10(c)) for c in numbers if 0 < c < math.inf]
        self._span = min(2 * max(decades, default=0) + 9, 280)

        self._points = np.empty((len(self._variables), 0))
        self._costs = np.empty(0)
        #: By goal, which points meet it, and at each the number that is 0 where it is met.
        self._met: dict[Any, list[np.ndarray]] = {}
        self._levels: dict[Any, list[np.ndarray]] = {}
        self._tried: set[Any] = set()
        self._starts = np.array([[v for k in free for v in s[k].flat] for s in starts], float).T

    def explore(self) -> None:
        """Whenever this is cut short, `points` has what was found by then."""
        if not self._nodes:
            return
        self._add(self._starts)
        count = int(np.clip(2e6 / len(self._order), 16, _MUTANTS))
        for turn in range(_ROUNDS):
            before = self._progress()
            self._add(self._mutants(count))
            self._add(self._bisected())
            if turn and self._progress() == before:
                break

    def points(self) -> list[dict[int, np.ndarray]]:
        found = []
        for j in self._chosen()[:_MOST_POINTS]:
            own = {k: self._points[rows, j] for k, rows in self._rows.items()}
            like = self._like
            found.append({**like, **{k: _shaped(v, like[k]) for k, v in own.items()}})
        return found

    def _progress(self) -> tuple[int, ...]:
        costs = [self._costs[_joined(met)].min(initial=_OUTSIDE) for met in self._met.values()]
        return len(self._tried), *[np.less(costs, limit).sum() for limit in (_SATURATED, _OUTSIDE)]

    def _chosen(self) -> list[int]:
        """The tamest point for each goal that the others do not meet as well. Branches go first."""
        chosen, costs = list(range(self._compared)), self._costs
        for goal in sorted(self._met, key=lambda goal: goal[0]):
            own = np.where(_joined(self._met[goal]), costs, math.inf)
            best = int(own.argmin())
            if own[best] < _OUTSIDE and not (own[chosen] < max(own[best] + 1, _SATURATED)).any():
                chosen.append(best)
        return chosen[self._compared :]

    def _values(self, points: np.ndarray, order: Sequence[Node]) -> dict[Node, Any]:
        values = self._fixed | dict(zip(self._variables, points))
        evaluate(order, values, self._trial.inexact)
        return values

    def _add(self, points: np.ndarray) -> None:
        count = points.shape[1]
        if not count:
            return
        for k, rows in self._rows.items():
            own = points[rows].T.reshape(count, *self._like[k].shape)
            own = np.clip(np.rint(own), -1e9, 1e9) if self._like[k].dtype.kind != "f" else own
            points[rows] = assumed(self._trial.definition, k, own).reshape(count, -1).T
        values = self._values(points, self._order)
        # A node that both sides share may be in use in only one of them.
        lives = [_live(self._order, roots, values) for roots in self._sides]
        live = {node: lives[0][node] | lives[-1][node] for node in self._nodes}
        decades = abs(np.log10(np.where(points == 0, 1, abs(points))))
        costs = np.floor(decades.max(0)) + 1e-3 * np.floor(decades).mean(0)
        excess, lost = np.zeros(count), np.zeros(count)
        for node in self._nodes:
            if has_scale(node):
                size = np.fmax(abs(values[node.args[-1]]), EXTREME)
                excess += live[node] * np.minimum(np.log10(size / EXTREME), 300)
            lost += live[node] & (values[node] != values[node])
        costs += (excess > 0) * _SATURATED + 10 * excess
        is_outside = ~np.isfinite(points).all(0)
        for scalar in self._trial.layers[-1]:
            is_outside |= ~np.isfinite(values[scalar])
        for failure in self._trial.failures:
            is_outside |= values[failure]
        costs += is_outside * _OUTSIDE * (1 + lost)

        def full(value: Any) -> np.ndarray:
            return np.broadcast_to(value, count)

        met: dict[Any, np.ndarray] = {(0, None, 0): full(True)}
        for node in self._nodes:
            for j, (rank, is_met) in enumerate(_goals(node, values)):
                for side, is_live in enumerate(lives):
                    if node in self._walks[side]:
                        met[rank, node, (j, side)] = full(is_met & is_live[node])
        levels = {
            (node, j): full(np.where(live[node], level, np.nan))
            for node in self._nodes
            for j, level in enumerate(_levels(node, values))
        }
        # In one go, since the time may run out at any call.
        self._met, self._levels, self._points, self._costs = (
            {key: [*self._met.get(key, ()), new] for key, new in met.items()},
            {key: [*self._levels.get(key, ()), new] for key, new in levels.items()},
            np.c_[self._points, points],
            np.r_[self._costs, costs],
        )

    def _mutants(self, count: int) -> np.ndarray:
        random, parts = self._random, list(self._rows.values())
        seeds = [*self._chosen(), *np.argsort(self._costs)[:8], 0]
        found = self._points[:, random.choice(seeds, count)]
        for point in found.T:
            for _ in range(random.integers(1, 4)):
                rows, kind = parts[random.integers(len(parts))], random.random()
                if kind < 0.1:
                    rows = slice(None)
                elif kind < 0.5:
                    rows = slice(first := random.integers(rows.start, rows.stop), first + 1)
                if random.random() < 0.25:
                    point[rows] = self._points[rows, seeds[random.integers(len(seeds))]]
                    continue
                decades = random.uniform(-1, 1) * (self._span if random.random() < 0.5 else 3)
                point[rows] *= 10**decades * (-1 if random.random() < 0.25 else 1)
        return found

    def _wanted_levels(self) -> list[Any]:
        """Those of the nodes that a point near 1 has not served, then those of what they use."""
        best: dict[Node, list[float]] = {}
        for (_, node, _), met in self._met.items():
            best.setdefault(node, []).append(self._costs[_joined(met)].min(initial=math.inf))
        best.pop(None)  # type: ignore[call-overload]
        lacking = [n for n, costs in best.items() if (min if has_scale(n) else max)(costs) >= 2]
        if self._costs.min() >= _OUTSIDE:
            lacking = self._nodes
        unmet = [node for node in lacking if max(best.get(node, [0])) >= _SATURATED]
        ranks = dict.fromkeys(g.walk(unmet), 1) | dict.fromkeys(lacking, 0)
        keys = [key for key in self._levels if key[0] in ranks and key not in self._tried]
        return sorted(keys, key=lambda key: ranks[key[0]])

    def _bisected(self) -> np.ndarray:
        """Points beside the zeros of some levels, each between the tamest points of either sign."""
        keys, ends = list[Any](), []
        for key in self._wanted_levels():
            level = _joined(self._levels[key])
            sides = [np.where(side, self._costs, math.inf) for side in (level > 0, level < 0)]
            if max(side.min() for side in sides) < math.inf and len(keys) < _BISECTED:
                keys.append(key)
                ends.append([side.argmin() for side in sides])
        if not keys:
            return self._points[:, :0]
        self._tried.update(keys)
        above, below = (self._points[:, list(side), None] for side in zip(*ends))
        start, way = _stretched(above), _stretched(below) - _stretched(above)

        def along(shares: np.ndarray) -> np.ndarray:
            u = start + way * shares
            moved = np.where(way == 0, above, np.sign(u) * np.exp(abs(u) + _FLOOR))
            return moved.reshape(len(moved), -1)

        order, low, width = g.walk([node for node, _ in keys]), np.zeros((len(keys), 1)), 1.0
        length = abs(way).max(0)
        while width * length.max() > 1e-11:
            width /= _SECTIONS
            values = self._values(along(low + width * np.arange(1, _SECTIONS + 1)), order)
            for i, (node, j) in enumerate(keys):
                level = np.reshape(list(_levels(node, values))[j], (len(keys), -1))[i]
                low[i] += width * np.argmin(np.r_[level[:-1] > 0, False])
        return along(low + np.r_[_OFFSETS, -_OFFSETS].reshape(2, -1).T.ravel() / length)


def _goals(node: Node, values: Mapping[Node, Any]) -> Iterator[tuple[int, Any]]:
    """The rank of each goal of a node, and the points that meet it."""
    for margin in margins(node, values):
        yield from ((1, margin > 0), (1, margin < 0))
    if node.op in (Op.AND, Op.OR, Op.EQ0, Op.SELECT):
        is_true = values[node.args[0] if node.op is Op.SELECT else node]
        yield from ((1, is_true), (1, ~is_true))
    for argument in _arguments(node, values):
        yield from ((2, (sign * argument > 0.1) & (sign * argument < 5)) for sign in (1, -1))
    if node.op in (Op.ADD, "hypot", "atan2"):
        a, b = (abs(values[arg]) for arg in node.args[:2])
        yield 3, (a < 1e3 * b) & (b < 1e3 * a)


def _levels(node: Node, values: Mapping[Node, Any]) -> Iterator[Any]:
    """Numbers that are 0 amid a goal of the node, or where a goal of a later node may hide."""
    yield from margins(node, values)
    for argument in _arguments(node, values):
        yield from (argument - 1, argument + 1)
    if node.op in (Op.ADD, "hypot", "atan2"):
        a, b = (values[arg] for arg in node.args[:2])
        yield from (abs(a) - abs(b), a + b)


def _arguments(node: Node, values: Mapping[Node, Any]) -> list[Any]:
    if node.op == "pow":
        return [values[node.args[1]] * np.log(abs(values[node.args[0]]))][node.args[1].plain :]
    is_scaled = has_scale(node) or node.op is Op.OPAQUE
    return [values[arg] for arg in node.args[-8:] if is_scaled and not arg.plain]


def _live(order: Sequence[Node], roots: Sequence[Node], values: Any) -> dict[Node, Any]:
    """For each node, the points at which it is on a branch that is taken."""
    live = dict.fromkeys(order, np.False_) | dict.fromkeys(roots, np.True_)
    for node in reversed(order):
        reached = live[node]
        for j, arg in enumerate(node.args):
            is_taken = live[node]
            if node.op is Op.SELECT and j:
                is_taken = is_taken & (values[node.args[0]] == (j == 1))
            elif node.op in ("maximum", "minimum"):
                is_taken = is_taken & (values[arg] == values[node])
            elif node.op in (Op.AND, Op.OR) and j:  # so that its parts are met one after another
                before = node.args[j - 1]
                is_taken = reached = reached & (values[before] == (node.op is Op.AND))
            live[arg] = is_taken if live[arg] is np.False_ else live[arg] | is_taken
    return live


def _stretched(x: np.ndarray) -> np.ndarray:
    """Equal steps in this are equal factors in x, on either side of 0."""
    return np.sign(x) * np.maximum(np.log(abs(x)) - _FLOOR, 0)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    parts[:] = [np.concatenate(parts)] if len(parts) > 1 else parts
    return parts[0]


def _shaped(flat: np.ndarray, like: np.ndarray) -> np.ndarray:
    return flat.reshape(like.shape).astype(like.dtype)
