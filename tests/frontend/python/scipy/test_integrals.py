"""Quadrature in the kernel. Cases share a kernel, and a number chooses among them."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import integrate, special

import symgrad as sg
from symgrad.frontend.solvers.quadrature import RULE

INF = np.inf


def smooth(p, case):
    def f(t):
        return [
            np.exp(p[1] * t) / (1 + t**2),
            np.sin(p[0] * t) / t,
            np.exp(-np.exp(p[0] * t) + p[1] * t),
            t ** (p[0] - 1) * np.exp(-p[1] * t),
            1 / np.sqrt(np.cos(t) - np.cos(p[0])),
            1 / np.sqrt(t + p[0]),
            1e-30 * np.exp(-((t - p[0]) ** 2)),
        ]

    a = np.array([-INF, p[1], 0, 0, 0, 0, -INF])[case]
    b = np.array([p[0], p[0] ** 2, INF, INF, p[0], 1, INF])[case]
    return integrate.quad(lambda t: np.array(f(t))[case], a, b, epsabs=1e-12, epsrel=1e-11)[0]


SMOOTH = sg.trace(smooth, p=2, case=sg.array("case", (), int)).value_and_grad("p")


@pytest.mark.parametrize(
    ("case", "p", "value", "slopes"),
    [
        (0, [0.5, 1.5], 1.1673187904237563, [1.6936000132901396, -0.0274984873051656]),
        (1, [1.5, 0.25], 1.471627771188745, [-0.7067693108614087, -1.4650901163441903]),
        (2, [1.5, 0.5], 0.17093665885915552, [-0.13259006590673925, 0.05589688000190672]),
        (3, [0.5, 2.0], 1.2533141373155003, [-3.329626035009535, -0.3133285343288751]),
        (
            3,
            [0.1, 1.0],
            special.gamma(0.1),
            special.gamma(0.1) * np.array([special.psi(0.1), -0.1]),
        ),
        (4, [1.25, 0], 2.4600502551277295, [0.4205313813833243, 0]),
        (5, [1e-12, 0], 2 - 2e-6, [1 - 1e6, 0]),
    ],
)
def test_limits_that_are_infinite_singular_or_moving(case, p, value, slopes):
    found = SMOOTH(np.array(p, float), case)
    assert_allclose(found[0], value, rtol=1e-9)
    assert_allclose(found[1], slopes, rtol=1e-8)


def test_a_faint_peak_far_away_is_found_by_its_tail():
    assert_allclose(SMOOTH(np.array([60.0, 0]), 6)[0], 1e-30 * np.sqrt(np.pi), rtol=1e-9)


def jumping(p, case):
    def f(t):
        return [
            np.exp(t) if t < p[0] else p[1] * t,
            (t < p[0]) + 3.0 * (t < p[1]),
            1.0 * ((t - p[0]) ** 2 < p[1] ** 2),
            np.where(t % p[0] < p[1], 1.0, 0.0),
            abs(t - p[0]) ** -0.5,
            np.arctan2(t - p[0], -1.0),
            (t - p[0]) / np.sqrt((t - p[0]) ** 2),
        ]

    return integrate.quad(lambda t: np.array(f(t))[case], 0, 2, epsrel=1e-11, points=[p[0]])[0]


JUMPING = sg.trace(jumping, p=2, case=sg.array("case", (), int)).value_and_grad("p")


@pytest.mark.parametrize(
    ("case", "p", "value", "slopes"),
    [
        (0, [0.75, 5.0], 9.710750016612675, [-1.6329999833873254, 1.71875]),
        (1, [0.75, 0.75], 3.0, [1, 3]),
        (2, [0.7, 1e-4], 2e-4, [0, 2]),
        (3, [0.9, 0.3], 0.8, [-2, 2]),
        (5, [1.0, 9.0], 0, [-1.5 * np.pi, 0]),
        (6, [0.7, 9.0], 0.6, [-2, 0]),
        (4, [0.56, 9.0], 2 * 0.56**0.5 + 2.4, [0.56**-0.5 - 1 / 1.2, 0]),
    ],
)
def test_a_jump_that_moves_adds_its_term(case, p, value, slopes):
    found = JUMPING(np.array(p), case)
    assert_allclose(found[0], value, rtol=1e-9, atol=1e-12)
    assert_allclose(found[1], slopes, rtol=1e-8, atol=1e-12)


def test_a_jump_that_cannot_be_followed_is_refused():
    def f(p):
        return integrate.quad(lambda t: 1.0 * np.argmax(np.array([t, p, 0.1, 0.2, 0.3])), 0, 2)[0]

    with pytest.raises(sg.DerivativeError, match="jumps at a point that moves"):
        sg.trace(f, p=()).grad()


def test_a_delta_that_no_node_would_meet_is_refused():
    t, a = sp.symbols("t a")
    with pytest.raises(sg.UnsupportedError, match="DiracDelta"):
        sg.function([a], sp.Integral(sp.DiracDelta(t - a), (t, 0, 1)))


def test_an_unseen_jump_and_a_divergence_have_no_derivative():
    def f(p, power):
        return integrate.quad(lambda t: t**power + (t - p) / np.hypot(t - p, 0 * p), 0, 1)[0]

    slope = sg.grad(f)
    assert np.isnan(slope(0.3, 1.0))
    with pytest.warns(integrate.IntegrationWarning):
        assert np.isnan(slope(3.0, -1.5))


def test_an_integral_in_a_formula_whose_variable_is_also_an_input():
    x, a = sp.symbols("x a", real=True)
    f = sg.function([x, a], x * sp.Integral(sp.exp(-a * x**2), (x, 0, 2 * x))).grad()
    slopes = pickle.loads(pickle.dumps(f))(0.75, 1.5)
    assert_allclose(slopes, [0.7681448378073263, -0.16637262071808206], rtol=1e-12)


def test_a_long_range_is_searched_at_its_ends():
    x, u = sp.symbols("x u", positive=True)
    debye = sg.function([u], sp.Integral(x**3 / (sp.exp(x) - 1), (x, 0, u)))
    assert_allclose(debye([1e3, 1e6, 1e12]), np.pi**4 / 15, rtol=1e-12)


def test_nested_integrals_are_shown_by_the_rule_of_leibniz():
    x, y, a = sp.symbols("x y a", real=True)
    whole = sp.Integral(a**2 * x * y + sp.cos(y), (y, 0, a * x), (x, 1, a))
    f = sg.function([a], whole).hessian()
    assert "Integral(" in str(f.formula())
    assert_allclose(
        float(f.to_sympy().doit().subs(a, 1.5)), float(whole.doit().diff(a, 2).subs(a, 1.5))
    )


def test_rules_for_samples_and_for_fixed_nodes():
    def f(x):
        y = np.sin(x)
        totals = integrate.cumulative_trapezoid(y, x, initial=0) + integrate.simpson(y, x=x)
        return totals + integrate.fixed_quad(np.exp, x[0], x[1], n=3)[0]

    ours = sg.trace(f, x="n")
    for x in [np.arange(count) ** 1.5 for count in (2, 5, 6)]:
        assert_allclose(ours(x), f(x), rtol=1e-12)


def test_the_rule_is_exact_for_polynomials():
    nodes, kronrod, gauss = RULE
    for weights, degree in (kronrod, 30), (gauss, 18):
        powers = np.arange(0, degree + 1, 2)
        assert_allclose(nodes ** powers[:, None] @ weights, 2 / (powers + 1), rtol=1e-14)


def test_a_jump_in_a_black_box_is_met_between_panels_and_in_a_tail():
    def density(t, place, height):
        return np.exp(-t) * (1 + height * (t < place))

    box = sg.custom("(),(),()->()", density, vjp=lambda *_: (0, 0, 0))
    slope = sg.grad(lambda p, h: integrate.quad(lambda t: p * box(t, p, h), 0, INF)[0])
    assert np.isnan([slope(place, 1.0) for place in (0.5, 0.501, 1.0, 2.7)]).all()
    assert_allclose(slope(0.5, 0.0), 1)


def test_a_triple_integral():
    volume = lambda a: integrate.tplquad(lambda z, y, x: 1, 0, a, 0, lambda x: x, 0, lambda x, y: y)
    assert_allclose(sg.jit(volume)(3.0)[0], 4.5)
