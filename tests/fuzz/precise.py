"""A formula at special values, against differences in mpmath.

A result may be as far off as rounding each operation could take it, and no farther.
"""

import collections
import contextlib
import itertools
import math
import operator
import random
import warnings

import mpmath as mp
import numpy as np
import sympy as sp

import symgrad as sg
from tests.fuzz.cases import takes
from tests.fuzz.checking import MismatchError
from tests.fuzz.interpreting import interpreting
from tests.fuzz.special import points
from tests.fuzz.spellings import ELEMENTARY, IN_MPMATH, IN_NUMPY, IN_SYMPY

_OPERATORS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow")}
_CHEAP = {
    *_OPERATORS,
    *ELEMENTARY,
    "abs",
    "sign",
    "floor",
    "heaviside",
    "real",
    "imag",
    "conj",
    "angle",
}
#: The size of the first argument at which a function is finite, and its slope may not be.
_STEEP = dict.fromkeys(["pow", "sqrt", "cbrt", "arctan2", "angle", "xlogy", "xlog1py", "entr"], 0)
_STEEP |= {
    "rel_entr": 0,
    "boxcox": 0,
    "arcsin": 1,
    "arccos": 1,
    "arccosh": 1,
    "arcsinh": 1,
    "ellipe": 1,
}
#: These differ from a constant by about `exp(-abs(x)**p)`.
_LEVELLING = {"tanh": 1, "expit": 1, "expm1": 1, "log_expit": 1, "logaddexp": 1, "gammainc": 1}
_LEVELLING |= {"erf": 2, "erfc": 2, "ndtr": 2}
_ROUNDING, _TOLERANCE, _RANGE = 1e-15, 1e-9, 1000


class UndecidedError(Exception):
    """mpmath would take too long."""


def _is_finite(x):
    """Several times as quick as mpmath's."""
    parts = (x._mpf_,) if type(x) is mp.mpf else x._mpc_
    return all(mantissa or not exponent for _, mantissa, exponent, _ in parts)


def _bits(x):
    if type(x) is mp.mpc:
        return max(_bits(x.real), _bits(x.imag), key=abs)
    _, mantissa, exponent, length = x._mpf_
    return exponent + length if mantissa else 0


class Number:
    """`bits` is the greatest binary exponent on the way to it, without its sign."""

    def __init__(self, run, value, varies=False, bits=0, is_singular=False):
        self.run, self.value, self.varies, self.is_singular = run, value, varies, is_singular
        self.bits = max(bits, abs(_bits(value)))

    def __neg__(self):
        return self * -1


def _give_operators():
    def method(apply):
        return lambda a, b: NotImplemented if isinstance(b, np.ndarray) else apply(a, b)

    for name in _OPERATORS:
        setattr(Number, f"__{name}__", method(lambda a, b, f=name: a.run.apply(f, a, b)))
        setattr(Number, f"__r{name}__", method(lambda a, b, f=name: a.run.apply(f, b, a)))
    for name in "lt", "le", "gt", "ge", "eq":
        test = lambda a, b, f=name: getattr(operator, f)(a.value, getattr(b, "value", b))
        setattr(Number, f"__{name}__", method(test))


_give_operators()


def _computed(name, values):
    """As in floating point where that has no number, and otherwise by mpmath."""
    is_complex = any(isinstance(x, mp.mpc) for x in values)
    sizes = [_bits(x) for x in values]
    if name not in _CHEAP and (mp.mp.prec > 800 or max(map(abs, sizes)) > 120):
        raise UndecidedError
    if name not in ("add", "sub", "mul", "truediv", "log") and max(sizes) > 1100:
        raise UndecidedError
    if name in ("add", "sub", "logaddexp") or all(map(_is_finite, values)):
        with contextlib.suppress(ZeroDivisionError, ValueError):
            found = (_OPERATORS.get(name) or IN_MPMATH[name])(*values)
            if _is_finite(found):
                return found if is_complex else mp.nan if found.imag else found.real
    floats = [np.complex128(x) if isinstance(x, mp.mpc) else np.float64(x) for x in values]
    return mp.mpmathify(np.asarray((_OPERATORS.get(name) or IN_NUMPY[name])(*floats)).item())


