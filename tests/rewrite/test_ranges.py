"""Results in range come out right though a part of the formula overflows, underflows or is 0."""

import mpmath
import numpy as np
import pytest
import scipy.special as sc
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sympy import besseli, cosh, erf, erfc, exp, gamma, log, sinh, sqrt, tanh

import symgrad as sg
from symgrad.frontend.sympy import from_sympy
from symgrad.rewrite.stable import stabilise

x, y, z = symbols = sp.symbols("x y z", real=True)
i, n = sp.symbols("i n", integer=True)
data = sp.IndexedBase("data", shape=(n,))

#: A formula, and points (x, y, z): extreme ones, then an ordinary one.
FORMS = [
    (log(x**y * (1 - x) ** z), [(0.3, 2000, 3000), (0.3, 2, 3)]),
    (log(sinh(x)), [(800,), (0.5,)]),
    (log(abs(gamma(x))), [(300,), (-0.5,)]),
    (log(besseli(0, x)) - log(sp.besselk(1, y)), [(900, 800), (2, 3)]),
    (log(1 - tanh(x) ** 2), [(-800,), (15,), (0.5,)]),
    (x * (1 + tanh(x)), [(-30,), (2,)]),
    (1 / (1 + 10 ** (y * x)), [(200, 2), (-20, 1), (0.5, 2)]),
    (log(1 + 2**x), [(2000,), (-80,), (1,)]),
    ((1 + x) ** y - 1, [(1e-12, 3.5), (2, 3)]),
    (x**y * exp(-x) / gamma(y + 1), [(210, 200), (900, 800), (2, 3)]),
    (sp.binomial(z, y) * x**y * (1 - x) ** (z - y), [(0.3, 950, 3000), (0.3, 2, 5)]),
    (gamma(x + sp.S.Half) / gamma(x), [(1e10,), (201,), (170,), (2,)]),
    (gamma(x + y) / gamma(x) / gamma(y + 1), [(1e9, 3), (210, -60.5), (2, 3)]),
    (x**200 * exp(-x) / sp.factorial(200), [(190,), (20,)]),
    (log(x**200 * exp(-x) / sp.factorial(200)), [(190,), (1,)]),
    (y / cosh(x) ** 2, [(800, 2), (1, 2)]),
    (y / gamma(x), [(200, 2), (-1.5, 2)]),
    (sinh(x * y) / sinh(x), [(-800, 0.75), (2, 0.5)]),
    (besseli(1, x) / besseli(0, x), [(800,), (2,)]),
    (exp(-x) * besseli(0, x), [(800,), (2,)]),
    (exp(x**2) * erfc(x), [(30,), (2,)]),
    (exp(-(x**2) / 2) / erfc(x / sqrt(2)), [(50,), (-2,)]),
    (y * exp(-exp(-x)), [(-712, 2), (1, 2)]),
    (log(erf(y) - erf(x)), [(7, 8), (-8, -7), (-1e-9, 1e-9)]),
    (z * erfc(x) - z * erfc(y), [(-8, -7, 2), (7, 8, 2)]),
    (1 / (1 + exp(-y)) - 1 / (1 + exp(-x)), [(50, 51), (-1, 2)]),
]


@pytest.mark.parametrize(("expr", "points"), FORMS, ids=[str(expr) for expr, _ in FORMS])
def test_a_form_and_its_gradient_keep_their_digits(expr, points):
    [stable] = stabilise([from_sympy(expr)])
    assert stabilise([stable]) == [stable]
    points = np.array([(*point, 1, 1)[:3] for point in points], float)
    value, gradient = sg.function(symbols, expr).value_and_grad(list(symbols))(*points.T)
    exact = sp.lambdify(symbols, expr, "mpmath")
    with mpmath.workdps(750 if expr.has(tanh) else 60):
        orders = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
        at = [[mpmath.mpf(v) for v in point] for point in points]
        expected = [[float(mpmath.diff(exact, p, order)) for order in orders] for p in at]
    assert_allclose(np.column_stack([value, gradient]), expected, rtol=1e-9, atol=1e-290)


@pytest.mark.parametrize(
    "expr",
    [
        x**y * exp(-x) / gamma(y + 1),
        log(x**y * z),
        gamma(x + y) / gamma(x),
        1 / (1 + 10 ** (y * x)),
        cosh(x * y) / cosh(x),
        exp(-((x / y) ** z)),
        exp(-exp(x)),
        x * (1 + tanh(x)),
        log(erf(y) - erf(x)),
        log(erfc(y) - erfc(x)),
        sp.Heaviside(y) * exp(x),
    ],
    ids=str,
)
def test_the_closed_form_is_the_textbook_one(expr):
    gradient = sg.function(symbols, expr).grad(x)
    assert gradient.check().proved
    assert not gradient.to_sympy().has(sp.Piecewise, sp.Abs)


def test_the_logarithm_of_a_likelihood_is_a_sum():
    def slope(density):
        likelihood = sp.Product(density, (i, 0, n - 1))
        return sg.function([data, x], log(likelihood)).value_and_grad(x)

    k = np.arange(2000.0) % 7
    normal = slope(exp(-((data[i] - x) ** 2) / 2) / sqrt(2 * sp.pi))
    value = -np.sum((k - 50) ** 2 + np.log(2 * np.pi)) / 2
    assert_allclose(normal(k, 50), [value, np.sum(k - 50)], rtol=1e-13)
    poisson = slope(x ** data[i] * exp(-x) / sp.factorial(data[i]))
    value = np.sum(k * np.log(2) - 2 - sc.gammaln(k + 1))
    assert_allclose(poisson(k, 2), [value, np.sum(k / 2 - 1)], rtol=1e-13)
    assert poisson.check().ok


