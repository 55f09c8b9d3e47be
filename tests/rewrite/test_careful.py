"""Infinite or zero data, and numbers out of range: the careful program gives the true results."""

import math

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from numpy import inf
from numpy.testing import assert_allclose
from scipy import special
from sympy import atan, erf, erfc, exp, log, sqrt, tanh

import symgrad as sg
from tests.rewrite.exact import assert_right, beside

a, b, t, x = sp.symbols("a b t x")
_CDF = lambda z: erfc(-z / sqrt(2)) / 2


@pytest.mark.parametrize(
    ("formula", "ends"),
    [
        (log(_CDF((t - a) / b)), [inf]),
        (_CDF((t - a) / b), [inf, -inf]),
        (atan((t - a) / b), [inf, -inf]),
        (tanh(a * t + b), [inf, -inf]),
        (1 / (1 + exp(-b * (t - a))), [inf, -inf]),
        (exp(-((t / a) ** b)), [0, inf]),
        (1 / (1 + (t / a) ** b), [0, inf]),
        (1 / (1 + (a / t) ** b), [0, inf]),
        (_CDF((log(t) - a) / b), [0, inf]),
        (1 / (1 + exp(b * log(t / a))), [0, inf]),
        (1 / (1 + exp(b * (log(t) - log(a)))), [0, inf]),
        (exp(-a * b / t), [0, inf]),
        (erf(a / sqrt(4 * b * t)), [0, inf]),
        (_CDF((log(a) - b**2 * t / 2) / (b * sqrt(t))), [0]),
        (sqrt(a * t + b * t**2), [0]),
        (exp((b - 1) * log(t) - a * t + b * log(a)), [0]),
    ],
    ids=str,
)
def test_a_term_that_is_constant_has_no_derivatives(formula, ends):
    f = sg.function([a, b, t], formula)
    point = 1.5, 2.5, np.array([*ends, 0.75])
    for derivative in (f.grad([a, b]), f.hessian([a, b])):
        assert not derivative(*point)[:-1].any()
    exact = sp.lambdify([a, b, t], formula, "mpmath")
    expected = [beside(exact, (1.5, 2.5, 0.75), orders) for orders in [(1, 0, 0), (0, 1, 0)]]
    assert_allclose(f.grad([a, b])(*point)[-1], expected, rtol=1e-12)


@pytest.mark.parametrize(
    "code",
    [
        lambda a, b, t: special.gammainc(a, b * t),
        lambda a, b, t: special.gammaincc(a, t / b),
        lambda a, b, t: special.betainc(a, b, np.minimum(t, 1)),
    ],
)
def test_nor_has_a_distribution_function_at_its_ends(code):
    f, point = sg.trace(code, a=(), b=(), t=()), (0.6, 1.5, [0, inf])
    assert not np.any(f.grad(("a", "b"))(*point))
    assert not np.any(f.hessian(("a", "b"))(*point))


def test_each_target_of_a_derivative_has_its_own_constant_terms():
    assert sg.function([a, b, t], _CDF((log(t) - a) / b)).grad()(1, 2, 0)[:2] == (0, 0)
    assert sg.function([a, x], exp(-a / x)).grad()(2, 0) == (0, 0)
    assert sg.function([a, b, x], 1 / (1 + exp(b * log(x / a)))).grad()(2, 3, 0) == (0, 0, 0)
    assert list(sg.function([[a, x]], sqrt(a * x)).grad()([2, 0])) == [0, inf]


def test_constant_terms_in_loops_sparse_results_and_called_derivatives():
    def cdf(p, upper):
        return special.ndtr((upper - p[0]) / p[1])

    p, upper = np.array([0.25, 1.5]), np.array([1.0, inf])
    density = math.exp(-0.125) / math.sqrt(2 * math.pi)
    row = np.array([-density / 1.5, -density / 3])
    f = sg.trace(cdf, p=2, upper="n")
    assert_allclose(f.jvp("p")(p, upper, [1, 1]), [row.sum(), 0])
    assert not f.jacobian("p").jacobian("p").jacobian("p")(p, upper)[1].any()
    assert_allclose(f.jacobian("p", sparse=True)(p, upper).toarray(), [row, [0, 0]])
    looped = sg.trace(
        lambda p, upper: sg.scan(lambda c, u: (c + cdf(p, u), None), 0.0, upper)[0], p=2, upper="n"
    )
    assert_allclose(looped.grad("p")(p, upper), row)
    assert_allclose(looped.hessian("p")(p, upper), looped.hessian("p")(p, upper[:1]))
    step = sg.trace(lambda p: p - looped.grad("p")(p, upper), p=2)
    assert_allclose(step(p), p - row)
    assert_allclose(looped.grad("p").batch("p")([p, p], upper), [row, row])


