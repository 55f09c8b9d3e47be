"""`finite_difference=True`, as a graph.

Five calls settle the slopes in most entries, and their arithmetic is compiled with the rest of the
formula. An entry that they leave in doubt goes to the search for a step in `steps`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.errors import DerivativeError
from symgrad.functions import make
from symgrad.functions.marks import detour
from symgrad.functions.reals import by_precision
from symgrad.graph import Node, Shape
from symgrad.graph.routine import Cotangents
from symgrad.native.point import PointFunction
from symgrad.native.writer import I64
from symgrad.routines.blackbox import ladder, steps
from symgrad.routines.blackbox.callback import Box, BoxCaller, Evaluation, Lengths
from symgrad.routines.blackbox.meter import SlowCodeError

_STEP, _TIGHT = by_precision(ladder.FIRST, 5e-3), by_precision(steps.TIGHT, 3e-4)
_SLIGHT, _ROUNDING = by_precision(steps.SLIGHT, 1e-4), by_precision(ladder.EPSILON, 2.0**-24)


class Probe(Evaluation):
    """The box at a point that the user did not ask for. Where it fails, its results are NaN."""

    tags = ("box.probe",)

    @np.errstate(all="ignore")
    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        return super().evaluate(batch, operands)

    def called(self, function: Any, arguments: list[Any], shapes: list[Lengths]) -> list[Any]:
        try:
            return super().called(function, arguments, shapes)
        except SlowCodeError:
            raise
        except Exception:
            return [math.nan] * len(shapes)


@dataclass(frozen=True)
class Search(BoxCaller):
    """The slopes of some outputs in one entry of an input.

    The last operand is the entry's flat position. Where it is negative, nothing is computed.
    """

    slot: int
    outputs: tuple[int, ...]
    tags = ("box.search",)

    @property
    def label(self) -> str:
        return f"{self.name}_differences"

    def result_types(self, shapes: Sequence[Shape]) -> list[g.Type]:
        every = self.box.signature.output_shapes(shapes[:-1])
        return [(g.REAL, every[k]) for k in self.outputs]

    def native(self, precision: np.dtype[Any]) -> Any:
        def skip(point: PointFunction) -> None:
            position = point.w.load(point.arrays[len(self.box.names)], I64)
            point.return_if(point.w.binary("icmp sge", position, 0), 1)

        return skip

    def evaluate(self, batch: tuple[int, ...], operands: Sequence[np.ndarray]) -> Sequence[Any]:
        shapes = self.fixed_shapes(batch, operands)
        results = [np.zeros(batch + shape) for shape in shapes]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        for at in map(tuple, np.argwhere(operands[-1] >= 0)):
            given = [np.array(a[at], np.float64, order="C") for a in operands[:-1]]
            slopes = self._slopes(given, int(operands[-1][at]))
            for result, shape, part in zip(results, shapes, np.split(slopes, ends)):
                result[at] = part.reshape(shape)
        return results

    def _slopes(self, arguments: list[np.ndarray], flat: int) -> np.ndarray:
        probe, array = Probe(self.box), arguments[self.slot]
        start = float(array.flat[flat])

        def values(x: float, others: np.ndarray = array) -> np.ndarray:
            moved = arguments[self.slot] = np.array(others)
            moved.flat[flat] = x
            results = probe.evaluate((), arguments)
            return np.concatenate([results[k].ravel() for k in self.outputs])

        def swing() -> np.ndarray:
            if array.size == 1:
                return np.zeros(1)
            signs = np.random.default_rng(0).choice([-1, 1], (3, *array.shape))
            return np.ptp([values(start, array * (1 + 0.01 * own)) for own in signs], 0) / 0.02

        try:
            return steps.slopes(values, start, swing)
        except steps.NoSlopeError as error:
            at = ", ".join(map(str, np.unravel_index(flat, array.shape)))
            entry = self.box.names[self.slot] + f"[{at}]" * bool(array.ndim)
            raise DerivativeError(
                f"Finite differences find no derivative of the {self.noun} at {entry} = "
                f"{start!r}: {error}. It jumps there, or is too noisy. Make it more accurate, or "
                "give sg.custom a vjp= or a jacobian=."
            ) from None


def by_differences(
    box: Box, operands: Sequence[Node], results: Sequence[Node], cotangents: Cotangents, k: int
) -> Node:
    """The cotangent of an input, one entry at each step of a scan: no Jacobian is stored."""
    array, used = operands[k], tuple([j for j, ct in enumerate(cotangents) if ct])
    flat, turn = g.flat_position(g.axes(array.shape), array.shape), g.placeholder(g.INT, ())
    is_moved = g.equal(flat, turn)
    x = g.reduce("sum", g.axes(array.shape), g.select(is_moved, g.element(array), g.ZERO))

    def rises(step: Node) -> list[Node]:
        moved = g.build(array.shape, g.select(is_moved, x + step, g.element(array)))
        found = g.call(Probe(box), [*operands[:k], moved, *operands[k + 1 :]])
        return [g.element(found[j]) - g.element(results[j]) for j in used]

    quick, is_doubtful = _first_look(x, [results[j] for j in used], rises)
    is_settled = detour(g.select(is_doubtful, g.ZERO, g.ONE))
    position = g.select(is_settled, g.integer(-1), turn)
    searched = g.call(Search(box, k, used), [*operands, position])
    total = g.add_all(
        g.reduce("sum", g.axes(ct.shape), g.element(ct) * g.select(is_settled, a, g.element(b)))
        for ct, a, b in zip(filter(None, cotangents), quick, searched)
    )
    count = g.volume(array.shape)
    [slopes] = g.scan(count, [], [(turn, g.tabulate([count], lambda i: i))], [total])
    return g.build(array.shape, g.read(slopes, [flat]))


def _first_look(
    x: Node, results: Sequence[Node], rises: Callable[[Node], list[Node]]
) -> tuple[list[Node], Node]:
    """The slope of an element of each result, and whether any of them is in doubt.

    The parabola through the centre and the outer pair of points has to predict the other points.
    """
    magnitude = functools.partial(make, "abs")
    size, axes = magnitude(x), [g.axes(result.shape) for result in results]
    outer, inner, least = (
        make("rounded", size + size * _STEP * math.exp(-rung)) - size for rung in (0, 1, 3)
    )
    near = list(zip(*[rises(step) for step in (outer, -outer, inner, -inner)]))
    flats = [g.all_of([g.equal(rise, 0) for rise in own]) for own in near]
    # An output that has not moved may be too coarse to show it. Then the last point is far away.
    is_far = g.any_of([g.reduce("any", over, is_flat) for over, is_flat in zip(axes, flats)])
    far = make("copysign", make("maximum", size, 1) * steps.FAR, x)
    lasts, ratio = rises(g.select(is_far, far, least)), inner / outer
    slopes, doubts = [], []
    for result, over, (a, b, c, d), last, is_flat in zip(results, axes, near, lasts, flats):
        centre = magnitude(g.element(result))
        coarse, fine, bend = (a - b) / (2 * outer), (c - d) / (2 * inner), (a + b) / (2 * outer)
        slope = fine + (fine - coarse) * (ratio * ratio / (1 - ratio * ratio))
        misfit = g.select(is_far, g.ZERO, magnitude(last - least * (slope + bend * least / outer)))
        misfit += magnitude((c + d) / 2 - inner * bend * ratio) + _ROUNDING * centre
        error = magnitude(fine - coarse) + misfit / inner
        is_sure = error / (magnitude(slope) + magnitude(bend)) <= _TIGHT
        steepest = g.reduce("max", over, g.select(is_sure, magnitude(slope), g.ZERO))
        is_alike = steps.ALIKE * centre >= g.reduce("max", over, centre)
        is_sure |= (is_flat & g.equal(last, 0)) | (is_alike & (error < _SLIGHT * steepest))
        slopes.append(slope)
        doubts.append(g.reduce("any", over, (centre < math.inf) & ~(is_sure & (size > steps.TINY))))
    return slopes, g.any_of(doubts)
