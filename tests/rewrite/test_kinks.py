"""A smooth function has its true derivatives however it is spelled; a kink has their average."""

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from sympy import Abs, Eq, Heaviside, Max, Min, Piecewise, cos, exp, log, sign, sin, sqrt

import symgrad as sg
from tests.fuzz.python.checking import interpreting
from tests.rewrite.exact import assert_right

x, y, z = sp.symbols("x y z")
_R = sqrt(5) * Abs(x - y) / z

SMOOTH = [
    Max(x, 0) + log(1 + exp(-Abs(x))),
    Max(2 * x, 0) + log(1 + exp(-2 * Abs(x))),
    -Min(-x, 0) + log(1 + exp(-sqrt(x**2))),
    Piecewise((x, x > 0), (0, True)) + log(1 + exp(-Abs(x))),
    Piecewise((1 / (1 + exp(-Abs(x))), x >= 0), (exp(-Abs(x)) / (1 + exp(-Abs(x))), True)),
    Piecewise((x, x > 0), (0, True)) + Piecewise((x, x < 0), (0, True)),
    Piecewise((sin(x), x > 0), (sin(x), x < 0), (0, True)),
    sign(x) * Abs(x),
    sign(x) * (1 - exp(-2 * Abs(x))) / (1 + exp(-2 * Abs(x))),
    x * Heaviside(x) + log(1 + exp(-Abs(x))),
    x * Heaviside(x, 0) + log(1 + exp(-Abs(x))),
    Max(x, 0) ** 2 + Min(x, 0) ** 2,
    exp(Min(x, 0)) / (1 + exp(-Abs(x))),
    sin(Max(x, 0) + log(1 + exp(-Abs(x)))) ** 3,
    sp.tanh(Abs(x)) * Abs(x),
    log(sp.cosh(Abs(x))),
    sign(x) * Abs(sin(x)) + Abs(sp.tanh(Abs(x))) * sign(x),
    Piecewise((1, Eq(x, 0)), ((exp(x) - 1) / x, True)),
    Piecewise((sin(x) / x, sp.Ne(x, 0)), (1, True)),
    Piecewise((sin(Abs(x)) / Abs(x), Abs(x) > 0), (1, True)),
    sin(x) * x / Piecewise((1, Eq(x, 0)), (x, True)),
]


@pytest.mark.parametrize("formula", SMOOTH, ids=str)
def test_a_smooth_function_has_its_derivatives_at_the_kinks_of_its_parts(formula):
    assert_right(formula, [x], [(0,), (0.7,), (-0.7,)], atol=1e-14)


@pytest.mark.parametrize(
    ("formula", "point"),
    [
        (Max(x, y) + log(1 + exp(-Abs(y - x))) * z**0, (0.5, 0.5, 1)),
        (Max(x, y) * Min(x, y) * z, (2, 2, 3)),
        ((1 + _R + _R**2 / 3) * exp(-_R), (0.5, 0.5, 2)),
        ((1 + _R + 5 * (x - y) ** 2 / 3 / z**2) * exp(-_R), (0.5, 0.5, 2)),
        (exp(sum(Max(s, 0) + log(1 + exp(-Abs(s))) for s in (x, y, z, x + y))), (0, 0, 0)),
        (Piecewise((exp(x), Eq(x, y)), ((exp(x) - exp(y)) / (x - y), True)) * z, (1, 1, 2)),
        (Piecewise((log(y), Eq(x, 0)), ((y**x - 1) / x, True)) * z, (0, 3, 2)),
        (Piecewise((y, Eq(x, 1)), ((1 - x**y) / (1 - x), True)) * z, (1, 4.5, 2)),
    ],
    ids=str,
)
def test_so_has_one_of_several_variables(formula, point):
    assert_right(formula, [x, y, z], [point], atol=1e-13)


_S = x**2 + y**2 + z**2


@pytest.mark.parametrize(
    "formula",
    [
        (1 + sqrt(5 * _S) + 5 * _S / 3) * exp(-sqrt(5 * _S)),
        (1 + sqrt(3) * sqrt(_S)) * exp(-sqrt(3) * sqrt(_S)),
        Max(1 - sqrt(_S), 0) ** 4 * (4 * sqrt(_S) + 1),
        log(sp.cosh(sqrt(_S))),
        sqrt(_S) * sp.erf(sqrt(_S)),
        sqrt(_S) + 2 * log(1 + exp(-sqrt(_S))),
        sin(sqrt(_S)) * x / Piecewise((1, Eq(sqrt(_S), 0)), (sqrt(_S), True)),
        Piecewise(((1 - cos(sqrt(_S))) / _S, _S > 0), (sp.S.Half, True)),
    ],
    ids=str,
)
def test_an_even_function_of_a_length_is_smooth_at_the_origin(formula):
    assert_right(formula, [x, y, z], [(0, 0, 0), (0.1, 0.2, 0.3)], atol=1e-13)


