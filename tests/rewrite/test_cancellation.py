"""Differences of nearly equal values keep their digits, and so do their derivatives."""

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from sympy import LambertW, erf, exp, log, loggamma, sin, sqrt

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from symgrad.functions.table import apply
from symgrad.rewrite.stable import stabilise
from tests.rewrite.exact import assert_right, beside

a, b, c, t, x = sp.symbols("a b c t x")
_GAPS = [0, 1e-10, -1e-3, 0.05, 0.3]


@pytest.mark.parametrize(
    "formula",
    [
        a / (a - b) * (exp(-b * t) - exp(-a * t)),
        (a * exp(-b * t) - b * exp(-a * t)) / (a - b),
        exp(-a * t) / (b - a) + exp(-b * t) / (a - b),
        (exp(-t * exp(a)) - exp(-t * exp(b))) / (exp(b) - exp(a)),
        t * (a - b) / log(a / b),
        t * (log(a) - log(b)) / (a - b),
        (a**t - b**t) / (a - b),
        (sin(a * t) - sin(b * t)) / (a**2 - b**2),
        (erf(a + t) - erf(b + t)) / (2 * a - 2 * b),
        t * (exp(a) - exp(b) - (a - b) * exp(b)) / (a - b) ** 2,
    ],
    ids=str,
)
def test_a_divided_difference_is_right_where_its_points_meet(formula):
    points = [(0.5 + gap, 0.5, 2.5) for gap in _GAPS]
    assert_right(formula, [a, b, t], points, rtol=2e-9, atol=1e-14)


@pytest.mark.parametrize(
    ("formula", "place"),
    [
        (log(x) / (x - 1) * a, 1),
        ((1 - x**a) / (1 - x), 1),
        ((exp(a * x) - exp(x)) / x, 0),
        (((1 + x) ** a - 1) / x, 0),
        (x / (1 - (1 + x) ** -a), 0),
        (exp(-log(1 + x * a) / x), 0),
    ],
    ids=str,
)
def test_so_is_a_quotient_whose_zeros_meet_at_a_number(formula, place):
    assert_right(formula, [x, a], [(place + gap, 3.5) for gap in _GAPS], rtol=2e-9, atol=1e-14)


def _negative_binomial(size, p):
    return loggamma(size + 3) - loggamma(size) + size * log(p) + 3 * log(1 - p)


_FRANK = (1 - exp(-x)) - (1 - exp(-x * a)) * (1 - exp(-x / 4))


@pytest.mark.parametrize(
    "formula",
    [
        (1 + x * a) ** (-1 / x - 1),
        (2 + 1 / x) * log(a**-x + 4**x - 1),
        log(x * (1 - exp(-x)) * exp(-a * x) / _FRANK**2) + 1,
        log(x) - log(exp(a * x) - 1),
        _negative_binomial(1 / x, 1 / (1 + a * x)),
        ((a + x) ** 3 - a**3) / x,
        (2 + 1 / x) * log(exp(100 * x) + a**-x - 1),
    ],
    ids=str,
)
def test_a_family_is_right_close_to_its_limiting_member(formula):
    exact, points = sp.lambdify([x, a], formula, "mpmath"), [0, 1e-9, 1e-6, 1e-3, 0.02]
    f = sg.function([x, a], formula)
    for order in range(3):
        program = f._definition.program
        found = [evaluate(program.outputs, dict(zip(program.inputs, (p, 0.75))))[0] for p in points]
        expected = [beside(exact, (point, 0.75), (order, 0)) for point in points]
        assert_allclose(found, expected, rtol=1e-8)
        f = f.grad(x)


def test_so_are_scipys_negative_binomial_and_a_sum_over_data():
    counts, z = np.array([0.0, 1, 3, 3, 7]), np.array([0.3, 1.5, 0.7, 2.2, 0.1])

    def ours(t):
        spread = stats.nbinom.logpmf(counts, 1 / t, 1 / (1 + 2 * t))
        return np.sum(spread) + (1 + 1 / t) * np.sum(np.log1p(t * z))

    def exact(t):
        tails = [mp.loggamma(1 / t + k) - mp.loggamma(1 / t) + k * mp.log(2 * t) for k in counts]
        spread = mp.fsum(tails) - (5 / t + counts.sum()) * mp.log1p(2 * t)
        return spread + (1 + 1 / t) * mp.fsum(mp.log1p(t * own) for own in z)

    second = sg.hessian(ours)
    for point in 1e-10, 1e-6, 0.1:
        assert second(point) == pytest.approx(beside(exact, [point], [2]), rel=1e-9)