def test_the_logarithm_of_a_product_keeps_its_domain():
    f = sg.trace(lambda a: np.log(np.prod(a, axis=1)), a=("m", "n"))
    rows = [[1e-200, 1e-200], [-2, -3], [-2, 3], [0, 3], [np.nan, 1]]
    assert_allclose(f(rows), [-400 * np.log(10), np.log(6), np.nan, -np.inf, np.nan])
    assert_array_equal(f(np.ones((1, 0))), [0])
    assert_allclose(f.vjp()([[-2, -4]], [1]), [[-0.5, -0.25]])


def test_the_logarithm_of_a_large_determinant_is_finite():
    A = sp.MatrixSymbol("A", n, n)
    f = sg.function([A], log(1 / sqrt(sp.Determinant(A)))).value_and_grad()
    value, gradient = f(np.eye(100) * 1e-8)
    assert_allclose(value, -50 * np.log(1e-8))
    assert_allclose(gradient, -0.5e8 * np.eye(100))
    batch = sg.trace(lambda a: np.log(np.linalg.det(a)), a=("k", "n", "n"))
    matrices = [1e200 * np.eye(2), [[0, 1], [1, 0]], np.ones((2, 2))]
    assert_allclose(batch(matrices), [400 * np.log(10), np.nan, -np.inf])


def test_logarithms_in_other_bases_are_stable_and_exact_at_powers():
    f = sg.trace(lambda v: (np.log10(1 + v), np.log2(1 + np.exp(v))), v="n")
    assert f([999.0])[0][0] == 3
    v = np.array([1e-20, 999.0, 2.0])
    assert_allclose(f(v), [np.log1p(v) / np.log(10), np.logaddexp(0, v) / np.log(2)], rtol=1e-14)


@pytest.mark.parametrize("power", [0.5, 1.0, 1.5, -0.5, -1.0])
def test_a_dose_of_zero_says_nothing_about_the_parameters(power):
    curves = [1 / (1 + (x / y) ** z), 1 / (1 + (y / x) ** z), sqrt(x * y * z**2)]
    slopes = sg.function(symbols, curves).jacobian([y, z])
    assert_array_equal(slopes(0, 2, power), np.zeros((3, 2)))
    traced = sg.trace(lambda d, c, h: np.sum(1 / (1 + (d / c) ** h)), d="n").hessian(["c", "h"])
    assert_allclose(traced([0, 3], 2, power), traced([3], 2, power))


def test_a_power_of_a_product_keeps_its_slopes_in_the_factor_that_is_zero():
    f = sg.function(symbols, (x / y) ** z)
    assert f.grad(x)(0, 2, [0.5, 1, 2]).tolist() == [np.inf, 0.5, 0]
    assert f.grad(x).grad(y)(0, 2, 1) == -0.25


def test_a_step_that_is_off_hides_the_other_factors():
    f = sg.function([x, y], sp.Heaviside(x) * (sqrt(x) + exp(-x / y)) * y)
    assert f.value_and_grad()(-900, 1) == (0, (0, 0))
    assert_allclose(f([0, 4, np.nan], 1), [0.5, 2 + np.exp(-4), np.nan])


@pytest.mark.parametrize(
    ("lower", "upper", "parameters", "points"),
    [
        (sc.gammainc, sc.gammaincc, (2.5,), [1e-20, 1, 80]),
        (sc.betainc, sc.betaincc, (0.01, 30), [1e-20, 0.9]),
        (sc.betainc, sc.betaincc, (3, 30), [1e-20, 0.9]),
    ],
)
def test_one_less_a_distribution_function_is_its_other_tail(lower, upper, parameters, points):
    def tails(t):
        return np.log(1 - lower(*parameters, t)), 1 - upper(*parameters, t)

    expected = np.log(upper(*parameters, points)), lower(*parameters, points)
    assert_allclose(sg.trace(tails)(points), expected, rtol=1e-12)
    slope = sg.trace(lambda t: tails(t)[0]).grad()(points[-1])
    near = np.log(upper(*parameters, points[-1] + np.array([-1e-6, 1e-6])))
    assert_allclose(slope, np.diff(near)[0] / 2e-6, rtol=1e-6)


def test_a_length_to_a_power_that_turns_out_even_is_smooth_at_zero():
    f = sg.function(symbols, (abs(x) / y) ** z)
    assert f.hessian(x)(0, 2, [2, 4]).tolist() == [0.5, 0]
    assert f.grad(x)(0, 2, [1, 2, 3]).tolist() == [0, 0, 0]
    assert f.grad(y)(0, 2, [0.5, 2]).tolist() == [0, 0]
    assert_allclose(f.hessian(x)(-3, 2, [2, 3]), [0.5, 2.25])
    assert f.grad(x).check().ok
    for code in (lambda v, p: np.linalg.norm(v) ** p, lambda v, p: np.sum(np.abs(v) ** p)):
        assert_array_equal(sg.trace(code, v="n").hessian("v")([0, 0], 2), 2 * np.eye(2))