@pytest.mark.parametrize(
    "formula", [Abs(x), Max(x, 0), Max(x, 0) ** 2, exp(Abs(x)), exp(Max(x, 2 * x))], ids=str
)
def test_a_true_kink_has_the_average_of_the_one_sided_derivatives(formula):
    assert_right(formula, [x], [(0,)], sides=(1, -1))


@pytest.mark.parametrize(
    ("formula", "slope"),
    [
        (Piecewise((x, x > 0), (0, True)), 0),
        (Piecewise((x, x >= 0), (0, True)), 1),
        (Piecewise((sqrt(Max(x, 0)), x > 0), (3 * x, True)), 3),
        (Piecewise((1 + Abs(x), x > 0), (3 * x, True)), 3),
        (Piecewise((0, Eq(x, 0)), (sqrt(x), True)), 0),
        (Piecewise((0, Eq(x, 0)), (x * log(Abs(x)), True)), 0),
        (Piecewise((5 + 2 * x, Eq(x, 0)), (x, True)), 2),
    ],
    ids=str,
)
def test_a_jump_or_an_infinite_slope_leaves_the_point_to_its_own_branch(formula, slope):
    assert sg.function([x], formula).grad()(0.0) == slope


def test_branches_that_meet_by_chance_keep_their_own_slopes_along_the_kink():
    zero_inflated = Piecewise(
        (log(x + (1 - x) * exp(-z)), Eq(y, 0)), (log(1 - x) + y * log(z) - z, True)
    )
    slopes = sg.function([x, y, z], zero_inflated).grad()(0.0, 0.0, 2.0)
    assert_allclose([slopes[0], slopes[2]], [np.expm1(2.0), -1])


X, T = np.array([[1.0, 2], [1, -1], [1, 3]]), np.array([1.0, 0, 1])
_TAIL = lambda u: np.log1p(np.exp(-abs(u)))


@pytest.mark.parametrize(
    "softplus",
    [
        lambda u: np.sum(np.maximum(u, 0) + _TAIL(u)),
        lambda u: np.sum(np.maximum(u, 0)) + np.sum(_TAIL(u)),
        lambda u: np.sum(np.where(u > 0, u, 0)) + np.sum(_TAIL(u)),
        lambda u: np.sum((u > 0) * u + _TAIL(-u)),
        lambda u: np.sum(np.clip(u, 0, None) + _TAIL(u)),
        lambda u: np.sum((u + abs(u)) / 2 + sg.name(_TAIL(u), "tail")),
        lambda u: np.sum(np.maximum(u, 0) + np.log1p(np.exp(-sg.name(abs(u), "size")))),
        lambda u: np.sum(u * np.heaviside(u, 1) + _TAIL(u)),
        lambda u: np.sum(np.maximum(u, 0) + np.log1p(np.exp(np.copysign(u, -1)))),
        lambda u: -np.sum(np.log(np.where(u <= 0, 1, np.exp(-abs(u))) / (1 + np.exp(-abs(u))))),
        lambda u: sg.scan(lambda c, v: (c + np.maximum(v, 0) + _TAIL(v), None), 0.0, u)[0],
    ],
)
def test_logistic_regression_has_its_derivatives_at_zero_weights(softplus):
    f = sg.trace(lambda w, X, t: softplus(X @ w) - t @ (X @ w), w="d", X=("n", "d"), t="n")
    w, v, hessian = np.zeros(2), np.array([1.0, 2]), X.T @ X / 4
    assert_allclose(f.grad("w")(w, X, T), X.T @ (0.5 - T))
    assert_allclose(f.hessian("w")(w, X, T), hessian)
    assert_allclose(f.hvp("w")(w, X, T, v), hessian @ v)


def test_every_route_to_a_second_derivative_agrees():
    f = sg.trace(lambda u: np.sum(np.maximum(u, 0) + _TAIL(u)), u=2)
    u, expected = np.array([0, 1.5]), np.diag([0.25, float(mp.diff(mp.sigmoid, 1.5))])
    assert_allclose(f.hessian(sparse=True)(u).toarray(), expected)
    assert_allclose(f.grad().jacobian()(u), expected)
    assert_allclose(sg.trace(lambda u: f.grad()(u), u=2).jacobian()(u), expected)
    assert_allclose(f.grad().jvp()(u, [1, 0]), expected[0])
    assert_allclose(f.grad().batch("u").jacobian()([u])[0, :, 0], expected)


