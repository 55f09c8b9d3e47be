"""Random formulas and their differences in mpmath, and how far rounding could move them."""

import contextlib
import itertools
import operator
import random

import mpmath as mp
import numpy as np

from tests.fuzz.spellings import ELEMENTARY, IN_MPMATH, IN_NUMPY

_OPERATORS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow")}
_CHEAP = {*_OPERATORS, *ELEMENTARY}
#: The size of the first argument at which a function is finite, and its slope may not be.
_STEEP = dict.fromkeys(["pow", "sqrt", "cbrt", "arctan2", "angle", "xlogy", "xlog1py", "entr"], 0)
_STEEP |= dict.fromkeys(["rel_entr", "boxcox"], 0)
_STEEP |= dict.fromkeys(["arcsin", "arccos", "arccosh", "arcsinh", "ellipe"], 1)
#: These differ from a constant by about `exp(-abs(x)**p)`.
_LEVELLING = {"tanh": 1, "expit": 1, "expm1": 1, "log_expit": 1, "logaddexp": 1, "gammainc": 1}
_LEVELLING |= {"erf": 2, "erfc": 2, "ndtr": 2}
_ROUNDING = 1e-15


class UndecidedError(Exception):
    """mpmath has no answer, or would take too long."""


def is_finite(x):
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
    if name in ("add", "sub", "logaddexp") or all(map(is_finite, values)):
        with contextlib.suppress(ZeroDivisionError, ValueError):
            found = (_OPERATORS.get(name) or IN_MPMATH[name])(*values)
            if is_finite(found):
                return found if is_complex else mp.nan if found.imag else found.real
    floats = [np.complex128(x) if isinstance(x, mp.mpc) else np.float64(x) for x in values]
    found = np.asarray((_OPERATORS.get(name) or IN_NUMPY[name])(*floats)).item()
    if name not in _CHEAP and np.isfinite([found, *floats]).all():
        raise UndecidedError  # Two poles cancel, and floats would hide the slope.
    return mp.mpmathify(found)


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
            "sinc": lambda a: by_name("sinc")(a * 1),  # It rounds a product with pi.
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

    def off(self, value, is_slope=False):
        errors = [_ROUNDING * mp.mpf(self.rng.uniform(-1, 1)) for _ in range(2)]
        if not isinstance(value, mp.mpc):
            return value * (1 + errors[0])
        if is_slope or self.formula.is_sympy:
            return value * (1 + mp.mpc(*errors))
        # A part that is 0 stays on its cut.
        return mp.mpc(value.real * (1 + errors[0]), value.imag * (1 + errors[1]))

    def used(self, value):
        if (k := next(self.uses)) == len(self.centre):
            self.centre.append(value)
        centre = self.centre[k]
        change = self.off(value - centre, is_slope=True)
        return centre + change if is_finite(change) else value

    def apply(self, name, *args):
        args = [self.lifted(x) for x in args]
        values = [x.value if self.seed is None else self.used(x.value) for x in args]
        value = _computed(name, values)
        self.is_outside |= mp.isnan(value) and all(x and is_finite(x) for x in values)
        varies = any(x.varies for x in args)
        is_singular = not all(map(is_finite, [value, *values]))
        if name in _STEEP and (name != "pow" or args[1].varies or not mp.isint(values[1])):
            is_singular |= abs(values[0]) == _STEEP[name]
        is_singular = (is_singular and varies) or any(x.is_singular for x in args)
        value = value if self.seed is None else self.off(value)
        bits = [x.bits for x in args]
        if name in _LEVELLING and is_finite(values[-1]):
            bits.append(int(3 * min(abs(values[-1]), 1e4) ** _LEVELLING[name]))
        return Number(self, value, varies, max(bits), is_singular)

    def at(self, point):
        self.rng, self.uses = random.Random(self.seed), itertools.count()
        number = np.frompyfunc(lambda x, varies: Number(self, x, varies), 2, 1)
        inputs = {name: number(x, name in self.formula.wrt) for name, x in point.items()}
        return self.lifted(self.formula.value(self.scope, inputs))

    def slope(self, point, directions, step):
        if not directions:
            return self.at(point).value
        ahead, behind = (
            self.slope(moved(point, directions[0], h), directions[1:], step) for h in (step, -step)
        )
        return (ahead - behind) / (2 * step)


def moved(point, direction, step):
    return {n: x + direction[n] * step if n in direction else x for n, x in point.items()}
