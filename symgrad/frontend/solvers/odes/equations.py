"""`sg.odeint`: an initial value problem as a part of a formula."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.core.symbol import Str

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.compile import evaluate
from symgrad.frontend.array import Array, asarray
from symgrad.frontend.lifting import SYMPY_VALUES
from symgrad.frontend.solvers.implicit import real_node
from symgrad.frontend.solvers.odes import solutions
from symgrad.frontend.solvers.odes.blocks import zeros
from symgrad.frontend.sympy import from_sympy
from symgrad.frontend.sympy.calculus import with_inputs
from symgrad.frontend.sympy.messages import excerpt
from symgrad.frontend.sympy.tensors import Tensor, as_tensor, scalar
from symgrad.frontend.sympy.walk import VALUE, Ask, Context, Steps, each
from symgrad.graph import Node
from symgrad.native.float_mode import in_default_mode

#: The most steps to the next time. A solve that needs more has failed.
_MOST_STEPS = 10**7


@in_default_mode
def odeint(
    equations: Any,
    *args: Any,
    ics: Mapping[Any, Any] | None = None,
    method: str = "LSODA",
    rtol: float = 1e-10,
    atol: float = 1e-12,
) -> Any:
    """The solution of differential equations, for every value of their parameters.

    `odeint(equations, functions, ics=...)` takes what `dsolve` does, of any order, and gives an
    expression in the time, or a column of those. `odeint(f, y0, t)` takes what SciPy's does, and
    gives a row for each time. The methods are `solve_ivp`'s. Where the solver fails it is NaN.

    >>> t, k = sp.symbols("t k")
    >>> y = sp.Function("y")
    >>> decay = sg.odeint(sp.Eq(y(t).diff(t), -k * y(t) ** 2), y(t), ics={y(0): 1})
    >>> round(sg.function([t, k], decay).grad(k)(1.0, 1.0), 8)
    -0.25
    >>> sg.trace(lambda k: sg.odeint(lambda y, t: -k * y**2, 1, [0, 1, 3]))(1.0).round(8)
    array([1.  , 0.5 , 0.25])
    """
    if method not in solutions.METHODS:
        raise InputError(f"The method of sg.odeint is one of {list(solutions.METHODS)}.")
    if not all(isinstance(x, int | float) and 0 <= x < math.inf for x in (rtol, atol)):
        raise InputError("rtol and atol of sg.odeint must be numbers, 0 or more.")
    is_code = callable(equations) and not isinstance(equations, SYMPY_VALUES)
    if (ics is None) != is_code or len(args) not in ((2,) if is_code else (0, 1)):
        raise InputError("Call sg.odeint(equations, functions, ics={...}) or sg.odeint(f, y0, t).")
    if ics is not None:
        return _of_equations(equations, args, ics, sp.Tuple(Str(method), rtol, atol))
    y0, times = map(asarray, args)
    if times.ndim != 1:
        raise ShapeError("The times of sg.odeint are a vector, which starts with that of y0.")

    def slopes(t: Array, y: Array) -> Any:
        own = asarray(equations(y.reshape(y0.shape), t))
        return np.broadcast_to(own, y0.shape).ravel()

    settings: Any = rtol, atol, 0, math.inf, _MOST_STEPS, []
    ivp = solutions.problem(method, slopes, None, times[0], times[0], y0.ravel(), *settings)
    return Array(ivp.anywhere(real_node(times))).reshape(*times.shape, *y0.shape)


def _listed(value: Any) -> list[Any]:
    is_many = isinstance(value, list | tuple | sp.Tuple | sp.MatrixBase | sp.NDimArray)
    return sp.flatten(value) if is_many else [value]


def _of_equations(equations: Any, named: Sequence[Any], ics: Any, settings: sp.Tuple) -> Any:
    sides = [own.lhs - own.rhs if isinstance(own, sp.Eq) else own for own in _listed(equations)]
    if not all(isinstance(own, sp.Expr) for own in _listed(sides)) or not isinstance(ics, Mapping):
        raise InputError("sg.odeint takes SymPy equations or expressions, and a dict for ics.")
    residuals = sp.Tuple(*_listed(sides))
    residuals = residuals.replace(lambda e: e.is_Derivative, lambda e: e.doit(deep=False))
    derivatives = [d for d in residuals.atoms(sp.Derivative) if isinstance(d.expr, AppliedUndef)]
    found = sorted({d.expr for d in derivatives}, key=sp.default_sort_key)
    functions = _listed(named[0]) if named else found
    times: set[Any] = {f.args if isinstance(f, AppliedUndef) else () for f in functions}
    if len(times) != 1 or [x.is_Symbol for x in next(iter(times))] != [True]:
        raise InputError(f"The unknowns must be functions of one symbol, as y(t) is: {functions}.")
    [[t]] = times
    orders = [
        max([int(d.derivative_count) for d in derivatives if d.expr == f], default=0)
        for f in functions
    ]
    if len(residuals) != len(functions) or not all(orders):
        raise InputError(
            f"sg.odeint needs one equation for each of {functions}, and a derivative of each. "
            "Solve any equation that has none, and substitute."
        )
    states = [f.diff(t, k) for f, order in zip(functions, orders) for k in range(order)]
    names = [f.name + "'" * k for f, order in zip(functions, orders) for k in range(order)]
    symbols = dict(zip(states, [sp.Dummy(name, real=True) for name in names]))
    highest = {f.diff(t, order): sp.Dummy(real=True) for f, order in zip(functions, orders)}
    residuals = residuals.xreplace(highest | symbols)
    kinds = {f.func for f in functions}
    if others := [f for f in residuals.atoms(AppliedUndef) if f.func in kinds]:
        raise InputError(f"sg.odeint takes the unknowns at {t} only, not as {excerpt(others[0])}.")
    known = symbols | dict(zip(highest, _explicit(residuals, list(highest.values()))))
    slopes = sp.Tuple(*[known[state.diff(t)] for state in states])
    time = sp.Dummy(t.name, **t.assumptions0)
    system = sp.Lambda((time, *symbols.values()), slopes.xreplace({t: time}))
    start, first = _conditions(ics, states, t)
    entries = [OdeSolution(system, start, first, t, states.index(f), settings) for f in functions]
    is_one = len(entries) == 1 and not (named and not isinstance(named[0], AppliedUndef))
    return entries[0] if is_one else sp.Matrix(entries)


def _explicit(residuals: sp.Tuple, highest: list[sp.Symbol]) -> Sequence[sp.Expr]:
    column = sp.Matrix(residuals)
    matrix, rest = column.jacobian(highest), column.xreplace(dict.fromkeys(highest, sp.S.Zero))
    try:
        if not matrix.has(*highest):
            return list(matrix.LUsolve(-rest))
        [only] = sp.solve(list(residuals), highest, dict=True)
        return [only[x] for x in highest]
    except (ValueError, KeyError, NotImplementedError):
        raise InputError(
            "The equations of sg.odeint do not have one solution for their highest derivatives. "
            "Write them as Eq(y(t).diff(t), ...)."
        ) from None


def _conditions(ics: Mapping[Any, Any], states: list[sp.Expr], t: sp.Symbol) -> tuple[Any, Any]:
    """The start, and each state there."""
    starts = {key.args[0] for key in ics if isinstance(key, AppliedUndef)}
    if len(starts) != 1 or (start := starts.pop()).has(t):
        raise InputError(f"ics must give the unknowns at one value of {t}, as in {{y(0): 1}}.")
    keys = [state.subs(t, start) for state in states]
    if set(keys) != set(ics):
        odd = [key for key in (*keys, *ics) if (key in keys) != (key in ics)]
        raise InputError(
            f"ics must have just {keys}, but {'lacks' if odd[0] in keys else 'has'} {odd[0]}."
        )
    try:
        values = sp.Tuple(*[sp.sympify(ics[key], strict=True) for key in keys])
    except sp.SympifyError:
        raise InputError("The values in ics must be numbers or SymPy expressions.") from None
    return start, values


class OdeSolution(sp.Expr):
    """One of the states at a time. The system is a `Lambda` from the time and the states."""

    is_commutative = True
    # Or SymPy would solve it just to learn its sign.
    is_number = False

    def __new__(cls, *args: Any) -> OdeSolution:
        """The system, the start, the states there, the time, which state, and the settings."""
        return sp.Expr.__new__(cls, *map(sp.sympify, args))

    @property
    def rhs(self) -> OdeSolution:
        """As of what `dsolve` gives."""
        return self

    def _eval_is_extended_real(self) -> bool:
        return True

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        system, start, first, time, place, settings = self.args
        if symbol in sp.Tuple(system, start, first).free_symbols:
            return sp.Derivative(self, symbol)
        states = [self.func(system, start, first, time, k, settings) for k in range(len(first))]
        return system(time, *states)[place] * time.diff(symbol)

    def _eval_evalf(self, precision: int) -> sp.Expr | None:
        return None if self.free_symbols else sp.Float(float(evaluate(from_sympy(self))), 15)

    def _sympystr(self, printer: Any) -> str:
        return f"{self.args[0].variables[1 + self.args[4]].name}({printer._print(self.args[3])})"

    def _latex(self, printer: Any) -> str:
        name = printer._print(sp.Symbol(self.args[0].variables[1 + self.args[4]].name))
        return rf"{name}\left({printer._print(self.args[3])}\right)"


@VALUE.rule(OdeSolution)
def _solution(context: Context, expr: OdeSolution) -> Steps:
    system, start, first, time, place, (method, rtol, atol) = expr.args
    t, y = g.placeholder(g.REAL, ()), g.placeholder(g.REAL, g.as_shape([len(first)]))
    inner = context
    for symbol, node in zip(system.variables, [t, *(g.read(y, [k]) for k in range(len(first)))]):
        inner = inner.binding(symbol, node)
    found = yield from each([*(Ask(VALUE, own, inner) for own in system.expr), *first, start, time])
    *parts, when = [scalar(own, expr) for own in found]
    # Each value of the indices around it has a solve of its own, unless only the time has them.
    indices = g.by_number({i for part in parts for i in part.free})
    slots = [g.placeholder(g.INT, ()) for _ in indices]
    *parts, t0, when = g.substitute_all([*parts, when], dict(zip(indices, slots)))
    slopes, y0, times = g.stack(parts[: len(first)]), g.stack(parts[len(first) :]), as_tensor(when)
    settings = map(g.real, [float(rtol), float(atol), 0, math.inf, _MOST_STEPS])
    names = tuple([symbol.name for symbol in system.variables])
    ivp = solutions.problem_in(
        method.name, t, y, [slopes], t0, t0, y0, *settings, zeros([0]), names=names
    )
    states: Node = ivp.anywhere(times.array)
    entry = g.build(times.array.shape, g.read(states, [*g.axes(times.array.shape), int(place)]))
    return with_inputs(Tensor(entry, times.outer), dict(zip(slots, indices)))