def test_impossible_states_of_a_chain_in_log_space():
    moves = np.array([[0, 0, -inf], [-inf, 0, 0], [-inf, -inf, 0]])

    def last(x, total=lambda v: np.log(np.sum(np.exp(v), axis=0))):
        state = np.array([0, -inf, -inf]) + x
        for k in range(3):
            state = total(state[:, None] + moves) + (k + 1) * x
        return state[2]

    def exact(*x):
        paths = [(0, 0, 1, 2), (0, 1, 1, 2), (0, 1, 2, 2)]
        return mp.log(sum(mp.exp(sum(max(k, 1) * x[s] for k, s in enumerate(p))) for p in paths))

    point = (-0.5, 0.25, -1.0)
    expected = [float(mp.diff(exact, point, tuple(row))) for row in np.eye(3, dtype=int)]
    assert_allclose(sg.trace(last, x=3).grad()(point), expected)
    by_scipy = lambda x: last(x, lambda v: sg.logsumexp(v, axis=0))
    assert_allclose(sg.trace(by_scipy, x=3).grad()(point), expected)


def test_a_zero_cotangent_tangent_or_weight_contributes_nothing():
    f, v = sg.trace(np.sqrt, x="n"), [0.0, 4]
    assert list(f.vjp()(v, [0, 1])) == list(f.jvp()(v, [0, 1])) == [0, 0.25]
    weighted = sg.trace(lambda x: np.array([0.0, 3]) @ np.cbrt(x), x=2)
    assert_allclose(weighted.grad()([0, 8]), [0, 0.25])
    assert_allclose(weighted.hessian()([0, 8]), [[0, 0], [0, -1 / 48]])
    assert f.vjp().jacobian("cotangent")([4.0], [0.0]) == 0.25


@pytest.mark.parametrize(
    ("code", "slope"),
    [
        (lambda x: np.sqrt(x) * np.sqrt(x), 1),
        (lambda x: np.cbrt(x) ** 3, 1),
        (lambda x: np.cbrt(x**3), 1),
        (lambda x: np.exp(np.log(x)), 1),
        (lambda x: np.sin(np.sqrt(x)) * np.sqrt(x), 1),
        (lambda x: np.sqrt(np.abs(x)), math.nan),
        (lambda x: x * np.log(x), -inf),
    ],
)
def test_a_zero_that_is_no_constant_annuls_nothing(code, slope):
    got = sg.trace(code).grad()(0.0)
    assert math.isnan(got) or got == slope


def test_an_infinite_mixed_derivative_is_not_zero():
    f = sg.function([x, a], sqrt(a * x))
    for got in (f.grad(a).grad(x)(0, 2), f.grad(x).grad(a)(0, 2), f.hessian([x, a])(0, 2)[0, 1]):
        assert not math.isfinite(got)
    assert f.hessian(a)(0, 2) == 0


@pytest.mark.parametrize(
    ("formula", "points"),
    [
        (
            sqrt(a**2 + b**2),
            [(3e200, 4e200), (3e-200, 4e-200), (3e120, 4e120), (1e-160, 0.0 + 2e-160)],
        ),
        (a / sqrt(a**2 + 2 * b**2), [(3e160, 4e160)]),
        (sqrt(1 + a**2 + b**2), [(1e200, 2e200)]),
        (a**200 / (b**200 + a**200), [(100, 101), (1e-3, 1.01e-3), (10, 10.1)]),
        (a**b / (1000**b + a**b), [(1001, 120.5)]),
        (sp.LambertW(exp(a) + exp(b)), [(800, 801)]),
        (log(exp(a) * (1 + exp(b)) + exp(2 * a) / b), [(-900, 2)]),
    ],
    ids=str,
)
def test_a_result_in_range_is_right_whatever_lies_on_the_way(formula, points):
    assert_right(formula, [a, b], points, rtol=1e-7, atol=1e-305)


def _mass(low, high):
    return mp.ncdf(high) - mp.ncdf(low) if high < 0 else mp.ncdf(-low) - mp.ncdf(-high)


@pytest.mark.parametrize(
    ("formula", "exact", "points"),
    [
        (
            log(_CDF(a) - _CDF(b)),
            lambda a, b: mp.log(_mass(b, a)),
            [(-48, -48.1), (40.1, 40), (-38.2, -38.3)],
        ),
        (
            exp(-(a**2) / 2) / (_CDF(b + 1) - _CDF(b)),
            lambda a, b: mp.exp(-(a**2) / 2) / _mass(b, b + 1),
            [(40.5, 40)],
        ),
        (log(sp.uppergamma(a, b) / sp.gamma(a)), None, [(2.5, 900)]),
        (log(sp.lowergamma(a, b) / sp.gamma(a)), None, [(400.5, 3)]),
        (
            log(sp.betainc_regularized(a, 3.5, 0, b)),
            lambda a, b: mp.log(mp.betainc(a, 3.5, 0, b, regularized=True)),
            [(300.5, 0.01)],
        ),
    ],
    ids=["interval", "truncated", "upper gamma", "lower gamma", "beta"],
)
def test_the_far_tails_of_distributions(formula, exact, points):
    assert_right(formula, [a, b], points, 2 if formula.has(erfc) else 1, 1e-8, exact=exact)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f", 1e19), ("f", 1e-24), ("d", 1e170), ("d", 1e-170)]
)
def test_norms_and_deviations_of_any_size(dtype, scale):
    unit = np.array([3.0, 4, 12])
    v = (unit * scale).astype(dtype)
    value, slope = sg.trace(np.linalg.norm, x="n").value_and_grad()(v)
    assert_allclose([value / scale, *slope], [13, *(unit / 13)], rtol=1e-6)
    value, slope = sg.trace(lambda x: np.std(x), x="n").value_and_grad()(v)
    expected = [unit.std(), *((unit - unit.mean()) / (3 * unit.std()))]
    assert_allclose([value / scale, *slope], expected, rtol=1e-6)


