"""An even function of an angle is smooth where the angle's cosine is 1 or -1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg


def test_a_squared_error_is_a_parabola_at_its_optimum():
    # The factor takes the cosine past 1, as rounding does.
    f = sg.trace(lambda v, c: np.arccos(np.clip(c * np.cos(v), -1, 1)) ** 2)
    points = np.array([0, 1e-9, 0, 1e-3]), np.array([1, 1, 1 + 4e-16, 1])
    assert_allclose(f.grad("v")(*points), 2 * points[0], rtol=1e-9)
    assert_allclose(f.grad("v").grad("v")(*points), 2, rtol=1e-9)


def test_a_bend_has_its_force_constant_only_if_it_is_straight_at_rest():
    f = sg.trace(lambda y, rest: (np.arccos(-1 / np.sqrt(1 + y * y)) - rest) ** 2).grad("y")
    assert_allclose(f([0, 1e-9], np.pi), [0, 2e-9])
    assert_allclose(f.grad("y")([0, 1e-9], np.pi), 2)
    assert np.isnan(f(0.0, 2.0))


def test_the_factor_of_a_rotations_logarithm_is_smooth_in_the_cosine():
    def factor(c):
        angle = np.arccos(max(-1, min(c, 1)))
        return angle / np.sin(angle)

    # It is 1 + d/3 + 2*d**2/15 + ... at c = 1 - d.
    for c in 1.0, 1 - 1e-12:
        assert sg.grad(factor)(c) == pytest.approx(-1 / 3, rel=1e-10)
        assert sg.hessian(factor)(c) == pytest.approx(4 / 15, rel=1e-10)


def test_a_clipped_angle_has_the_slope_of_its_flat_side():
    f = sg.trace(lambda c: np.arcsin(np.clip(c, -1, 1))).grad()
    assert_allclose(f([-1, 0.6, 1, 2, np.nan]), [0, 1.25, 0, 0, np.nan])


def test_a_length_beside_an_angle_keeps_its_even_part():
    def f(v):
        return np.exp(np.arccos(v[0]) ** 2 - np.hypot(v[1], v[2]))

    # That of exp(-r) is cosh(r).
    assert sg.hessian(f)(np.array([0.5, 0, 0]))[1, 1] == pytest.approx(np.exp(np.pi**2 / 9))