def test_a_name_hides_no_curvature_and_keeps_its_gradient():
    f = sg.function([x], exp(sg.name(Abs(x), "r") ** 2) + 3 * sg.name(Abs(x), "r"))
    assert f.hessian(x)(0.0) == 2
    assert f.grad((x, "r"))(0.0) == (0, 3)
    f = sg.trace(lambda v: np.cos(sg.name(np.linalg.norm(v), "r")), v=2)
    assert_allclose(f.hessian("v")([0, 0]), -np.eye(2))


def test_the_edges_of_a_kink_are_those_that_were_written():
    f = sg.function([x], sg.name(Max(x, 0), "ramp") + sg.name(exp(-Abs(x)), "tail"))
    assert_allclose(list(f.grad(x, by_edge=True)(1.0).values()), [1, -np.exp(-1)])
    assert set(f.grad(x, by_edge=True)(1.0)) == {"ramp", "tail"}


def test_kinks_cancel_in_a_difference_from_zero():
    softplus = sg.trace(lambda u: np.maximum(0 - u, 0) + np.log1p(np.exp(-abs(0 - u))))
    assert softplus.hessian()(0.0) == 0.25


@pytest.mark.parametrize("size", [2, "n"])
def test_the_extremes_of_an_array_cancel_at_a_tie(size):
    product = sg.trace(lambda p: p.max() * p.min(), p=size)
    assert_allclose(product.hessian()([1, 1]), [[0, 1], [1, 0]])
    total = sg.trace(lambda p: p.max() + np.log1p(np.exp(p.min() - p.max())), p=size)
    assert_allclose(total.hessian()([0, 0]), [[0.25, -0.25], [-0.25, 0.25]])


def test_they_do_in_each_row_and_where_three_tie():
    def products(a):
        high, low = a.max(1), a.min(1)
        return np.sum(high * low * (a.sum(1) - high - low))

    a = np.array([[2.0, 2, 2], [1, 3, 1], [5, 4, 5], [1, 2, 3]])
    hessian = sg.trace(products, a=("m", "n")).hessian()(a)
    for k, (p, q, r) in enumerate(a):
        assert_allclose(hessian[k, :, k], [[0, r, q], [r, 0, p], [q, p, 0]], atol=1e-14)


def test_a_maximum_that_cancels_across_a_sum_leaves_no_curvature_of_its_own():
    f = sg.trace(lambda p: np.sum((p - p.max()) * np.exp(p.max())) / np.exp(p.max()), p=2)
    assert_allclose(f.hessian()([1, 1]), 0, atol=1e-14)


def test_the_kink_of_a_table_cancels_against_another():
    f = sg.trace(lambda u: np.interp(u, [-9, 0, 9], [0, 0, 9]) + _TAIL(u))
    assert f.grad()(0.0) == 0.5 and f.hessian()(0.0) == 0.25


def _running_total(p):
    def step(carry, x):
        m = np.maximum(carry[0], x)
        return (m, carry[1] * np.exp(carry[0] - m) + np.exp(x - m)), None

    (m, total), _ = sg.scan(step, (p[0], 1.0), p[1:])
    return m + np.log(total)


def _shifted_total(p):
    m = np.maximum(np.maximum(p[0], p[1]), p[2])
    return m + np.log(np.sum(np.exp(p - m)))


@pytest.mark.parametrize("total", [_running_total, _shifted_total])
def test_a_shift_of_exponentials_cancels_across_a_loop_or_a_sum(total):
    assert_allclose(sg.trace(total, p=3).hessian()(np.zeros(3)), np.eye(3) / 3 - 1 / 9)


C = np.linspace(1, 2, 20)


def _iterated(u):
    for _ in range(30):
        u = 1.1 * np.sin(u)
    return u


@pytest.mark.parametrize(
    ("f", "slope", "curvature"),
    [
        (lambda u: np.sign(u) * np.sum(np.sin(C * abs(u))), 30, 0),
        (lambda u: np.copysign(_iterated(abs(u)), u), 1.1**30, 0),
        (lambda u: (1 if u > 0 else -1) * np.interp(abs(u / C[-1]), [0, 1, 2], [0, 4, 5]), 2, 0),
        (lambda u: (2 * (u > 0) - 1) * np.sin(abs(u)), 1, 0),
        (lambda u: np.copysign(1 - np.exp(-abs(u)), u), 1, 0),
        (lambda u: np.cos(_iterated(abs(u))), 0, -(1.1**60)),
        (lambda u: np.sum(abs((C - 1.4) * u)) ** 2, 0, 2 * abs(C - 1.4).sum() ** 2),
        (lambda u: np.log1p(np.sum(np.ptp(np.outer(C, [u, -u]), axis=1) ** 2)), 0, 8 * C @ C),
    ],
)
def test_kinks_cancel_across_sums_loops_integers_and_other_kinks(f, slope, curvature):
    with interpreting():
        assert_allclose([sg.grad(f)(0.0), sg.hessian(f)(0.0)], [slope, curvature], atol=1e-12)


