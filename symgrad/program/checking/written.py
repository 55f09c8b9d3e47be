"""What the user wrote, SymPy or Python, beside the graph that was read from it.

All else is judged by that graph, so this closes the one gap that is left: a misreading.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symgrad.base.trees import flatten, unflatten
from symgrad.frontend.array import Array, with_complex_lifted
from symgrad.frontend.lifting import known
from symgrad.graph import Node
from symgrad.program.checking.comparison import LEAST, MARGIN, Comparison, gap
from symgrad.program.checking.loops import Decisions, Unrolling
from symgrad.program.checking.reference import MOST_STEPS
from symgrad.program.checking.search import PointSearch
from symgrad.program.checking.tally import Difference, Tally
from symgrad.program.checking.trial import Place, Trial, Values, by_name
from symgrad.program.definition import Definition, first_of
from symgrad.program.labels import entry_name
from symgrad.routines.blackbox.meter import Meter, metered
from symgrad.show.precise import Jitter, Point, is_rounded
from symgrad.show.scalars import fixed_shape

_DIGITS = 40


def compare_with_written(
    checked: Definition,
    trial: Trial | None,
    given: Mapping[int, Any] | None,
    tally: Tally,
    seconds: float,
) -> None:
    """Enters a difference in the tally, or why there could be no comparison with Python code."""
    definition = first_of(checked)
    if not definition.written.code and not any(
        formula is not None for formula in definition.written.formulas
    ):
        return
    own, count = Tally(Meter(seconds)), len(definition.program.inputs)
    own.meter.latest = tally.meter.latest
    is_shared = checked.program.inputs[:count] == definition.program.inputs
    given = {k: given[k] for k in range(count)} if given and is_shared else None
    given = (definition.written.code and definition.written.code.point) or given
    search = PointSearch(
        definition, None, None, given, own, _Code if definition.written.code else _Formula
    )
    with own.meter.running():
        search.compare(seconds, sizes=trial.sizes if trial and is_shared else None)
    if definition.written.code and own.wrong and _has_changed(definition):
        tally.doubt = (
            "the Python function no longer computes what was traced. The Function keeps the "
            "captured data and random draws of its trace"
        )
    elif own.wrong:
        tally.wrong = own.wrong
    elif definition.written.code and not own.entries:
        if own.notes:
            tally.notes.append(f"Not compared with the Python function: {own.notes[-1]}.")
        else:
            tally.doubt = tally.doubt or "it could not be compared with the Python function"


def _has_changed(definition: Definition) -> bool:
    assert definition.written.code
    try:
        return definition.written.code.retrace().original != definition.original
    except Exception:
        return True


class _Reading(Comparison):
    """The graph in mpmath is what is judged here."""

    culprit: str
    tolerance: float

    def _point(self, numbers: Mapping[Node, Any], finer: bool = False, jitter: Any = None) -> Point:
        # The finer one holds any float beside 1, as the logarithm of a probability needs.
        return Point(numbers, 1200 if finer else 200, inexact=self.trial.inexact, jitter=jitter)

    def weigh(self, place: Place, wanted: float, bits: int = 52) -> bool | None:
        scalar = self.trial.wanted[place[0]].at(place[1])
        read = self.point.value(scalar)
        if not (math.isfinite(wanted) and math.isfinite(read)):
            return None
        if gap(read, wanted) > self.tolerance * max(abs(wanted), LEAST):
            read = self._point(self.numbers, finer=True).value(scalar)
        if (miss := gap(read, wanted)) > self.tolerance * max(abs(wanted), LEAST):
            jitters = [Jitter(is_rounded, seed, 2.0**-bits) for seed in range(4)]
            others = [
                self._point(own.moved(self.numbers), jitter=own).value(scalar) for own in jitters
            ]
            noise = max([gap(other, read) for other in others])
            if self.is_tolerated(read, wanted):
                self.agree(0.0)
                return miss < 0.1 * abs(wanted)
            if miss <= 30 * MARGIN * noise or self.point.leaves_range(scalar):
                return None
            return self.reject(place, read, wanted, float(miss / (abs(wanted) or 1)), self.culprit)
        self.agree(0.0)
        return abs(wanted) > LEAST or self._is_calm


class _Code(_Reading):
    # Parts of it may run in float32.
    culprit, tolerance = "code", 1e-6

    def judge(self, outputs: Sequence[Any] = (), suspects: Sequence[Place] = ()) -> bool:
        definition = self.trial.definition
        if self._results is None:
            return False
        for k, (result, (shape, _)) in enumerate(zip(self._results, self.trial.wanted)):
            if result.size != math.prod(shape):
                name, point = entry_name(definition, k, (0,) * len(shape)), self.values
                texts = [f"shape {own}" for own in (shape, result.shape)]
                where = by_name(definition, point)
                self.tally.wrong = Difference(name, where, texts[0], texts[1], math.inf, "code")
                return True
        return super().judge([r.reshape(w.shape) for r, w in zip(self._results, self.trial.wanted)])

    def enter(self, place: Place, got: float) -> bool | None:
        assert self._results
        return self.weigh(place, got, 23 if self._results[place[0]].dtype == np.float32 else 52)

    @cached_property
    def _results(self) -> list[np.ndarray] | None:
        """None where the function raises, or gives anything but as many arrays of numbers."""
        definition, values = self.trial.definition, self.values
        assert definition.written.code
        # Copies, which it may change. Integers are Python's, as in `range(n)`.
        given = [values[k].copy() for k in range(len(values))]
        given = [v if v.ndim else v[()] if v.dtype.kind == "f" else v.item() for v in given]
        try:
            returned = metered(definition.written.code.call)(
                unflatten(definition.written.code.tree, given)
            )
            results = [
                metered(_as_numbers)(leaf) for leaf in flatten(with_complex_lifted(returned))[0]
            ]
        except TimeoutError:
            raise
        except Exception as error:
            self.tally.notes.append(f"on numbers it raises {type(error).__name__}")
            return None
        return results if len(results) == len(definition.program.outputs) else None


def _as_numbers(value: Any) -> np.ndarray:
    if isinstance(value, Array) and (numbers := known(value._node)) is not None:
        return numbers
    if isinstance(value, Array):  # as from sg.scan. A kernel for each point would take longer
        return _of_constant(value._node)
    array = np.asarray(value)
    return array if array.dtype.kind in "biuf" else np.array(value, float)


def _of_constant(node: Node) -> np.ndarray:
    entries = Unrolling(MOST_STEPS, [node], Decisions({}, MOST_STEPS)).entries(node)
    point = Point({}, 100)
    return np.array([float(point.value(entry)) for entry in entries]).reshape(fixed_shape(node))


class _Formula(_Reading):
    culprit, tolerance = "expression", 1e-10

    def judge(self, outputs: Sequence[Any] = (), suspects: Sequence[Place] = ()) -> bool:
        return super().judge([np.broadcast_to(0.0, own.shape) for own in self.trial.wanted])

    def enter(self, place: Place, got: float) -> bool | None:
        return self.weigh(place, _value(self.trial, self.values, *place))


def _value(trial: Trial, values: Values, k: int, at: tuple[int, ...]) -> float:
    """NaN where SymPy has no real number, or has other conventions than ours."""
    definition = trial.definition
    entry = definition.written.formulas[k]
    for i in at if isinstance(entry, list) else ():
        entry = entry[i]
    if isinstance(entry, sp.MatrixBase | sp.NDimArray) and not isinstance(
        definition.written.formulas[k], list
    ):
        entry = entry[at if len(at) > 1 else at[0]] if at else None
    if not isinstance(entry, sp.Expr) or isinstance(entry, sp.MatrixExpr):
        return math.nan
    sizes = {size.size_name: sp.Integer(n.literal) for size, n in trial.sizes.items()}
    numbers = {
        s: sizes[name] for name, s in definition.symbols.size_symbols.items() if name in sizes
    }
    arrays = {}
    for own, value in zip(definition.inputs, [values[j] for j in range(len(values))]):
        if isinstance(own.symbol, sp.NDimArray):
            numbers |= zip(sp.flatten(own.symbol.tolist()), map(_number, value.flat))
        elif isinstance(own.symbol, sp.IndexedBase):
            arrays[own.symbol.label] = value
        elif not value.ndim:
            numbers[own.symbol] = _number(value)
    loops = entry.atoms(sp.Sum, sp.Product)
    inner = entry.atoms(sp.Derivative) - set(numbers)
    if inner or entry.has(sp.MatrixExpr) or any(i in numbers for e in loops for i in e.variables):
        return math.nan

    def element(e: sp.Indexed) -> Any:
        return _number(arrays[e.base.label][tuple(map(int, e.indices))])

    try:
        value = _unrolled(entry.xreplace(numbers)).replace(lambda e: e.is_Indexed, element)
        value = value.evalf(_DIGITS) if not value.atoms(sp.Symbol) else sp.nan
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError):
        return math.nan
    return float(value) if value.is_Number and value.is_finite else math.nan


def _number(value: np.generic | np.ndarray) -> Any:
    return sp.Float(float(value), _DIGITS) if value.dtype.kind == "f" else sp.sympify(value.item())


def _unrolled(expression: Any) -> Any:
    """With loops written out from the outside in. One that runs backwards is empty."""
    while outer := next((e for e in sp.preorder_traversal(expression) if e.func in _JOINS), None):
        *inner, (index, first, last) = outer.limits
        body = outer.func(outer.function, *inner) if inner else outer.function
        terms = [body.subs(index, i) for i in range(int(first), int(last) + 1)]
        expression = expression.xreplace({outer: _JOINS[outer.func](*terms)})
    return expression


_JOINS = {sp.Sum: sp.Add, sp.Product: sp.Mul}
