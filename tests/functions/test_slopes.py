"""Local slopes: what SymPy derives, and the conventions where there is no derivative."""

import math

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.functions import make
from symgrad.functions.slopes import derived, slope
from tests.functions.kernels import X, Y, Z, computed, d

inf, nan = math.inf, math.nan


def test_sympy_derives_the_slopes_that_a_row_leaves_out():
    assert slope(make("sin", X), 0) == (g.TRUE, make("cos", X))
    assert slope(make("cos", X * Y), 0) == (g.TRUE, -make("sin", X * Y))
    assert slope(make("airyai", X), 0) == (g.TRUE, make("airyaiprime", X))


def test_what_sympy_derives_uses_the_value_and_the_row_that_is_named_for_it():
    assert slope(make("exp2", X), 0)[1] is make("exp2", X) * g.real(sp.log(2))
    assert slope(make("sqrt", X), 0)[1] is (1 / make("sqrt", X)) * g.real(sp.S.Half)
    assert slope(make("asin", X), 0)[1] is 1 / make("sqrt", make("one_minus_square", X))
    assert slope(make("asinh", X), 0)[1] is 1 / make("hypot", X, 1)
    assert slope(make("atan2", Y, X), 1)[1] is -make("atan2_slope", Y, X)
    assert slope(make("saturation", X, Y, Z), 1)[1] is -g.powi(make("saturation", X, Y, Z), 2)


def test_a_slope_is_derived_though_the_caller_has_turned_off_sympys_evaluation():
    x = sp.Symbol("x")
    formula = sp.asin(x) * sp.log(1 + x) / x
    derived.cache_clear()
    with sp.evaluate(False):
        curvature = sg.function([x], formula).hessian()(0.5)
    assert curvature == pytest.approx(float(formula.diff(x, 2).subs(x, 0.5)))


def test_a_nan_beside_them_costs_hyperbolic_functions_no_digits():
    # A NaN and a ratio of tails make the careful kernel run, in which these are exponentials.
    points = np.linspace(290, 350, 7)
    nodes = [d(make("tanh", X), X), d(make("sinh", 2 * X), X), d(make("cosh", -2 * X), X)]
    with mp.workdps(30):
        expected = [[mp.sech(x) ** 2, 2 * mp.cosh(2 * x), 2 * mp.sinh(2 * x)] for x in points]
    got = computed([*nodes, make("erfc", X) / make("erfc", X + 1)], np.append(points, nan))
    assert_allclose(got.T[:-1, :-1], np.array(expected, float), rtol=1e-15)


def test_both_slopes_of_a_quotient_share_one_reciprocal():
    assert slope(X / Y, 0)[1] is 1 / Y
    assert slope(X / Y, 1)[1] is -((X / Y) * (1 / Y))


@pytest.mark.parametrize("name", ["sign", "floor", "ceil", "trunc", "rint", "heaviside", "dirac"])
def test_a_step_has_no_slope(name):
    assert slope(make(name, X), 0) is None


def test_a_power_has_its_limits_at_a_zero_base_to_third_order():
    f = make("pow", X, Y)
    nodes = [d(f, X), d(f, X, X), d(f, X, X, X), d(f, Y), d(f, Y, Y), d(f, X, Y), d(f, Y, X)]
    at_zero = computed(nodes, 0.0, np.array([0, 0.5, 1, 2, 3, 3.5]))
    assert_array_equal(at_zero[0], [0, inf, 1, 0, 0, 0])
    assert_array_equal(at_zero[1], [0, -inf, 0, 2, 0, 0])
    assert_array_equal(at_zero[2], [0, inf, 0, 0, 6, 0])
    assert_array_equal(at_zero[3:5, 1:], 0)
    assert_array_equal(at_zero[5:, 3:], 0)
    # An exponent of 0 hides the slope in the base, but not how that changes with the exponent.
    assert_allclose(computed(nodes, 4.0, 0.0)[5:], 0.25)
    assert_allclose(computed(nodes, -1.5, 3.0)[:3], [6.75, -9, 6])
    assert_allclose(computed(nodes, 1e-200, 2.0)[0], 2e-200)