def test_a_series_is_kept_behind_a_kink():
    assert_right(sin(sp.Min(x, 1)) / sp.Min(x, 1), [x], [(1e-7,)])


def _kalman(steps):
    mean, variance, total = g.ZERO, g.ONE, g.ZERO
    for k in range(steps):
        variance += g.variable("q")
        miss, spread = np.sin(k).item() - mean, variance + g.variable("r")
        mean += variance / spread * miss
        variance -= variance * variance / spread
        total += apply("log", spread) + miss * miss / spread
    return total


def _doubling(steps):
    total = product = 1 / (g.variable("q") - g.variable("r"))
    for _ in range(steps):
        total, product = total + total, product * product
    return (total + product) * apply("sin", g.variable("q") - g.variable("r"))


@pytest.mark.parametrize("recursion", [_kalman, _doubling])
def test_a_recursion_that_is_written_out_stays_small(recursion):
    formula = recursion(25)
    assert len(g.walk(stabilise([formula]))) < 4 * len(g.walk([formula]))


def test_any_two_of_three_rates_may_agree():
    rates = [a, b, c]
    chain = sum(exp(-k * t) / sp.prod([m - k for m in rates if m != k]) for k in rates)
    points = [(1, 1, 3, 2), (3, 1 + 1e-9, 1, 2), (1 - 1e-6, 2, 1, 2), (1, 2, 3, 2)]
    assert_right(chain, [a, b, c, t], points, order=1)


def test_a_fitted_model_is_right_close_to_equal_rates():
    def concentration(p, t):
        absorption, elimination = p[0], p[1] / p[2]
        decays = np.exp(-elimination * t) - np.exp(-absorption * t)
        return absorption / p[2] / (absorption - elimination) * decays

    times, p = np.linspace(0, 20, 19), [0.5 + 1e-10, 1.0, 2.0]
    with mp.workdps(60):
        model = lambda a, c, v, t: a / v / (a - c / v) * (mp.exp(-c / v * t) - mp.exp(-a * t))
        orders = [(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0)]
        expected = [[float(mp.diff(model, (*p, t), n)) for n in orders] for t in times]
    got = sg.trace(concentration, p=3, t="n").jacobian("p")(p, times)
    assert_allclose(got, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        sqrt(x**2 + a) - x,
        sqrt(x**2 + a**2) - x,
        (-x + sqrt(x**2 - 4 * a)) / (2 * a),
        sqrt(4 * x**2 + a) - 2 * x,
        sqrt(x + a) - sqrt(x),
        3 * log(x + a) - 3 * log(x) + 1 / x**2,
        (x + a) ** sp.Rational(1, 3) - x ** sp.Rational(1, 3),
        loggamma(x + a) - loggamma(x),
        log(x + 1) - log(x) + a / x**2,
        sp.atan(x + a) - sp.atan(x),
    ],
    ids=str,
)
def test_two_values_of_a_function_that_levels_off(formula):
    points = [(far, 1.5) for far in (3, 60, 1e8)]
    assert_right(formula, [x, a], points, rtol=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        x / (a + x),
        b * x / (a + b * x),
        b * x**2 / (a + x) ** 2,
        x**b / (a**b + x**b),
        x**4 / (a**4 + x**4) * b,
        b * x / sqrt(a + x**2),
    ],
    ids=str,
)
def test_a_saturating_quotient_keeps_its_slopes(formula):
    assert_right(formula, [x, a, b], [(far, 1.5, 2.5) for far in (1e-9, 3.5, 1e9, 1e17)], rtol=1e-9)
    assert_right(formula, [x, a, b], [(1e5, 1e-3, 2.5)], 1, 1e-4, dtype=np.float32, atol=1e-30)


def test_lambert_w_of_an_exponential():
    points = [(v, 1e-9) for v in (-1, 0.5, 1.2, 5, 12, 20, 1e4)]
    assert_right(LambertW(a * exp(40 * x)), [x, a], points)


@pytest.mark.parametrize("formula", [x / (exp(x) - 1), sin(x) / x, log(1 + x) / x], ids=str)
def test_a_series_is_as_long_as_the_order_needs(formula):
    f, points = sg.function([x], formula), [1e-30, 0.3, 0.6, 1.5, 3.5, 7.0]
    for order in range(1, 19):
        f = f.grad(x)
        if order in (3, 12, 18):
            with mp.workdps(120):
                exact = sp.lambdify(x, formula, "mpmath")
                expected = [float(mp.diff(exact, point, order)) for point in points]
            assert_allclose(f(points), expected, rtol=1e-6, atol=1e-20)
