"""What `Expansion` made, evaluated in mpmath, with derivatives by differences.

At hundreds of bits a difference quotient is exact to far more digits than a float has, and it
shares no rule with the derivatives that it judges. A `derivative` node is that of its first
argument in its second, which is a variable.
"""

from __future__ import annotations

import functools
import math
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import mpmath
import numpy as np
import sympy as sp

from symgrad import graph as g
from symgrad.base.budget import checkpoint
from symgrad.derive.implicit import Implicit
from symgrad.functions import FUNCTIONS, row_of
from symgrad.functions.values import row_values
from symgrad.graph import Node, Op
from symgrad.routines.blackbox.meter import metered
from symgrad.show.roots import refined

#: How far each variable is moved, in steps.
_Shifts: TypeAlias = tuple[tuple[Node, int], ...]

#: These keep their value while a variable moves, as do all integers and conditions.
FLAT = frozenset({Op.STOP, "floor", "ceil", "trunc", "rint", "sign", "heaviside", "floor_divide"})
_DIRECT = frozenset({"exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "atan", "erf", "erfc"})
#: Common in long sums, where going through SymPy's `evalf` would take most of the time.
_COMPOSED: dict[str, Callable[..., Any]] = {
    "to_float32": lambda mp, x: mp.mpf(float(np.float32(float(x)))),
    "to_float16": lambda mp, x: mp.mpf(float(np.float16(float(x)))),
    "softplus": lambda mp, x: mp.log1p(mp.exp(x)),
    "sigmoid": lambda mp, x: 1 / (1 + mp.exp(-x)),
    "logaddexp": lambda mp, a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "log_ndtr": lambda mp, x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
    "log1p": lambda mp, x: mp.log1p(x),
    "norm_root": lambda mp, x: mp.sqrt(x),
}
_EXACT = FLAT | {Op.SELECT, Op.CHOOSE, Op.NEG, "abs", "maximum", "minimum", Op.TO_REAL, Op.NAME}
#: The functions that look alike at every scale.
_SCALE_FREE = {"log", "log2", "log10", "log_abs", "sqrt", "norm_root", "cbrt", "pow", "hypot"}
_SCALE_FREE |= {"copysign", "mod", "fmod", "atan2", "rounded", "shift", "detour", "gap", "fma"}
#: Beyond this argument, any other may be 0, 1 or infinite to all digits.
EXTREME = 30.0

_PLAIN: dict[str, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.NEG: operator.neg,
    "abs": abs,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.NOT: operator.not_,
    Op.AND: lambda *parts: all(parts),
    Op.OR: lambda *parts: any(parts),
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.POS: lambda a: max(a, 0),
    Op.GE0: lambda a: a >= 0,
    Op.EQ0: lambda a: a == 0,
    Op.TO_INT: lambda a: int(a) if abs(a) < 2**63 else -(2**63),
    Op.SELECT: lambda condition, yes, no: yes if condition else no,
    Op.CHOOSE: lambda k, *items: items[min(max(k, 0), len(items) - 1)],
    **dict.fromkeys([Op.GROUP, Op.STOP, Op.NAME, "shift"], lambda a: a),
}


def partial(value: Node, variable: Node) -> Node:
    return g.intern(Op.DERIVATIVE, (value, variable), None, g.REAL)


def has_scale(node: Node) -> bool:
    """Whether it is a smooth function that shows its shape at arguments of order 1."""
    is_function = node.op in FUNCTIONS and node.dtype == g.REAL
    return is_function and node.op not in _SCALE_FREE and node.op not in _EXACT


def is_inexact(node: Node) -> bool:
    """Whether only floating point can compute it: a black box, or a function given as Python."""
    if node.op in (Op.OPAQUE, Op.OUTCOME):
        return True
    if node.dtype != g.REAL or not hasattr(node.attr, "row"):
        return False
    form = row_of(node).sympy(*[sp.Float(0.61 + k / 7) for k in range(len(node.args))])
    unevaluated = row_of(node).sympy(*sp.symbols(f"a:{len(node.args)}", cls=sp.Dummy))
    given = any(hasattr(f.func, "_imp_") for f in unevaluated.atoms(sp.Function))
    return given or bool(form.evalf().atoms(sp.Function))


class Jitter(NamedTuple):
    """Rounding errors, made up: the nodes that are `chosen` err by about this share."""

    chosen: Callable[[Node], bool]
    seed: int = 0
    share: float = 2.0**-52

    def factor(self, key: int) -> float:
        """Never near 0, and the same in every process."""
        turn = (hash((key, self.seed)) * 0x9E3779B97F4A7C15 >> 20) % 1024 / 1024
        return self.share * (turn + 0.25 if turn > 0.5 else turn - 1)

    def moved(self, numbers: Mapping[Node, Any]) -> dict[Node, Any]:
        """The values of variables, with such errors in those that are real."""
        return {
            node: x + (x or 1e-290) * self.factor(node.key) if node.dtype == g.REAL else x
            for node, x in numbers.items()
        }


def is_rounded(node: Node) -> bool:
    """Whether floating point may not give it exactly."""
    is_whole = node.op is Op.CONST and abs(node.value) < 2**53 and node.value % 1 == 0
    return node.dtype == g.REAL and node.op not in _EXACT and not is_whole


def is_rounded_constant(node: Node) -> bool:
    return node.op is Op.CONST and is_rounded(node)


class _Thread(threading.local):
    """Contexts of our own, since the precision of `mpmath.mp` is global. One is slow to make."""

    def __init__(self) -> None:
        self.context = functools.lru_cache(32)(lambda bits: mpmath.MPContext())


_thread = _Thread()


class Point:
    """The values of scalars where each variable has the given number.

    A variable moves by `step` times its magnitude, or times `least` if that is more.
    """

    def __init__(
        self,
        numbers: Mapping[Node, Any],
        bits: int = 400,
        step: float = 2.0**-70,
        inexact: frozenset[Node] = frozenset(),
        jitter: Jitter | None = None,
        least: float = 0.0,
    ) -> None:
        self._mp = _thread.context(bits)
        self._mp.prec = bits
        self._inexact, self._step, self._jitter, self._least = inexact, step, jitter, least
        self._here = {n: self._mp.mpf(v) if n.dtype == g.REAL else v for n, v in numbers.items()}
        self._moved: dict[_Shifts, dict[Node, Any]] = {}
        self._users: dict[Node, list[Node]] = {}
        self._calls: dict[tuple[Any, ...], Any] = {}
        #: The largest relative and absolute errors that the user has allowed a solver so far.
        self.tolerance: tuple[float, ...] = 0.0, 0.0

    def leaves_range(self, scalar: Node) -> bool:
        """Whether a value on the way to it would overflow or underflow in a kernel."""
        self.value(scalar)
        for node in g.walk([scalar], lambda node: node.op is not Op.DERIVATIVE):
            value = self._here[node]
            if node.dtype == g.REAL and value and 970 < abs(self._mp.mag(value)) < math.inf:
                return True
            if node.dtype == g.INT and abs(value) >= 2**63:
                return True
        return False

    def has_tie(self, scalar: Node) -> bool:
        """Whether it is exactly at a kink, as it may be everywhere behind a stop or a floor."""
        for node in g.walk([scalar]):
            if node.op in ("maximum", "minimum"):
                if [*map(self.value, node.args)].count(self.value(node)) > 1:
                    return True
            elif node.op in ("abs", "norm_root", "hypot") and self.value(node) == 0:
                return True
        return False

    def is_calm(self) -> bool:
        """Whether no function so far has had an argument at which it may have saturated."""
        functions = [node for node in self._here if has_scale(node)]
        return not any(EXTREME < abs(self._here[a]) < math.inf for f in functions for a in f.args)

    def value(self, scalar: Node, shifts: _Shifts = ()) -> Any:
        """An mpf, which is NaN outside the real domain; or an int or a bool."""
        here = self._here
        if not shifts:
            for node in g.walk([scalar], lambda node: node.op is not Op.DERIVATIVE, here):
                if node.op is Op.DERIVATIVE:  # this recurses only as deep as the order
                    here[node] = self._quotient(node.args[0], node.args[1], shifts)
                else:
                    here[node] = self._apply(node, [here[arg] for arg in node.args])
            return here[scalar]
        if shifts not in self._moved:
            self._moved[shifts] = {x: here[x] + k * self._stride(x) for x, k in shifts}
        done, moving = self._moved[shifts], self._moving(scalar, [x for x, _ in shifts])
        for node in g.walk([scalar], lambda n: n in moving and n.op is not Op.DERIVATIVE, done):
            if node not in moving:
                done[node] = here[node] if node in here else self.value(node)
            elif node.op is Op.DERIVATIVE:
                done[node] = self._quotient(node.args[0], node.args[1], shifts)
            else:
                done[node] = self._apply(node, [done[arg] for arg in node.args])
        return done[scalar]

    def _moving(self, scalar: Node, variables: Sequence[Node]) -> set[Node]:
        """The nodes that change with the variables: of a long sum, only a few terms do."""
        for node in g.walk([scalar], done=self._users):
            self._users[node] = []
            for arg in node.args if node.dtype in (g.REAL, g.TUPLE) and node.op not in FLAT else ():
                self._users[arg].append(node)
        found, stack = set(variables), list(variables)
        while stack:
            more = set(self._users.get(stack.pop(), ())) - found
            found |= more
            stack += more
        return found

    def _stride(self, variable: Node) -> Any:
        return self._mp.mpf(self._step) * (max(abs(self._here[variable]), self._least) or 1)

    def _quotient(self, value: Node, variable: Node, shifts: _Shifts) -> Any:
        def at(steps: int) -> Any:
            moved = dict(shifts)
            moved[variable] = moved.get(variable, 0) + steps
            ordered = sorted(moved.items(), key=lambda pair: pair[0].key)
            return self.value(value, tuple([pair for pair in ordered if pair[1]]))

        if not self._mp.isfinite(at(0) if value.op is not Op.DERIVATIVE else 0):
            return self._mp.nan
        return (at(1) - at(-1)) / (2 * self._stride(variable))

    def _apply(self, node: Node, args: list[Any]) -> Any:
        jitter = self._jitter
        if not jitter or not jitter.chosen(node):
            return self._exactly(node, args)
        if node in self._inexact:  # it is given floats, which are rounded anew at every call
            args = [self._jittered(a) for a in args]
        value = self._exactly(node, args)
        return self._jittered(value, None if node in self._inexact else node.key)

    def _jittered(self, value: Any, key: int | None = None) -> Any:
        if not self._jitter or not isinstance(value, self._mp.mpf) or not self._mp.isfinite(value):
            return value
        return value + value * self._jitter.factor(hash(value) if key is None else key)

    def _exactly(self, node: Node, args: list[Any]) -> Any:
        mp, op = self._mp, node.op
        if op is Op.CONST:
            exact = node.exact if node.dtype == g.REAL else None
            if exact is None or not math.isfinite(node.value):
                return mp.mpf(node.value) if node.dtype == g.REAL else node.value
            return mp.mpf(exact.p) / exact.q if exact.is_Rational else self._evaluated(exact)
        if op is Op.POLY:
            return sum(c * math.prod([args[k] for k in factors]) for c, factors in node.monomials)
        if op is Op.TO_REAL:
            return mp.mpf(args[0])
        if op is Op.OPAQUE:
            return self._called(node, args)
        if op is Op.OUTCOME:
            value = args[0][node.pair[0]][node.pair[1]]
            return mp.mpf(value) if node.dtype == g.REAL else value
        try:
            if op in _PLAIN:
                return _PLAIN[op](*args)
            if any(map(mp.isnan, args)):
                return mp.nan
            if op in ("maximum", "minimum"):
                return (max if op == "maximum" else min)(args)
            # Beyond the range of floats, mpmath may compute for hours in one call.
            if op not in ("log", "sqrt", Op.POWI) and any(
                1100 < mp.mag(a) < math.inf for a in args
            ):
                return mp.nan
            if op in (Op.POWI, "pow"):
                result = args[0] ** (node.exponent if op is Op.POWI else args[1])
            elif op in _DIRECT:
                result = getattr(mp, op)(args[0])
            elif op in _COMPOSED:
                result = _COMPOSED[op](mp, *args)
            elif node in self._inexact:
                checkpoint()
                result = mp.mpf(float(metered(row_values)(row_of(node), *map(np.float64, args))))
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
        routine, shapes = node.pair
        flat = tuple(map(float, args))
        if (routine, shapes, flat) not in self._calls:
            checkpoint()
            operands: list[np.ndarray] = []
            start = 0
            for shape in shapes:
                end = start + math.prod(shape)
                dtype = g.NUMPY_DTYPES[node.args[start].dtype] if end > start else float
                operands.append(np.array(flat[start:end], dtype).reshape(shape))
                start = end
            with np.errstate(all="ignore"):
                is_root = isinstance(routine, Implicit)
                results = [refined(routine, operands)] if is_root else routine.reference(operands)
            self.tolerance = tuple(map(max, self.tolerance, routine.tolerance(operands)))
            self._calls[routine, shapes, flat] = [np.ravel(own).tolist() for own in results]
        return self._calls[routine, shapes, flat]


def as_variables(inputs: Sequence[Node], prefix: str = "") -> list[np.ndarray]:
    """For each input of fixed shape, an array of scalar variables to stand for its entries."""
    arrays = []
    for k, node in enumerate(inputs):
        array = np.empty([length.literal for length in node.shape], object)
        for at in np.ndindex(array.shape):
            array[at] = g.variable((prefix, k, *at), node.dtype)
        arrays.append(array)
    return arrays