class Evaluation:
    """With a seed, each result is a little off, and so is the slope along each use of one.

    The first point is then the centre from which slopes are taken.
    """

    def __init__(self, formula, seed=None):
        self.formula, self.seed, self.centre = formula, seed, []
        #: Whether some function has been given a number outside its domain.
        self.is_outside = False
        each = lambda f: lambda *args: np.frompyfunc(f, len(args), 1)(*args)
        by_name = lambda name: each(lambda *args: self.apply(name, *args))
        pick = lambda f: each(lambda a, b: self.picked(f, a, b))
        self.scope = scope = IN_NUMPY | {name: by_name(name) for name in IN_MPMATH}
        scope |= {"maximum": pick(max), "minimum": pick(min)}
        scope |= {
            "equal": each(operator.eq),
            "where": each(lambda test, a, b: self.lifted(a if test else b)),
            "clip": lambda a, low, high: scope["minimum"](scope["maximum"](a, low), high),
            "max": lambda a: scope["maximum"](scope["maximum"](*a[:2]), a[2]),
            "min": lambda a: scope["minimum"](scope["minimum"](*a[:2]), a[2]),
            "mean": lambda a: np.sum(a) / len(a),
            "var": lambda a: scope["mean"]((a - scope["mean"](a)) ** 2),
            "std": lambda a: scope["sqrt"](scope["var"](a)),
            "norm": lambda a: scope["sqrt"](a @ a),
            "sort": lambda a: np.array(sorted(a, key=lambda x: (mp.isnan(x.value), x.value))),
        }

    def lifted(self, x):
        return x if isinstance(x, Number) else Number(self, mp.mpmathify(x))

    def picked(self, choose, *args):
        args = [self.lifted(x) for x in args]
        return next((x for x in args if mp.isnan(x.value)), choose(args))

    def off(self, value):
        errors = [1 + _ROUNDING * mp.mpf(self.rng.uniform(-1, 1)) for _ in range(2)]
        if isinstance(value, mp.mpc):
            return mp.mpc(value.real * errors[0], value.imag * errors[1])
        return value * errors[0]

    def used(self, value):
        if (k := next(self.uses)) == len(self.centre):
            self.centre.append(value)
        centre = self.centre[k]
        change = self.off(value - centre)
        return centre + change if _is_finite(change) else value

    def apply(self, name, *args):
        args = [self.lifted(x) for x in args]
        values = [x.value if self.seed is None else self.used(x.value) for x in args]
        value = _computed(name, values)
        self.is_outside |= mp.isnan(value) and all(x and _is_finite(x) for x in values)
        varies = any(x.varies for x in args)
        is_singular = not all(map(_is_finite, [value, *values]))
        if name in _STEEP and (name != "pow" or args[1].varies or not mp.isint(values[1])):
            is_singular |= abs(values[0]) == _STEEP[name]
        is_singular = (is_singular and varies) or any(x.is_singular for x in args)
        value = value if self.seed is None else self.off(value)
        bits = [x.bits for x in args]
        if name in _LEVELLING and _is_finite(values[-1]):
            bits.append(int(3 * min(abs(values[-1]), 1e4) ** _LEVELLING[name]))
        return Number(self, value, varies, max(bits), is_singular)

    def at(self, point):
        self.rng, self.uses = random.Random(self.seed), itertools.count()
        number = lambda name: np.frompyfunc(
            lambda x: Number(self, x, name in self.formula.wrt), 1, 1
        )
        return self.lifted(
            self.formula.value(self.scope, {n: number(n)(x) for n, x in point.items()})
        )

    def slope(self, point, directions, step):
        if not directions:
            return self.at(point).value
        ahead, behind = (
            self.slope(_moved(point, directions[0], h), directions[1:], step) for h in (step, -step)
        )
        return (ahead - behind) / (2 * step)


def _moved(point, direction, step):
    return {n: x + direction[n] * step if n in direction else x for n, x in point.items()}


def _is_close(a, b, slack=0):
    return a == b or (mp.isfinite(b) and abs(a - b) <= _TOLERANCE * abs(b) + slack + 1e-290)


class _Point:
    def __init__(self, formula, point, rng):
        self.formula, self.rng, self.exact = formula, rng, Evaluation(formula)
        self.floats = point
        self.point = {n: np.frompyfunc(mp.mpf, 1, 1)(x) for n, x in point.items()}
        with mp.workprec(120):
            self.centre = self.exact.at(self.point)
        self.must_be_nan = mp.isnan(self.centre.value) and self.exact.is_outside
        self.bits = min(self.centre.bits, 1400)

    def nearby(self, directions, distance, side, seed=None):
        """A derivative a little to one side, where no kink or pole is in the way."""
        distance += self.bits
        with mp.workprec((len(directions) + 2) * (distance + 40) + self.bits):
            point = _moved(self.point, side, mp.ldexp(1, -distance))
            run = self.exact if seed is None else Evaluation(self.formula, seed)
            if seed is not None:
                run.at(point)
            return run.slope(point, directions, mp.ldexp(1, -distance - 40))

    def limit(self, directions):
        """A derivative as a limit from all sides, and its error. None if there is no such limit."""
        wrt = {name: np.shape(self.floats[name]) for name in self.formula.wrt}
        normal = np.random.default_rng(0).normal
        sides = [{n: normal(size=s).astype(object)[()] for n, s in wrt.items()} for _ in range(2)]
        far, near = (
            [
                self.nearby(directions, distance, {n: sign * d for n, d in side.items()})
                for sign in (1, -1)
            ]
            for distance, side in zip((45, 75), sides)
        )
        if not all(map(_is_finite, far + near)):
            return None
        error = max(abs(x - near[0]) for x in far + near)
        is_vanishing = max(map(abs, near)) <= 1e-3 * max(map(abs, far))
        return (near[0], error) if error <= 1e-6 * abs(near[0]) or is_vanishing else None

    def rounding(self, directions, exact):
        """How far rounding can move a derivative."""
        found = [self.nearby(directions, 30, {}, seed) for seed in range(4)]
        return 100 * max(abs(x - exact) if _is_finite(x) else mp.inf for x in found)

    def verdict(self, got, directions):
        """Why this derivative can stand. That of no directions is the value."""
        order, bits, centre = len(directions), self.bits, self.centre
        with mp.workprec(order * (bits + 40) + bits + 100):
            expected = self.exact.slope(self.point, directions, mp.ldexp(1, -bits - 40))
        if _is_close(got, expected):
            return "right"
        if centre.bits > bits and not (expected and _is_finite(expected)):
            raise UndecidedError
        limits = [self.limit(directions[:k]) for k in range(order + 1)]
        if None in limits:
            if order:
                return "not smooth"
            # SymPy knows no side of a cut.
            if not self.must_be_nan if mp.isnan(expected) else self.formula.is_sympy:
                return "undefined"
            limits = [(expected, 0)]
        expected, error = limits[-1]
        if _is_close(got, expected, 10 * error) or got == float(expected):
            return "right"
        if abs(expected) > 1e300 and not math.isfinite(got):
            return "overflows"
        is_in_range = centre.bits * (order + 1) < _RANGE
        if not math.isfinite(got) and centre.is_singular:
            return "singular"
        # A factor of the chain rule may underflow, as the square in `x / x**2` does.
        is_lost = order and abs(got - expected) < 1e-20
        if not is_in_range and (is_lost or not math.isfinite(got)):
            return "out of range"
        if _is_finite(centre.value):
            if _is_close(got, expected, slack := self.rounding(directions, expected)):
                return "right" if slack < 1e-3 * abs(expected) else "ill-conditioned"
            if not math.isfinite(got) and self.rounding([], centre.value) > abs(centre.value):
                return "ill-conditioned"
        elif _is_close(got, expected, 1e-12):
            return "right"
        raise MismatchError(
            f"order {order}" + " out of range" * (not is_in_range), got, mp.nstr(expected, 17)
        )


