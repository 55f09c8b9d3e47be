"""Formulas that cancel at 0 have their limits there, and their digits around it."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from sympy import cos, exp, log, sin, sqrt

import symgrad as sg
from symgrad import graph as g
from symgrad.frontend.sympy import from_sympy
from symgrad.rewrite.stable import stabilise
from symgrad.rewrite.stable.series import TAYLOR

x, y = sp.symbols("x y", real=True)
r = sqrt(x**2 + y**2)
AROUND = [(v, 0.75) for v in (0, 1e-12, -3e-8, 1e-3, 0.08, 0.11, -0.49, 0.51, 0.7, 1.1)]
RADIAL = [(0, 0), (1e-9, 2e-9), (0.003, 0.004), (0.03, 0.04), (0.3, 0.1), (1, 2)]
FORMS = [
    (sin(x * y) / x, AROUND),
    (sin(x * y) / sin(x), AROUND),
    ((1 - exp(-x * y)) / x, AROUND),
    (y * x**2 * exp(x) / (exp(x) - 1) ** 2, [*AROUND, (600, 1)]),
    (log(1 + x * y) / x, AROUND),
    ((y**x - 1) / x, AROUND),
    (sp.besselj(1, x) / x + y * sp.erf(x) / x, AROUND),
    (y * (x - sin(x)) / x**3, AROUND),
    (y * (sp.coth(x) - 1 / x), AROUND),
    (y * (1 - cos(x)), AROUND),
    (y * (sqrt(1 + x**2) - 1), AROUND),
    (y * (x / 10 + 4) / (1 - exp(-x / 10 - 4)), [(-40, 2), (-40.00001, 2), (-30, 2), (-9000, 2)]),
    (cos(r), RADIAL),
    (x * sin(r / 2) / r, RADIAL),
    ((1 - cos(r)) / r**2, RADIAL),
    ((r - sin(r)) / r**3, RADIAL),
    ((1 + sqrt(3) * r) * exp(-sqrt(3) * r), RADIAL),
]
NAMES = [str(expr) for expr, _ in FORMS]


@pytest.mark.parametrize("name", TAYLOR)
def test_the_coefficients_are_those_of_the_function(name):
    with mpmath.workdps(40):
        expected = [float(c) for c in mpmath.taylor(getattr(mpmath, name), 0, 9)]
    assert_allclose([float(TAYLOR[name](k)) for k in range(10)], expected, rtol=1e-15, atol=1e-30)


@pytest.mark.parametrize(("expr", "points"), FORMS, ids=NAMES)
def test_two_derivatives_are_right_at_the_point_and_around_it(expr, points):
    [stable] = stabilise([from_sympy(expr)])
    assert stabilise([stable]) == [stable]
    f, at = sg.function([x, y], expr), np.array(points, float).T
    value, gradient = f.value_and_grad([x, y])(*at)
    slope, second = f.jvp(x).grad([x, y], value=True)(*at, 1.0)
    parts = [expr, expr.diff(x), expr.diff(y), expr.diff(x), expr.diff(x, x), expr.diff(x, y)]
    exact = sp.lambdify([x, y], parts, "mpmath")
    with mpmath.workdps(500):
        nudge = mpmath.mpf(10) ** -60
        expected = [[float(v) for v in exact(a + nudge, b + nudge)] for a, b in points]
    found = np.column_stack([value, gradient, slope, second])
    assert_allclose(found, expected, rtol=2e-11, atol=1e-50)


def test_the_closed_form_shows_no_series_and_is_proved():
    for expr in (sin(x * y) / x, (1 - cos(r)) / r**2, x / (exp(x) - 1)):
        gradient = sg.function([x, y], expr).grad(x)
        assert gradient.check().proved
        assert sp.simplify(gradient.to_sympy() - expr.diff(x)) == 0


def test_a_rotation_by_its_vector_is_smooth_at_no_rotation():
    def rotated(w, p):
        angle = np.linalg.norm(w)
        across = np.sin(angle) / angle * np.cross(w, p)
        return np.cos(angle) * p + across + (1 - np.cos(angle)) / angle**2 * (w @ p) * w

    p, eye = np.array([1.0, 2.0, 3.0]), np.eye(3)
    slope = sg.trace(rotated, w=3, p=3).jacobian("w")
    assert_allclose(slope(np.zeros(3), p), np.cross(eye, p).T)
    twice = np.cross(eye[:, None], np.cross(eye, p)[None]).transpose(2, 0, 1)
    assert_allclose(slope.jacobian("w")(np.zeros(3), p), (twice + twice.transpose(0, 2, 1)) / 2)


def test_arrays_and_float32_get_the_series():
    f = sg.trace(lambda v, k: np.sum(np.sin(k * v) / v), v="n").grad("v")
    assert_allclose(f(np.float32([0, 1e-4]), 2.0), [0, -8e-4 / 3], rtol=1e-6)


def test_the_domain_and_nan_stay_as_they_were():
    f = sg.function([x, y], (cos(sqrt(x)), sin(x * y) / x))
    assert np.isnan(f(-1e-9, np.nan)).all()


def test_what_does_not_cancel_gets_no_series():
    forms = [sin(x) / y, x * sin(x), 2 - cos(x), cos(x) / x, sin(r), exp(-r), y * sp.tanh(x / y)]
    roots = [from_sympy(form) for form in [*forms, 1 - cos(x) * cos(y), sin(x + 1) / x]]
    assert all(node.op != "detour" for node in g.walk(stabilise(roots)))