def test_kinks_cancel_across_a_long_chain_and_a_factor_of_either_sign():
    u, k = sg.array("u"), sg.array("k")
    slope = sg.function([u, k], np.sign(u) * _iterated(_iterated(abs(k * u)))).grad(u)
    assert_allclose(slope(0.0, [2.0, -2.0]), 2 * 1.1**60)


def _relu(u):
    return np.maximum(u, 0)


@pytest.mark.parametrize(
    ("f", "slope", "curvature"),
    [
        (lambda u: _relu(_relu(u)) - _relu(_relu(-u)), 1, 0),
        (lambda u: _relu(np.expm1(2 * _relu(u))) + np.exp(-2 * abs(np.minimum(u, 0))), 2, 4),
        (lambda u: abs(np.where(u > 0, u, 0)) - np.maximum(abs(u), u) * (u < 0), 1, 0),
        (lambda u: np.sign(u) * abs(np.exp(-3 * u) - 1), 3, -9),
        (lambda u: np.where(np.exp(u) > 1, 1, -1) * abs(u), 1, 0),
        (lambda u: np.sum(np.sign(u) * abs((C + u) ** 2 - C**2)), 60, 40),
        (lambda u: np.sign(u) * np.linalg.norm(C * u), np.linalg.norm(C), 0),
        (lambda u: np.copysign(np.hypot(3 * u, 4 * u * np.exp(u)), u), 5, 6.4),
        (lambda u: np.clip(np.cos(u), -1, 1), 0, -1),
        (lambda u: np.clip(np.cos(u + np.pi), -1, 1), 0, 1),
        (lambda u: np.sum(_relu(1 - np.exp(-((C * u) ** 2)))), 0, 2 * C @ C),
        (lambda u: np.minimum(1 / (1 + u * u), 1) + _relu(np.cos(u) - 1), 0, -2),
    ],
)
def test_kinks_of_different_formulas_take_their_sides_together(f, slope, curvature):
    with interpreting():
        assert_allclose([sg.grad(f)(0.0), sg.hessian(f)(0.0)], [slope, curvature], atol=1e-12)


def test_a_kink_of_two_values_has_the_sides_of_their_difference():
    assert_right(sign(x - y) * Abs(log(x / y)) * z, [x, y, z], [(2, 2, 3)], atol=1e-14)


def test_a_ramp_of_a_ramp_is_a_ramp():
    assert sg.grad(lambda u: _relu(_relu(_relu(u))))(0.0) == 0.5


@pytest.mark.parametrize(
    ("f", "size"),
    [
        (lambda w: abs(w**2), 1),
        (lambda w: abs(w * w.conjugate()), 1),
        (lambda w: np.sum(abs((C + 1j) * w**2)), np.hypot(C, 1).sum()),
    ],
)
def test_the_modulus_of_a_square_is_smooth(f, size):
    with interpreting():
        hessian = sg.hessian(lambda p: f(p[0] + 1j * p[1]))(np.zeros(2))
    assert_allclose(hessian, 2 * size * np.eye(2))


def _by_argmax(p):
    others = np.arange(p.shape[-1]) != p.argmax(-1)[..., None]
    top = p.max(-1, keepdims=True)
    return np.sum(top[..., 0] + np.log1p(np.sum(others * np.exp(p - top), -1)))


def _by_sorting(p):
    low = p.min(-1, keepdims=True)
    return np.sum(low[..., 0] + np.log1p(np.sum(np.exp(np.sort(p)[..., 1:] - low), -1)))


@pytest.mark.parametrize("total", [_by_argmax, _by_sorting])
@pytest.mark.parametrize("p", [np.zeros(3), np.array([[1.0, 0, 1], [2, 2, 5]]), np.ones(20)])
def test_an_extreme_is_the_entry_that_argmax_or_a_sort_picks(total, p):
    with interpreting():
        assert_allclose(sg.grad(total)(p), np.exp(p) / np.exp(p).sum(-1, keepdims=True))