def _functions(formula):
    if formula.is_sympy:
        inputs = {name: sp.Symbol(name, real=True) for name in formula.inputs}
        try:
            output = sp.sympify(formula.value(IN_SYMPY, inputs))
        except (TypeError, ValueError):
            output = sp.nan
    if (
        not formula.is_sympy
        or output.has(sp.nan, sp.zoo, sp.oo, -sp.oo)
        or (output.has(sp.I) and "j" not in formula.text)
    ):
        inputs = {name: sg.array(name, (3,) * (name in "ab")) for name in formula.inputs}
        output = formula.value(IN_NUMPY, inputs)
    f = derivative = sg.function(inputs, output)
    for method in formula.mode.split():
        derivative = getattr(derivative, method)(
            formula.wrt[0] if "grad grad" in formula.mode else formula.wrt
        )
    return f, derivative


def _derivative(formula, derivative, point, rng):
    """One entry of it, and a direction for each order."""
    places = [(n, k) for n in formula.wrt for k in np.ndindex(np.shape(point[n]))]
    usable = [(n, k) for n, k in places if np.isfinite(np.array(point[n])[k])]
    if not usable:
        return None, None
    directions, further, picks = [], [], []
    for is_taken in takes(formula.mode):
        name, k = rng.choice(usable)
        direction = {n: np.zeros(np.shape(point[n])) for n in formula.wrt}
        direction[name][k] = 1
        directions.append({name: direction[name].astype(int).astype(object)[()]})
        further += list(direction.values()) * is_taken
        picks += [(formula.wrt.index(name), k)] * (not is_taken)
    result = derivative(*point.values(), *further)
    if "grad grad" in formula.mode:
        return result, directions
    for position, _ in picks:
        result = result[position]
    return float(np.asarray(result)[sum((k for _, k in picks), ())]), directions


def check_formula(formula, point=None, seed=0, is_compiled=False):
    """The verdicts at three points, or at one."""
    used = collections.Counter()
    way = contextlib.nullcontext() if is_compiled else interpreting()
    with warnings.catch_warnings(), np.errstate(all="ignore"), way:
        warnings.simplefilter("ignore")
        f, derivative = _functions(formula)
        for label, own in [("given", point)] if point else points(formula, random.Random(seed)):
            try:
                used.update(
                    f"{label}: {verdict}" for verdict in _at(formula, f, derivative, own, seed)
                )
            except UndecidedError:
                used[f"{label}: undecided"] += 1
            except Exception as error:
                error.point = own
                raise
    return used


def _at(formula, f, derivative, point, seed):
    rng, value, usual = random.Random(seed), float(f(*point.values())), formula.by_numpy(point)
    if math.isnan(value) and math.isnan(usual):
        yield "NaN as in NumPy"
        return
    if agrees := _is_close(value, usual):
        yield "value as in NumPy"
    reference = _Point(formula, point, rng)
    if not agrees:
        if formula.is_sympy and not _is_finite(reference.centre.value):
            return  # SymPy simplifies, as `exp(log(x))`.
        yield f"value {reference.verdict(value, [])}"
    if math.isfinite(value):
        got, directions = _derivative(formula, derivative, point, rng)
        if directions:
            yield f"derivative {reference.verdict(got, directions)}"
