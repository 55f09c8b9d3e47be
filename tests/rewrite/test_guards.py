"""Guards as people write them, at the points that people start from."""

import math

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from tests.fuzz.python.checking import interpreting

Z = np.array([1.0, 2, 3])


def rotation(w):
    angle = np.linalg.norm(w)
    if angle < 1e-12:
        return np.eye(3)
    k = np.cross(np.eye(3), w / angle)
    return np.eye(3) + np.sin(angle) * k + (1 - np.cos(angle)) * k @ k


def logarithm(is_identity):
    def round_trip(w):
        r = rotation(w)
        cosine = (np.trace(r) - 1) / 2
        if is_identity(r, cosine):
            return np.zeros(3)
        angle = np.arccos(cosine)
        return angle / (2 * np.sin(angle)) * (r - r.T)[[2, 0, 1], [1, 2, 0]]

    return round_trip


def slerp(w):
    start, end = np.eye(4)[0], np.r_[1, w] / np.sqrt(1 + w @ w)
    if (cosine := start @ end) > 1 - 1e-12:
        return start
    angle = np.arccos(cosine)
    return (np.sin(0.7 * angle) * start + np.sin(0.3 * angle) * end) / np.sqrt(1 - cosine**2)


def quadrupole(p):
    if p[0] > 0:
        return np.sqrt(p[0]) * np.sin(np.sqrt(p[0])) + np.cos(np.sqrt(p[0]))
    if p[0] < 0:
        return -np.sqrt(-p[0]) * np.sinh(np.sqrt(-p[0])) + np.cosh(np.sqrt(-p[0]))
    return 1.0


def damped(p):
    z = 1 + p[0]
    if z < 1:
        return np.cos(w := np.sqrt(1 - z * z)) + z * np.sin(w) / w
    if z > 1:
        return np.cosh(w := np.sqrt(z * z - 1)) + z * np.sinh(w) / w
    return 2.0


def log_mean(p):
    a, b = 10 + p[:2]
    return a if abs(a - b) < 1e-6 * a else (a - b) / np.log(a / b)


def nudged(p):
    x = p.copy()
    x[abs(x) < 1e-10] = 1e-10
    return np.expm1(x) / x


@pytest.mark.parametrize(
    "f",
    [
        logarithm(lambda r, c: np.allclose(r, np.eye(3))),
        logarithm(lambda r, c: c >= 1),
        logarithm(lambda r, c: np.arccos(c) < 1e-6),
        *[slerp, quadrupole, damped, log_mean, nudged],
        lambda p: (Z ** (x := p[0] or 1e-8) - 1) / x,
        lambda p: 1 if math.isclose(a := p[0] + 1, b := p[1] + 1) else np.log(a / b) / (a - b),
        lambda p: 6 if np.sign(p[0]) == 0 else np.expm1(Z * p[0]).sum() / p[0],
    ],
)
def test_the_slope_at_a_guarded_start_is_that_around_it(f):
    direction, h = np.array([0.7, -0.4, 0.9]), 4e-3
    with interpreting():
        slope = sg.jacobian(f)(np.zeros(3)) @ direction
    assert_allclose(slope, (f(h * direction) - f(-h * direction)) / (2 * h), 1e-4, 1e-4)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: 1.0 if (z := p[0] + 1j * p[1]) == 0 else ((np.exp(z) - 1) / z).real,
        lambda p: (
            3.0 if np.linalg.det(a := np.diag(p)) == 0 else np.linalg.solve(a, np.expm1(p)).sum()
        ),
    ],
)
def test_a_limit_that_has_no_series_is_nan(f):
    with interpreting():
        assert np.isnan(sg.grad(f)(np.zeros(3))).any()


@pytest.mark.parametrize("otherwise", [lambda u: np.zeros(2), lambda u: u * [2, 3]])
def test_a_test_that_always_holds_keeps_its_branch(otherwise):
    def f(t):
        unit = np.array([np.cos(t), np.sin(t)])
        return unit if np.allclose(unit @ unit, 1) else otherwise(unit)

    with interpreting():
        assert_allclose(sg.jacobian(f)(0.0), [0, 1])


@pytest.mark.parametrize(
    "direction",
    [
        lambda w, n: w / n if n > 0 else np.array([1.0, 0, 0]),
        lambda w, n: w / (n if n > 1e-9 else 1),
        lambda w, n: np.nan_to_num(w / n),
        lambda w, n: w / np.maximum(n, 1e-12),
    ],
)
def test_what_is_made_of_a_guarded_axis_may_be_smooth(direction):
    def turned(w):
        axis = direction(w, angle := np.linalg.norm(w))
        along = axis * (axis @ Z)
        return along + np.cos(angle) * (Z - along) + np.sin(angle) * np.cross(axis, Z)

    with interpreting():
        assert_allclose(sg.jacobian(turned)(np.zeros(3)), np.cross(Z, np.eye(3)), atol=1e-14)
        assert_allclose(sg.hessian(lambda w: turned(w)[0])(np.zeros(3))[1], [1, -1, 0], atol=1e-14)


@pytest.mark.parametrize("is_zero", [lambda w: np.linalg.norm(w) == 0, lambda w: np.allclose(w, 0)])
@pytest.mark.parametrize("rows", [[0] * 6, range(6)])
def test_a_chain_of_guards_is_right_and_grows_with_its_length(is_zero, rows):
    def turned(ws, rows):
        v = Z
        for k in rows:
            if not is_zero(w := ws[k]):
                axis = w / (angle := np.linalg.norm(w))
                v = v * np.cos(angle) + np.cross(axis, v) * np.sin(angle)
            rows = [None, *rows]  # So that the steps are written out.
        return v

    short, long = (sg.trace(lambda ws: turned(ws, rows[:n]), ws=(6, 3)) for n in (3, 6))  # noqa: B023
    sizes = [len(g.walk_steps(f._definition.program.roots)) for f in (short, long)]
    assert sizes[1] < 2.5 * sizes[0]
    with interpreting():
        slopes = short.jacobian()(np.zeros((6, 3))).sum(1)
    assert_allclose(slopes, 3 * np.cross(Z, np.eye(3)))


def test_a_guard_in_sympy_divides_by_a_negative_power():
    x, y, z = w = sp.symbols("x y z")
    angle = sp.sqrt(x**2 + y**2 + z**2)
    axis = [sp.Piecewise((own / angle, angle > 0), (0, True)) for own in w]
    turned = sp.cos(angle) + sp.sin(angle) * (3 * axis[1] - 2 * axis[2])
    assert_allclose(sg.function(w, turned).grad()(0.0, 0.0, 0.0), [0, 3, -2])
