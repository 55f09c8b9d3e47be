"""The user's own SymPy expressions beside the graph that was read from them.

All else is judged by that graph, so this closes the one gap that is left: a misreading.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from typing import Any

import numpy as np
import sympy as sp

from symgrad.api.checking.comparison import Difference, Tally
from symgrad.api.checking.search import Search
from symgrad.api.checking.trial import Trial, Values
from symgrad.api.definition import Definition
from symgrad.api.reading import entry_name
from symgrad.symbolic.scalars import TooLargeError

_POINTS, _DIGITS, _TOLERANCE = 3, 40, 1e-10


def compare_with_written(definition: Definition, tally: Tally, seconds: float) -> None:
    """Enters a difference in the tally. What SymPy cannot evaluate in time is passed over."""
    if not any(formula is not None for formula in definition.formulas):
        return
    own = Tally()
    own.allow(seconds)
    search = Search(definition, lambda *_: (), None, None, own)
    with contextlib.suppress(TimeoutError, TooLargeError, RecursionError):
        trial = search.trial(long=False)
        for values, comparison in itertools.islice(search.points(trial), _POINTS) if trial else ():
            assert trial
            for (k, at), scalar in trial.sample.items():
                wanted = own.timed(lambda: _value(trial, values, k, at))  # noqa: B023
                got = float(comparison.point.value(scalar))
                error = abs(got - wanted) / max(abs(wanted), 1e-3)
                if error > _TOLERANCE:
                    name, point = entry_name(definition, k, at), trial.by_name(values)
                    tally.wrong = Difference(name, point, got, wanted, error, "reading")
                    tally.worst = error
                    return


def _value(trial: Trial, values: Values, k: int, at: tuple[int, ...]) -> float:
    """NaN where SymPy has no real number, or has other conventions than ours."""
    definition = trial.definition
    entry = definition.formulas[k]
    for i in at if isinstance(entry, list) else ():
        entry = entry[i]
    if isinstance(entry, sp.MatrixBase | sp.NDimArray) and not isinstance(
        definition.formulas[k], list
    ):
        entry = entry[at if len(at) > 1 else at[0]] if at else None
    if not isinstance(entry, sp.Expr) or isinstance(entry, sp.MatrixExpr):
        return math.nan
    sizes = {size.attr[0]: sp.Integer(n.attr) for size, n in trial.sizes.items()}
    numbers = {s: sizes[name] for name, s in definition.size_symbols.items() if name in sizes}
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
