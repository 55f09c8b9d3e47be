"""Seeded sweeps of every routine, in all four variants, against mpmath."""

import functools
import itertools
import math
import sys

import mpmath
import numpy as np
import pytest
import scipy.special

from symgrad.functions import mathlib
from tests.functions.mathlib.evaluator import evaluate, libm, rounded

COUNT = 200
variants = pytest.mark.parametrize(
    ("single", "fused"), list(itertools.product([False, True], repeat=2))
)


def erfcx(x):
    if x > 1e6:
        return (1 - 1 / (2 * x * x)) / (x * mpmath.sqrt(mpmath.pi))
    return mpmath.erfc(x) * mpmath.exp(x * x) if x > -30 else mpmath.inf


def bounded(function, limit):
    """Beyond the limit the rounded result no longer changes, and mpmath would be slow."""
    return lambda x: function(min(max(x, -limit), limit))


EXACT = {
    **{
        name: getattr(mpmath, name)
        for name in ["log", "log1p", "sin", "cos", "tan", "atan", "atan2", "digamma"]
    },
    **{name: bounded(getattr(mpmath, name), 800) for name in ["exp", "expm1", "erf", "erfc"]},
    "erfcx": erfcx,
    "lgamma": mpmath.loggamma,
    "pow": mpmath.power,
}
#: Where a routine changes its formula, overflows, underflows or has a zero.
SEAMS = [
    *(0.3465735902799726, 0.5, 0.625, math.sqrt(0.5), 1.0, math.sqrt(2), math.sqrt(2) - 1),
    *(1.4616321449683623, 2.0, 6.0, 8.0, 20.0, 26.62, 27.2, 2.0**22, 2.0**30, 2.0**40, 2.0**53),
    *(
        88.72283905206835,
        103.97207708399179,
        708.3964185322641,
        709.782712893384,
        745.1332191019412,
    ),
]


class Sampler:
    def __init__(self, single):
        self.random = np.random.default_rng(7)
        self.single = single
        self.reach = 105 if single else 750

    def between(self, low, high):
        return self.random.uniform(low, high, COUNT)

    def signed(self, low, high):
        return self.random.choice([-1, 1], COUNT) * 2 ** self.between(low, high)

    def anywhere(self):
        return self.signed(-149, 128) if self.single else self.signed(-1074, 1024)

    def one(self, name):
        info = np.finfo(np.float32 if self.single else float)
        ends = np.array([info.smallest_subnormal, info.tiny, info.max], float)
        seams = np.outer(SEAMS, 1 + float(info.eps) * np.arange(-2, 3)).ravel()
        parts = [self.between(-limit, limit) for limit in (1, 3, 9, 30, self.reach)]
        parts += [self.anywhere(), self.signed(-60, 45), seams, -seams, ends, -ends]
        parts += [1 + self.signed(-53, -1), -1 + self.signed(-53, -1)]
        if name in ("sin", "cos", "tan"):
            parts += [np.rint(self.signed(0, top)) * (math.pi / 2) for top in (8, 22, 42)]
        x = rounded(np.concatenate(parts), self.single)
        if name in ("log", "lgamma", "digamma"):
            return [np.abs(x[x != 0])]
        return [x[x > -1] if name == "log1p" else x]

    def pow(self):
        # Bases near the ends of the reduced range, with the largest exponents, are the hardest.
        bases = [self.between(0.7, 0.72), self.between(1.4, 1.43), self.between(0, 9)]
        bases += [np.abs(self.anywhere()), 1 + self.signed(-22 if self.single else -51, -1)]
        powers = [self.between(-self.reach, self.reach) / np.log(base) for base in bases]
        bases.append(self.between(-9, 0))
        powers.append(np.rint(self.between(-30, 30)))
        return np.concatenate(bases), np.concatenate(powers)

    def atan2(self):
        x = self.anywhere() / 8
        rises = [self.between(-1, 1), self.anywhere(), x]
        runs = [self.between(-1, 1), self.anywhere(), x * self.signed(-3, 3)]
        y, x = (rounded(np.concatenate(part), self.single) for part in (rises, runs))
        return y[y != 0], x[y != 0]


@functools.cache
def sweep(name, single):
    sampler = Sampler(single)
    arguments = getattr(sampler, name)() if name in ("pow", "atan2") else sampler.one(name)
    arguments = [rounded(argument, single) for argument in arguments]
    with mpmath.workprec(120):
        return arguments, [EXACT[name](*map(mpmath.mpf, point)) for point in zip(*arguments)]


def ulps(value, exact, single):
    nearest = float(rounded(float(exact), single))
    if not (math.isfinite(nearest) and math.isfinite(value)):
        return 0 if value == nearest else math.inf
    digits, least = (24, -149) if single else (53, -1074)
    unit = max(mpmath.frexp(exact)[1] - digits, least) if exact else least
    return float(mpmath.ldexp(abs(float(value) - exact), -unit))


@variants
@pytest.mark.parametrize("name", sorted(mathlib.ROUTINES - {"exponent", "scaled"}))
def test_routine_is_accurate_over_the_whole_range(name, single, fused):
    arguments, exact = sweep(name, single)
    values = evaluate(name, arguments, single, fused)
    errors = [ulps(value, wanted, single) for value, wanted in zip(values, exact)]
    limit = 1 if single else 12 if "gamma" in name else 2
    assert max(errors) <= limit, [argument[np.argmax(errors)] for argument in arguments]