@pytest.mark.parametrize(("name", "sign"), [("maximum", 1), ("minimum", -1)])
def test_ties_share_equally_and_nan_reaches_every_argument(name, sign):
    x, y, z = (
        sign
        * np.array([[2, 2, 2], [2, 2, 1], [1, 3, 2], [nan, 1, 2], [1, nan, 2], [inf, inf, 0]]).T
    )
    two, three = make(name, X, Y), make(name, X, Y, Z)
    got = computed([d(two, X), d(two, Y), d(three, X), d(three, Y), d(three, Z)], x, y, z).T
    assert_array_equal(
        got[:, :2], [[0.5, 0.5], [0.5, 0.5], [0, 1], [nan, nan], [nan, nan], [0.5, 0.5]]
    )
    assert_allclose(
        got[:, 2:], [[1 / 3] * 3, [0.5, 0.5, 0], [0, 1, 0], [nan] * 3, [nan] * 3, [0.5, 0.5, 0]]
    )


def test_an_argument_that_loses_contributes_nothing_though_its_slope_is_infinite():
    root = make("sqrt", X)
    got = computed(
        [d(make("maximum", root, 1.0), X), d(make("maximum", root, 1.0, Y), X)], 0.0, 2.0
    )
    assert_array_equal(got, 0)


def test_lengths_have_slope_zero_at_zero():
    lengths = [make("abs", X), make("hypot", X, Y), make("norm_root", X * X + Y * Y)]
    assert_array_equal(computed([d(f, *[X] * n) for f in lengths for n in (1, 2)], 0.0, 0.0), 0)


