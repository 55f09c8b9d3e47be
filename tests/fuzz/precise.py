"""A formula at special values, against differences in mpmath.

A result may be as far off as rounding each operation could take it, and no farther.
"""

import collections
import contextlib
import dataclasses
import math
import random
import warnings

import mpmath as mp
import numpy as np
import sympy as sp

import symgrad as sg
from symgrad.frontend.sympy.complex_symbols import Complexity
from tests.fuzz.cases import takes
from tests.fuzz.checking import MismatchError
from tests.fuzz.exact import Evaluation, UndecidedError, is_finite, moved
from tests.fuzz.interpreting import interpreting
from tests.fuzz.special import points
from tests.fuzz.spellings import IN_NUMPY, IN_SYMPY

_TOLERANCE = 1e-9
#: The binary exponents that floats have, with a margin.
_RANGE = 1000


def _is_close(a, b, slack=0):
    return a == b or (mp.isfinite(b) and abs(a - b) <= _TOLERANCE * abs(b) + slack + 1e-290)


class _Reference:
    def __init__(self, formula, point):
        self.formula, self.exact = formula, Evaluation(formula)
        self.point = {n: np.frompyfunc(mp.mpf, 1, 1)(x) for n, x in point.items()}
        with mp.workprec(120):
            self.centre = self.exact.at(self.point)
        self.must_be_nan = mp.isnan(self.centre.value) and self.exact.is_outside
        self.bits = min(self.centre.bits, 1400)

    def nearby(self, directions, distance, side, seed=None):
        """A derivative a little to one side, where no kink or pole is in the way."""
        distance += self.bits
        with mp.workprec((len(directions) + 2) * (distance + 40) + self.bits):
            point = moved(self.point, side, mp.ldexp(1, -distance))
            run = self.exact if seed is None else Evaluation(self.formula, seed)
            if seed is not None:
                run.at(point)
            return run.slope(point, directions, mp.ldexp(1, -distance - 40))

    def limit(self, directions):
        """A derivative as a limit from all sides, and its error. None if there is no such limit."""
        wrt = {name: np.shape(self.point[name]) for name in self.formula.wrt}
        normal = np.random.default_rng(0).normal
        sides = [{n: normal(size=s).astype(object)[()] for n, s in wrt.items()} for _ in range(2)]
        far, near = (
            [
                self.nearby(directions, distance, {n: sign * d for n, d in side.items()})
                for sign in (1, -1)
            ]
            for distance, side in zip((45, 75), sides)
        )
        if not all(map(is_finite, far + near)):
            return None
        error = max(abs(x - near[0]) for x in far + near)
        is_vanishing = max(map(abs, near)) <= 1e-3 * max(map(abs, far))
        return (near[0], error) if error <= 1e-6 * abs(near[0]) or is_vanishing else None

    def rounding(self, directions, exact):
        """How far rounding can move a derivative."""
        found = [self.nearby(directions, 30, {}, seed) for seed in range(4)]
        return 100 * max(abs(x - exact) if is_finite(x) else mp.inf for x in found)

    def verdict(self, got, directions):
        """Why this derivative can stand. That of no directions is the value."""
        order, bits, centre = len(directions), self.bits, self.centre
        with mp.workprec(order * (bits + 40) + bits + 100):
            expected = self.exact.slope(self.point, directions, mp.ldexp(1, -bits - 40))
        if _is_close(got, expected):
            return "right"
        if centre.bits > bits and not (expected and is_finite(expected)):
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
        is_lost = (order or self.formula.is_sympy) and abs(got - expected) < 1e-20
        if not is_in_range and (is_lost or not math.isfinite(got)):
            return "out of range"
        if is_finite(centre.value):
            if _is_close(got, expected, slack := self.rounding(directions, expected)):
                return "right" if slack < 1e-3 * abs(expected) else "ill-conditioned"
            if not math.isfinite(got) and self.rounding([], centre.value) > abs(centre.value):
                return "ill-conditioned"
        elif _is_close(got, expected, 1e-12):
            return "right"
        raise MismatchError(
            f"order {order}" + " out of range" * (not is_in_range), got, mp.nstr(expected, 17)
        )


def _in_sympy(formula):
    """None if SymPy refuses it, or finds it infinite or complex everywhere."""
    inputs = {name: sp.Symbol(name, real=True) for name in formula.inputs}
    with contextlib.suppress(TypeError, ValueError):
        output = sp.sympify(formula.value(IN_SYMPY, inputs))
        if not output.has(sp.nan, sp.zoo, sp.oo, -sp.oo, *[sp.I] * (not formula.is_complex)):
            # SymPy may expand a real part beyond recognition.
            is_complex = formula.is_complex and Complexity(lambda _: False)(output)
            return inputs, sp.re(output, evaluate=False) if is_complex else output
    return None


def _functions(formula):
    inputs = {name: sg.array(name, (3,) * (name in "ab")) for name in formula.inputs}
    given = (formula.is_sympy and _in_sympy(formula)) or (inputs, formula.value(IN_NUMPY, inputs))
    f = derivative = sg.function(*given)
    wrt = formula.wrt[0] if "grad grad" in formula.mode else formula.wrt
    for method in formula.mode.split():
        derivative = getattr(derivative, method)(wrt)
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
    reference = _Reference(formula, point)
    if not agrees:
        if formula.is_sympy and not is_finite(reference.centre.value):
            return  # SymPy simplifies, as `exp(log(x))`.
        yield f"value {reference.verdict(value, [])}"
    if math.isfinite(value):
        got, directions = _derivative(formula, derivative, point, rng)
        if not directions:
            return
        try:
            yield f"derivative {reference.verdict(got, directions)}"
        except MismatchError:
            # Within a tolerance that guards a 0/0, the derivative may be the other branch's.
            other = dataclasses.replace(formula, text=formula.text.replace("< 1e-8", "< 0"))
            # It may also be the limit in an input that is not differentiated by.
            whole = _Reference(dataclasses.replace(other, wrt=formula.inputs), point)
            limit = whole.limit(directions)
            is_limit = limit and _is_close(got, limit[0], 10 * limit[1])
            verdict = "right" if is_limit else _Reference(other, point).verdict(got, directions)
            yield f"derivative {verdict}"