@variants
@pytest.mark.parametrize(
    ("name", "exact"),
    [("digamma", mpmath.digamma), ("lgamma", lambda x: mpmath.log(abs(mpmath.gamma(x))))],
)
def test_gamma_functions_are_accurate_between_their_poles(name, exact, single, fused):
    sampler = Sampler(single)
    near_poles = np.rint(sampler.between(-12, -1)) + sampler.signed(-40, -1)
    x = [sampler.between(-12, 0), -np.abs(sampler.signed(-100, 12)), near_poles]
    x = rounded(np.concatenate(x), single)
    x = x[x != np.rint(x)]
    with mpmath.workprec(120):
        wanted = [float(exact(mpmath.mpf(point))) for point in x]
    tolerance = 2.0**-23 if single else 1e-14
    # Below 0 it is the C library's lgamma, and that of Windows loses digits beside a pole.
    slack = 1e-6 if (name, sys.platform) == ("lgamma", "win32") else 1e-14
    assert evaluate(name, [x], single, fused) == pytest.approx(wanted, rel=tolerance, abs=slack)


def special_values(single):
    info = np.finfo(np.float32 if single else float)
    sizes = [0, info.smallest_subnormal, 0.5, 1, 2, 2.5, 3, 1000, 1001, info.max, math.inf]
    sizes += [
        2.0**23 + 1,
        2.0**51 + 0.5,
        2.0**52 - 1,
        2.0**52 + 1,
        2.0**53 - 1,
        2.0**53 + 2,
        2.0**70,
    ]
    # The low bits of a NaN end up in the exponent of a scale.
    noisy = np.array([0x7FFF_FFFF_FFFF_FFFF, 0x7FF8_0000_0000_0801]).view(float)
    sizes = rounded([*map(float, sizes), math.nan, *noisy], single)
    return np.concatenate([sizes, -sizes])


@variants
@pytest.mark.parametrize("name", sorted(mathlib.ROUTINES - {"exponent", "scaled"}))
def test_zeros_infinities_and_nan_follow_the_c_library(name, single, fused):
    inputs, _ = mathlib.routine(name, single, fused)
    arguments = [axis.ravel() for axis in np.meshgrid(*[special_values(single)] * len(inputs))]
    with np.errstate(all="ignore"):
        if name in ("erfcx", "digamma"):
            wanted = getattr(scipy.special, name)(*arguments)
        else:
            wanted = libm(name, *arguments)
    wanted, values = rounded(wanted, single), evaluate(name, arguments, single, fused)
    least = float(np.finfo(np.float32 if single else float).smallest_subnormal)
    np.testing.assert_allclose(values, wanted, rtol=2e-7 if single else 1e-14, atol=least)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(values[numbers]), np.signbit(wanted[numbers]))
    clear = (np.abs(wanted) != least) | (sys.platform != "win32")  # Which rounds half of it up.
    np.testing.assert_array_equal(values[clear] == 0, wanted[clear] == 0)


@variants
@pytest.mark.parametrize(
    ("name", "arguments", "wanted"),
    [
        ("exp", [[0]], [1]),
        ("cos", [[0]], [1]),
        ("erfc", [[0, -30]], [1, 2]),
        ("erfcx", [[0]], [1]),
        ("erf", [[6, -1e30]], [1, -1]),
        ("expm1", [[-40, -1e30]], [-1, -1]),
        ("atan", [[1, math.inf]], [math.pi / 4, math.pi / 2]),
        ("atan2", [[0, 1, -2], [-1, 0, -2]], [math.pi, math.pi / 2, -3 * math.pi / 4]),
        ("pow", [[2, 2, -2, 4, 0.25], [10, -3, 3, 1.5, -0.5]], [1024, 0.125, -8, 8, 2]),
    ],
)
def test_familiar_values_are_exact(name, arguments, wanted, single, fused):
    np.testing.assert_array_equal(evaluate(name, arguments, single, fused), rounded(wanted, single))


@variants
def test_powers_that_fit_a_float_are_exact(single, fused):
    most = 2**24 if single else 2**53
    pairs = [(b, p) for b in range(-150, 150) for p in range(53) if abs(b**p) < most]
    values = evaluate("pow", list(zip(*pairs)), single, fused)
    assert values.tolist() == [b**p for b, p in pairs]


def test_a_number_splits_into_its_exponent_and_a_value_that_scales_back():
    x = np.array([5e-324, -3e-310, 2.0**-1022, 0.75, 1, -1e300, 1.7e308])
    exponents = evaluate("exponent", [x], False, True)
    assert list(exponents) == list(np.frexp(x)[1] - 1)
    assert list(evaluate("scaled", [x, -exponents], False, True)) == list(2 * np.frexp(x)[0])
    assert list(evaluate("scaled", [2 * np.frexp(x)[0], exponents], False, True)) == list(x)
    assert not evaluate("exponent", [np.array([0, np.inf, np.nan])], False, True).any()
    far = evaluate("scaled", [np.ones(2), np.array([1e30, -1e30])], False, True)
    assert list(far) == [np.inf, 0]
