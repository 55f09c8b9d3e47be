"""What `Expansion` made, evaluated in mpmath, with derivatives by differences.

At hundreds of bits a difference quotient is exact to far more digits than a float has, and it
shares no rule with the derivatives that it judges. A `partial` node is the derivative of its first
argument in its second, which is a variable.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import mpmath
import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.graph import Node
from symgrad.graph.functions import row_of

#: How far each variable is moved, in steps.
_Shifts: TypeAlias = tuple[tuple[Node, int], ...]

#: These keep their value while a variable moves, as do all integers and conditions.
FLAT = frozenset({"stop", "floor", "ceil", "trunc", "rint", "sign", "heaviside", "floor_divide"})
_DIRECT = frozenset({"exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "atan", "erf", "erfc"})
#: Common in long sums, where going through SymPy's `evalf` would take most of the time.
_COMPOSED: dict[str, Callable[..., Any]] = {
    "softplus": lambda mp, x: mp.log1p(mp.exp(x)),
    "sigmoid": lambda mp, x: 1 / (1 + mp.exp(-x)),
    "logaddexp": lambda mp, a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "log1p": lambda mp, x: mp.log1p(x),
    "norm_root": lambda mp, x: mp.sqrt(x),
}
#: Central differences of second and of sixth order, as pairs of a step and its weight.
_FINE, _ROUGH = ((1, 30),), ((1, 45), (2, -9), (3, 1))

_PLAIN: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "not": operator.not_,
    "and": lambda *parts: all(parts),
    "or": lambda *parts: any(parts),
    "floordiv": lambda a, b: a // b if b else 0,
    "pos": lambda a: max(a, 0),
    "ge0": lambda a: a >= 0,
    "eq0": lambda a: a == 0,
    "to_int": lambda a: int(a) if abs(a) < 2**63 else -(2**63),
    "select": lambda condition, yes, no: yes if condition else no,
    "choose": lambda k, *items: items[min(max(k, 0), len(items) - 1)],
    "group": lambda a: a,
    "stop": lambda a: a,
    "shift": lambda a: a,
    "name": lambda a: a,
}


def partial(value: Node, variable: Node) -> Node:
    return g.intern("partial", (value, variable), None, g.REAL)


def is_rough(node: Node) -> bool:
    """Whether only floating point can compute it: a black box, or a function given as Python."""
    if node.op == "opaque":
        return True
    if node.dtype != g.REAL or not hasattr(node.attr, "row"):
        return False
    form = row_of(node).sympy(*[sp.Float(0.61 + k / 7) for k in range(len(node.args))])
    unevaluated = row_of(node).sympy(*sp.symbols(f"a:{len(node.args)}", cls=sp.Dummy))
    given = any(hasattr(f.func, "_imp_") for f in unevaluated.atoms(sp.Function))
    return given or bool(form.evalf().atoms(sp.Function))


class Point:
    """The values of scalars where each variable has the given number.

    With `rough` nodes in play, steps are those that floating point can resolve.
    """

    def __init__(
        self,
        numbers: Mapping[Node, Any],
        bits: int = 400,
        step: float = 2.0**-70,
        rough: frozenset[Node] = frozenset(),
    ) -> None:
        self._mp = mpmath.MPContext()  # of its own, since the precision of `mpmath.mp` is global
        self._mp.prec = bits
        self._rough, self._step = rough, step
        self._here = {n: self._mp.mpf(v) if n.dtype == g.REAL else v for n, v in numbers.items()}
        self._moved: dict[_Shifts, dict[Node, Any]] = {}
        self._users: dict[Node, list[Node]] = {}
        self._calls: dict[tuple[Any, ...], Any] = {}

    def value(self, scalar: Node, shifts: _Shifts = ()) -> Any:
        """An mpf, which is NaN outside the real domain; or an int or a bool."""
        here = self._here
        if not shifts:
            for node in g.walk([scalar], lambda node: node.op != "partial", here):
                if node.op == "partial":  # this recurses only as deep as the order
                    here[node] = self._quotient(node.args[0], node.args[1], shifts)
                else:
                    here[node] = self._apply(node, [here[arg] for arg in node.args])
            return here[scalar]
        if shifts not in self._moved:
            self._moved[shifts] = {x: here[x] + k * self._stride(x) for x, k in shifts}
        done, moving = self._moved[shifts], self._moving(scalar, [x for x, _ in shifts])
        for node in g.walk([scalar], lambda n: n in moving and n.op != "partial", done):
            if node not in moving:
                done[node] = here[node] if node in here else self.value(node)
            elif node.op == "partial":
                done[node] = self._quotient(node.args[0], node.args[1], shifts)
            else:
                done[node] = self._apply(node, [done[arg] for arg in node.args])
        return done[scalar]

    def _moving(self, scalar: Node, variables: Sequence[Node]) -> set[Node]:
        """The nodes that change with the variables: of a long sum, only a few terms do."""
        for node in g.walk([scalar], done=self._users):
            self._users[node] = []
            for arg in node.args if node.dtype == g.REAL and node.op not in FLAT else ():
                self._users[arg].append(node)
        found, stack = set(variables), list(variables)
        while stack:
            more = set(self._users.get(stack.pop(), ())) - found
            found |= more
            stack += more
        return found

    def _stride(self, variable: Node) -> Any:
        size = abs(self._here[variable])
        return self._mp.mpf(self._step) * (max(size, 0.1) if self._rough else size or 1)

    def _quotient(self, value: Node, variable: Node, shifts: _Shifts) -> Any:
        def at(steps: int) -> Any:
            moved = dict(shifts)
            moved[variable] = moved.get(variable, 0) + steps
            ordered = sorted(moved.items(), key=lambda pair: pair[0].key)
            return self.value(value, tuple([pair for pair in ordered if pair[1]]))

        if not self._mp.isfinite(at(0) if value.op != "partial" else 0):
            return self._mp.nan
        weighted = [weight * (at(k) - at(-k)) for k, weight in (_ROUGH if self._rough else _FINE)]
        return sum(weighted) / (60 * self._stride(variable))

    def _apply(self, node: Node, args: list[Any]) -> Any:
        mp, op = self._mp, node.op
        if op == "const":
            exact = node.attr[1] if node.dtype == g.REAL else None
            if exact is None or not math.isfinite(node.value):
                return mp.mpf(node.value) if node.dtype == g.REAL else node.value
            return mp.mpf(exact.p) / exact.q if exact.is_Rational else self._evaluated(exact)
        if op == "poly":
            return sum(c * math.prod([args[k] for k in factors]) for c, factors in node.attr)
        if op == "to_real":
            return mp.mpf(args[0])
        if op == "opaque":
            return self._called(node, args)
        try:
            if op in _PLAIN:
                return _PLAIN[op](*args)
            if any(map(mp.isnan, args)):
                return mp.nan
            if op in ("maximum", "minimum"):
                return (max if op == "maximum" else min)(args)
            # Beyond the range of floats, mpmath may compute for hours in one call.
            if op not in ("log", "sqrt") and any(1100 < mp.mag(a) < math.inf for a in args):
                return mp.nan
            if op in ("powi", "pow"):
                result = args[0] ** (node.attr if op == "powi" else args[1])
            elif op in _DIRECT:
                result = getattr(mp, op)(args[0])
            elif op in _COMPOSED:
                result = _COMPOSED[op](mp, *args)
            elif node in self._rough:
                result = mp.mpf(float(row_of(node).evaluate(*[np.float64(a) for a in args])))
            else:
                result = self._evaluated(row_of(node).sympy(*map(self._exact, args)))
        except (ArithmeticError, ValueError, mpmath.libmp.NoConvergence):
            return mp.nan
        return result if isinstance(result, mp.mpf) else mp.nan

    def _exact(self, value: Any) -> sp.Expr:
        if self._mp.isint(value) and abs(value) <= 64:  # an order or a degree
            return sp.Integer(int(value))
        return sp.Float(value._mpf_, precision=self._mp.prec) if value - value == 0 else (
            sp.oo if value > 0 else -sp.oo
        )  # fmt: skip

    def _evaluated(self, expression: Any) -> Any:
        value = sp.sympify(expression).evalf(self._mp.dps)
        if value.is_Float:
            return self._mp.mpf(value._mpf_)
        return self._mp.mpf(float(value)) if value.is_Number else self._mp.nan

    def _called(self, node: Node, args: Sequence[Any]) -> Any:
        routine, shapes, result, entry = node.attr
        flat = tuple(map(float, args))
        if (routine, shapes, flat) not in self._calls:
            operands: list[np.ndarray] = []
            start = 0
            for shape in shapes:
                end = start + math.prod(shape)
                dtype = g.NUMPY_DTYPES[node.args[start].dtype] if end > start else float
                operands.append(np.array(flat[start:end], dtype).reshape(shape))
                start = end
            with np.errstate(all="ignore"):
                self._calls[routine, shapes, flat] = routine.evaluate((), operands)
        value = np.ravel(self._calls[routine, shapes, flat][result])[entry].item()
        return self._mp.mpf(value) if node.dtype == g.REAL else value


def as_variables(inputs: Sequence[Node], prefix: str = "") -> list[np.ndarray]:
    """For each input of fixed shape, an array of scalar variables to stand for its entries."""
    arrays = []
    for k, node in enumerate(inputs):
        array = np.empty([length.attr for length in node.shape], object)
        for at in np.ndindex(array.shape):
            array[at] = g.variable((prefix, k, *at), node.dtype)
        arrays.append(array)
    return arrays
