"""All entries of a large result at once, in floating point.

mpmath has time for a sample of them. These point it to the ones that look wrong, and decide alone
only at sizes that it cannot write out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.base.budget import clock
from symgrad.base.errors import Error
from symgrad.graph import Node, Op
from symgrad.program.arguments import DOUBLE
from symgrad.program.calling import Caller
from symgrad.program.checking.comparison import as_arguments
from symgrad.program.checking.loops import bounded
from symgrad.program.checking.tally import Difference, Run, Tally
from symgrad.program.checking.trial import Place, Values, by_name
from symgrad.program.definition import Definition
from symgrad.program.labels import entry_name
from symgrad.program.targets import is_whole

_SUSPECTS = 3
#: For the differences at one point.
_SECONDS = 1.0


class Screen:
    def __init__(
        self, definition: Definition, run: Run, claims: g.Program | None, tally: Tally
    ) -> None:
        self._definition, self._run, self._claims, self._tally = definition, run, claims, tally

    @cached_property
    def _claims_run(self) -> Run:
        assert self._claims
        own = self._definition.computing(self._claims, self._definition.results.tree)
        return bounded(own, Caller(own).run)

    @cached_property
    def _parent_run(self) -> Run:
        assert self._definition.origin
        parent = self._definition.origin.parent
        return bounded(parent, Caller(parent).run)

    def _claimed(self, values: Values) -> Sequence[Any]:
        """No outputs if the claim refuses the arguments."""
        try:
            return self._tally.untimed(self._claims_run, as_arguments(values))
        except Error:
            return ()

    def suspects(self, values: Values, outputs: Sequence[Any], is_inexact: bool) -> list[Place]:
        others = dict(enumerate(self._claimed(values))) if self._claims else {}
        found = [place for k, other in others.items() for place in _worst(k, outputs[k], other)]
        for k, other in self._differences(values, outputs) if is_inexact else ():
            found += _worst(k, outputs[k], other)
        return found

    def _differences(self, values: Values, outputs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """The outputs of a first derivative, by differences of the kernel that it is one of."""
        origin = self._definition.origin
        if not origin or origin.method not in ("grad", "vjp", "jacobian"):
            return
        bases = [target.pieces[0].base for target in origin.wrt if is_whole(target)]
        slots = [base.identity for base in bases if isinstance(base, Node) and base.op is Op.INPUT]
        if origin.via or origin.by_edge or len(slots) < len(origin.wrt):
            return
        count, arguments = len(origin.parent.program.inputs), as_arguments(values)
        arguments, weights = arguments[:count], arguments[count:]
        rows = len(origin.parent.program.outputs)
        self._tally.untimed(self._parent_run, arguments)
        deadline = clock() + min(_SECONDS, self._tally.meter.left / 4)
        for j, slot in enumerate(slots):
            first = rows * origin.value + j
            places = range(first, len(outputs), len(slots))
            found = {k: np.array(outputs[k], float) for k in places}
            for at in np.ndindex(values[slot].shape):
                if clock() > deadline:
                    break
                column = self._column(arguments, slot, at)
                if origin.method != "jacobian":
                    column = [sum([np.sum(w * c) for w, c in zip(weights or [1], column)])]
                for k, slopes in zip(places, column):
                    found[k][(..., *at)] = slopes
            yield from found.items()

    def _column(self, arguments: list[Any], slot: int, at: tuple[int, ...]) -> list[Any]:
        step, ends = 1e-4 * (abs(np.asarray(arguments[slot])[at]) or 1), []
        for sign in (1, -1):
            moved = np.array(arguments[slot])
            moved[at] += sign * step
            own = [*arguments[:slot], moved if at else moved.item(), *arguments[slot + 1 :]]
            try:
                ends.append(self._parent_run(own, DOUBLE))
            except (ValueError, ArithmeticError):
                return []
        return [np.subtract(a, b) / (2 * step) for a, b in zip(*ends)]

    def decide(self, values: Values) -> None:
        """Enters a claim that differs from the kernel by far more than either's rounding."""
        random, tally, sides = np.random.default_rng(0), self._tally, []
        for share in (0, 1e-14):
            own = {
                k: np.array(v * (1 + share * random.uniform(-1, 1, v.shape)))
                if v.dtype.kind == "f"
                else v
                for k, v in values.items()
            }
            try:
                sides.append(zip(tally.untimed(self._run, as_arguments(own)), self._claimed(own)))
            except (ValueError, ArithmeticError, LookupError):
                return
        for k, pairs in enumerate(zip(*sides)):
            (got, claim), (got_beside, claim_beside) = np.array(pairs, float)
            noise = abs(got - got_beside) + abs(claim - claim_beside)
            is_finite = np.isfinite(noise)
            floor = 1e3 * noise.max(initial=0, where=is_finite)
            floor += 1e-7 * np.max(abs(got), initial=1e-290, where=is_finite)
            excess = np.where(is_finite, abs(claim - got) - floor, 0)
            if np.any(excess > 0) and not tally.wrong:
                at = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
                a, b = float(claim[at]), float(got[at])
                name, point = entry_name(self._definition, k, at), by_name(self._definition, values)
                tally.wrong = Difference(name, point, a, b, abs(a - b) / (abs(b) or 1), "claim")


def _worst(k: int, got: Any, other: Any) -> list[Place]:
    """The entries that differ most: in all, and for their size."""
    got, other = np.asarray(got, float), np.asarray(other, float)
    miss = np.where(np.isfinite(got), np.nan_to_num(abs(got - other), nan=math.inf), 0)
    size = np.nan_to_num(np.maximum(abs(got), abs(other)), nan=1)
    found = []
    for score in miss, np.nan_to_num(miss / size):
        flats = np.argsort(-score, axis=None)[:_SUSPECTS]
        found += [np.unravel_index(j, got.shape) for j in flats if (miss > 1e-12 * size).flat[j]]
    return [(k, tuple(map(int, at))) for at in found]
