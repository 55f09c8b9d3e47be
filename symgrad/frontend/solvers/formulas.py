"""`sg.root`, and the rules for roots and integrals in SymPy expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.errors import InputError, ShapeError
from symgrad.compile import evaluate
from symgrad.frontend.array import Array
from symgrad.frontend.lifting import SYMPY_VALUES
from symgrad.frontend.solvers.implicit import real_node
from symgrad.frontend.solvers.integrals import integral_node, unless_failed
from symgrad.frontend.solvers.newton import solved
from symgrad.frontend.solvers.roots import Residual, one_number
from symgrad.frontend.sympy.calculus import with_inputs
from symgrad.frontend.sympy.messages import excerpt, unsupported
from symgrad.frontend.sympy.tensors import Tensor, as_tensor, scalar
from symgrad.frontend.sympy.walk import VALUE, Ask, Context, Steps, each
from symgrad.graph import Node
from symgrad.native.float_mode import in_default_mode

_TOLERANCE, _PANELS = 1e-13, 1000


@in_default_mode
def root(equations: Any, *args: Any, bracket: Any = None) -> Any:
    """The solution of equations, as `nsolve` gives it, but for every value of their parameters.

    Call it as `root(equations, unknowns, guess)` on SymPy expressions, or as `root(function,
    guess)`. For one unknown, `bracket=(a, b)` may take the place of the guess. The result goes
    into larger formulas, and has implicit derivatives. It is NaN where no root is found.

    >>> E, M, e = sp.symbols("E M e")
    >>> anomaly = sg.root(sp.Eq(E - e * sp.sin(E), M), E, M)
    >>> sg.function([M, e], anomaly).value_and_grad(M)(0.0, 0.5)
    (0.0, 2.0)
    >>> round(sg.trace(lambda a: sg.root(lambda x: x**3 - a, bracket=(0, 9)), a=())(8.0), 12)
    2.0
    """
    is_code = callable(equations) and not isinstance(equations, SYMPY_VALUES)
    if bracket is not None and not (isinstance(bracket, tuple | list) and len(bracket) == 2):
        raise InputError("The bracket of sg.root is a pair (a, b).")
    if len(args) + (bracket is not None) not in ((1,) if is_code else (1, 2)):
        raise InputError(
            "Call sg.root(equations, unknowns, guess) or sg.root(function, guess), with either a "
            "guess or bracket=(a, b)."
        )
    if not is_code:
        *unknowns, start = args if bracket is None else (*args, tuple(bracket))
        return _of_equations(equations, unknowns, start)
    if bracket is not None:
        f = Residual(equations, (), "sg.root")
        ends = [one_number(real_node(end), "Each end of a bracket") for end in bracket]
        return _array(solved(f.x, f.value, *ends))
    guess = real_node(args[0])
    f = Residual(equations, guess.shape, "sg.root")
    return _array(solved(f.x, f.value, guess))


def _array(node: Node) -> Array:
    """With its numbers, if it depends on nothing."""
    is_constant = all(own.op not in (g.Op.INPUT, g.Op.SIZE) for own in g.walk([node]))
    return Array(g.data(evaluate(node)) if is_constant else node)


def _listed(value: Any) -> list[Any]:
    is_many = isinstance(value, list | tuple | sp.Tuple | sp.MatrixBase | sp.NDimArray)
    return sp.flatten(value) if is_many or np.ndim(value) else [value]


def _expression(value: Any, what: str) -> sp.Expr:
    try:
        own = sp.sympify(value, strict=True)
    except sp.SympifyError:
        own = None
    if not isinstance(own, sp.Expr) or isinstance(own, sp.MatrixExpr):
        raise InputError(f"{what} of sg.root must be a SymPy scalar or a number, not {value!r}.")
    return own


def _of_equations(equations: Any, named: Sequence[Any], start: Any) -> Any:
    sides = [own.lhs - own.rhs if isinstance(own, sp.Eq) else own for own in _listed(equations)]
    residuals = [_expression(own, "Each equation") for own in _listed(sides)]
    unknowns = _listed(named[0]) if named else [*sp.Tuple(*residuals).free_symbols]
    if not named and len(unknowns) != 1:
        raise InputError("Name the unknowns, as in sg.root(equations, unknowns, guess).")
    if not all(isinstance(x, sp.Symbol) for x in unknowns) or len({*unknowns}) < len(unknowns):
        raise InputError(f"The unknowns of sg.root must be distinct symbols, not {unknowns}.")
    starts = [_expression(own, "Each guess") for own in _listed(start)]
    # As in `nsolve`, two numbers for one unknown are a bracket.
    if (
        len(residuals) != len(unknowns)
        or len(starts) not in (len(unknowns), 2 * (len(unknowns) == 1))
        or not starts
    ):
        raise ShapeError(
            f"sg.root needs one equation and one guess for each unknown, but has {len(residuals)} "
            f"and {len(starts)} for {len(unknowns)}."
        )
    if missing := [x for x in unknowns if not any(x in own.free_symbols for own in residuals)]:
        raise InputError(f"The unknown {missing[0]} is in no equation of sg.root.")
    entries = [Root(residuals, unknowns, starts, k) for k in range(len(unknowns))]
    return sp.Matrix(entries) if named and not isinstance(named[0], sp.Symbol) else entries[0]


class Root(sp.Expr):
    """One of the unknowns for which the residuals are 0, found from a guess or in a bracket."""

    is_commutative = True

    def __new__(cls, residuals: Any, unknowns: Any, start: Any, place: Any) -> Root:
        parts = [sp.Tuple(*own) for own in (residuals, unknowns, start)]
        return sp.Expr.__new__(cls, *parts, sp.Integer(place))

    @property
    def bound_symbols(self) -> list[sp.Symbol]:
        return list(self.args[1])

    @property
    def free_symbols(self) -> set[sp.Basic]:
        residuals, unknowns, start, _ = self.args
        return (residuals.free_symbols - set(unknowns)) | start.free_symbols

    @property
    def is_number(self) -> bool:
        return not self.free_symbols

    def _eval_is_extended_real(self) -> bool:
        return True

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Expr:
        residuals, unknowns, start, place = self.args
        if old.free_symbols.isdisjoint(unknowns):
            renamed = {x: x.as_dummy() for x in unknowns if x in new.free_symbols}
            residuals, unknowns = residuals.xreplace(renamed), unknowns.xreplace(renamed)
            residuals = residuals._subs(old, new)
        return Root(residuals, unknowns, start._subs(old, new), place)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        residuals, unknowns, start, place = self.args
        if symbol in unknowns:
            return sp.S.Zero
        column = sp.Matrix(residuals)
        slope = -column.jacobian(unknowns).LUsolve(column.diff(symbol))[place]
        roots = {x: Root(residuals, unknowns, start, k) for k, x in enumerate(unknowns)}
        return slope.subs(roots, simultaneous=True)

    def _eval_evalf(self, precision: int) -> sp.Expr | None:
        residuals, unknowns, start, place = self.args
        if self.free_symbols:
            return None
        options = {"solver": "anderson"} if len(start) > len(unknowns) else {}
        system = [own[0] if len(own) == 1 else list(own) for own in (residuals, unknowns, start)]
        try:
            found = sp.nsolve(*system, prec=precision // 3 + 5, **options)
        except (ValueError, ArithmeticError):
            return None
        return found[place] if len(unknowns) > 1 else found

    def _sympystr(self, printer: Any) -> str:
        one = len(self.args[1]) == 1
        parts = [printer._print(own[0] if len(own) == 1 else own) for own in self.args[:3]]
        return f"root({', '.join(parts)})" + ("" if one else f"[{self.args[3]}]")

    def _latex(self, printer: Any) -> str:
        equations = r",\ ".join([printer._print(own) + " = 0" for own in self.args[0]])
        unknown = printer._print(self.args[1][self.args[3]])
        return rf"\left[{unknown} \,\middle|\, {equations}\right]"


def _for_each(make: Callable[..., Node], *parts: Node) -> Node | Tensor:
    """What is made of scalars, for each value of the indices of the sums around them."""
    indices = g.by_number({i for part in parts for i in part.free})
    slots = [g.placeholder(g.INT, ()) for _ in indices]
    made = make(*g.substitute_all(parts, dict(zip(indices, slots))))
    return with_inputs(Tensor(made), dict(zip(slots, indices)))


@VALUE.rule(Root)
def _root(context: Context, expr: Root) -> Steps:
    residuals, unknowns, start, place = expr.args
    count = len(unknowns)
    x = g.placeholder(g.REAL, g.as_shape([count] * (count > 1)))
    inner = context
    for k, unknown in enumerate(unknowns):
        inner = inner.binding(unknown, g.read(x, [k] * (count > 1)))
    found = yield from each([*(Ask(VALUE, own, inner) for own in residuals), *start])

    def make(*parts: Node) -> Node:
        if count > 1:
            return g.read(solved(x, g.stack(parts[:count]), g.stack(parts[count:])), [int(place)])
        return solved(x, *parts)

    return _for_each(make, *[scalar(own, expr) for own in found])


@VALUE.rule(sp.Integral)
def _integral(context: Context, expr: sp.Integral) -> Steps:
    variables, ends = [], []
    for symbol, *limits in expr.limits[::-1]:
        if len(limits) != 2 or not isinstance(symbol, sp.Symbol):
            raise unsupported(
                expr, f"{excerpt(symbol)} needs to be a symbol with both limits. Or call doit()."
            )
        found = yield from each(Ask(VALUE, end, context) for end in limits)
        ends += [scalar(end, expr) for end in found]
        variables.append(g.placeholder(g.REAL, ()))
        context = context.binding(symbol, variables[-1])
    body = as_tensor((yield Ask(VALUE, expr.function, context)))
    if body.shape:
        raise unsupported(expr, "its integrand is no scalar. Integrate each entry.")

    def integrated(value: Node, *limits: Node) -> Node:
        for t, a, b in reversed(list(zip(variables, limits[::2], limits[1::2]))):
            own = integral_node(t, value, a, b, g.ZERO, g.real(_TOLERANCE), None, _PANELS, True)
            value = unless_failed(own.integrals[0], own.failed)
        return value

    return _for_each(integrated, g.to_real(body.at()), *ends)