def test_remainders_and_signs_have_the_slopes_of_their_pieces():
    x, y = np.array([[-7.5, 2], [7.5, -2], [7.5, 2], [1, 0.1]]).T
    nodes = [d(make(name, X, Y), z) for name in ("mod", "fmod", "copysign") for z in (X, Y)]
    ones = np.ones(4)
    expected = [ones, -(x // y), ones, [3, 3, -3, -9], np.sign(x * y), 0 * ones]
    assert_array_equal(computed(nodes, x, y), expected)
    assert_array_equal(
        computed([d(make("heaviside", X, Y), Y)], np.array([-1.0, 0, 1]), 0.3), [[0, 1, 0]]
    )


AT_ZERO = {
    "sinc": (make("sinc", X), mp.sinc),
    "exprel": (make("exprel", X), lambda x: mp.hyp1f1(1, 2, x)),
    "lambertw": (make("lambertw", X), mp.lambertw),
    "si": (make("si", X), mp.si),
    "shi": (make("shi", X), mp.shi),
    "j0": (make("jv", 0, X), lambda x: mp.besselj(0, x)),
    "j3": (make("jv", 3, X), lambda x: mp.besselj(3, x)),
    "i1": (make("iv", 1, X), lambda x: mp.besseli(1, x)),
    "jn": (make("spherical_jn", 1, X), lambda x: x / 3 * mp.hyp0f1(2.5, -x * x / 4)),
    "ellipk": (make("ellipk", X), mp.ellipk),
    "ellipe": (make("ellipe", X), mp.ellipe),
    "ellipkinc": (make("ellipkinc", 0.75, X), lambda m: mp.ellipf(0.75, m)),
    "ellipeinc": (make("ellipeinc", 0.75, X), lambda m: mp.ellipe(0.75, m)),
    "rgamma": (make("rgamma", X), mp.rgamma),
    "gammainc": (make("gammainc", 2, X), lambda x: 1 - mp.exp(-x) * (1 + x)),
    "lowergamma": (make("lowergamma", 2, X), lambda x: 1 - mp.exp(-x) * (1 + x)),
    "betainc": (make("betainc", 2, 1, X), lambda x: x * x),
    "binom": (make("binom", X, 45), lambda x: mp.fprod((x - k) / (k + 1) for k in range(45))),
}


@pytest.mark.parametrize(("f", "reference"), AT_ZERO.values(), ids=AT_ZERO)
def test_a_removable_singularity_has_its_limit_to_fourth_order(f, reference):
    points = [0.0, 3e-8, 1e-3]
    # SciPy's own binomial coefficient has 11 digits beside a zero.
    orders = range(1, 3) if f.op == "binom" else range(5)
    got = computed([d(f, *[X] * n) for n in orders], np.array(points))
    with mp.workdps(40):
        expected = [[float(mp.re(mp.diff(reference, x, n))) for x in points] for n in orders]
    assert_allclose(got, expected, rtol=2e-13, atol=1e-30)


def test_a_zero_weight_on_the_log_of_zero_has_slope_zero():
    f, h = make("xlogy", X, Y), make("xlog1py", X, Y - 1)
    assert_array_equal(computed([f, d(f, Y), d(f, Y, Y), h, d(h, Y)], 0.0, 0.0), 0)
    assert_array_equal(computed([d(f, Y, X)], 0.0, 4.0), 0.25)


def test_whole_arguments_of_quotients_of_gamma_have_slopes():
    n, k = np.array([[2, 5], [0, 3], [-5, 3], [7, 3], [4, 0]], float).T
    got = computed([d(make("binom", X, Y), X), d(make("poch", X, Y), X)], n, k)
    t = sp.Symbol("t")
    expected = [
        [float(sp.expand_func(f(t, int(b))).diff(t).subs(t, int(a))) for a, b in zip(n, k)]
        for f in (sp.binomial, sp.rf)
    ]
    assert_allclose(got, expected, rtol=1e-13)


def test_a_binomial_coefficient_has_slopes_on_and_beside_its_zeros():
    points = [(1e-9, 3), (-1e-9, 45), (300, 305), (3.3, -2), (3.3, -2 + 1e-9), (2.5, 4.5)]
    f = make("binom", X, Y)
    got = computed([d(f, X), d(f, Y)], *np.array(points, float).T)
    with mp.workdps(40):
        expected = [[float(mp.diff(mp.binomial, p, k)) for p in points] for k in [(1, 0), (0, 1)]]
    assert_allclose(got, expected, rtol=1e-12, atol=1e-40)


def test_two_infinite_arguments_of_logaddexp_tie():
    f = make("logaddexp", X, Y)
    got = computed([f, d(f, X), d(f, Y)], np.array([-inf, inf, -inf]), np.array([-inf, inf, 3]))
    assert_array_equal(got, [[-inf, inf, 3], [0.5, 0.5, 0], [0.5, 0.5, 1]])


def test_slopes_do_not_overflow_where_the_result_does_not():
    nodes = [
        d(X / Y, Y),
        d(make("atan2", X, Y), X),
        d(make("asinh", X), X),
        d(make("hypot", X, Y), X),
    ]
    got = computed(nodes, np.array([3e200, 3e-200]), np.array([4e200, 4e-200]))
    expected = [[-3e-200 / 16, -3e200 / 16], [4e-200 / 25, 4e200 / 25], [1e-200 / 3, 1], [0.6, 0.6]]
    assert_allclose(got, expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (make("jv", X, Y), "besselj cannot be differentiated in its order"),
        (make("polygamma", X, Y), "polygamma cannot be differentiated in its order"),
        (make("legendre", X, Y), "legendre cannot be differentiated in its degree"),
        (d(make("jacobi", X, Y, 1, 0.5), Y), "jacobi cannot be differentiated in its degree"),
    ],
)
def test_a_slope_without_a_formula_is_refused_only_when_asked_for(f, words):
    assert d(f, Y).dtype == g.REAL
    with pytest.raises(sg.UnsupportedError, match=words):
        d(f, X)