@pytest.mark.parametrize("level", [-2000.0, 2000.0])
def test_the_log_of_a_running_sum_of_exponentials(level):
    v = level + np.array([0.5, -1, 3, 900])
    f = sg.trace(lambda v: np.log(np.cumsum(np.exp(v))), v="n")
    logs = np.logaddexp.accumulate(v)
    assert_allclose(f(v), logs, rtol=1e-14)
    assert_allclose(f.jacobian()(v), np.exp(np.where(np.tri(4), v - logs[:, None], -inf)), 1e-11)


def test_a_long_product_of_probabilities():
    moves, seen = np.array([[0.9, 0.1], [0.2, 0.8]]), np.full((2000, 2), 0.01)

    def log_likelihood(scale):
        forward = lambda alpha, row: (alpha @ moves * (row * scale), None)
        return np.log(np.sum(sg.scan(forward, np.array([0.5, 0.5]), seen)[0]))

    value, slope = sg.trace(log_likelihood).value_and_grad()(2.0)
    assert_allclose([value, slope], [2000 * math.log(0.02), 1000])


def test_a_poisson_likelihood_whose_mean_underflows():
    f = sg.trace(lambda x: np.sum(special.xlogy([3.0, 0], np.exp(x)) - np.exp(x)), x=2)
    value, slope = f.value_and_grad()([-800, 1])
    assert_allclose([value, *slope], [-2400 - math.e, 3, -math.e])


@pytest.mark.parametrize(
    ("v", "w"),
    [
        ([400, -400], [1e-200, 1e200]),
        ([400, -400], [1e-100, 1e300]),
    ],
)
def test_a_weighted_sum_of_exponentials_drops_no_term(v, w):
    f = sg.trace(lambda v, w: np.log(np.sum(w * np.exp(v))), v="n", w="n")
    with mp.workdps(500):
        expected = float(mp.log(sum(mp.mpf(c) * mp.exp(e) for e, c in zip(v, w))))
    assert f(v, w) == pytest.approx(expected, rel=1e-14)


def test_the_careful_program_runs_under_numba():
    numba = pytest.importorskip("numba")
    kernel = sg.function([a, t], _CDF(t / a)).grad(a).kernel
    assert numba.njit(lambda: kernel(2.0, inf))() == 0


@pytest.mark.parametrize(
    "code",
    [
        lambda v: np.arctan2(0 - v, -1),
        lambda v: 1 / (v + 0),
        lambda v: 1 / sum([v, v]),
        lambda v: np.copysign(1, 0.0 - v),
        lambda v: 1 / ((v > 1) * v),
        lambda v: (v > 0) * v,
        lambda v: (v[::-1] > 0) * np.exp(v),
        lambda v: (np.arange(5) < 1) * (2 * v),
        lambda v: np.heaviside(v[::-1], 0) * np.exp(v),
    ],
)
def test_zeros_keep_their_signs_and_masks_hide_no_nan(code):
    v = np.array([0.0, -0.0, -1, np.nan, 2])
    with np.errstate(all="ignore"):
        assert_allclose(sg.trace(code, v=5)(v), code(v))


@pytest.mark.parametrize("code", [lambda v: (v > 0) * v, lambda v: (v[::-1] > 0) * np.exp(v)])
def test_masks_hide_no_nan_from_a_derivative(code):
    v = np.array([0.0, -1, np.nan, np.nan, 2])
    f = sg.trace(lambda w, v: np.sum(w * code(v)), w="n", v="n")
    assert_allclose(f.grad("w")(np.ones(5), v), code(v))


@pytest.mark.parametrize("p", [np.array([1e200, 1e160, 1e-200, 2]), np.float32([1e-25, 1e22])])
def test_the_curvature_of_a_logarithm_may_leave_the_range_on_the_way(p):
    entropy = sg.trace(lambda p: np.sum(p * np.log(3 * p)), p="n")
    assert_allclose(entropy.hvp()(p, np.ones_like(p)), 1 / p, rtol=1e-6)
