"""Runs of whole powers are written out, and stay as accurate as `pow`."""

from fractions import Fraction

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.rewrite.powers import unroll_powers


def test_powers_in_a_row_are_rounded_once_and_keep_their_special_values():
    f = sg.trace(lambda t: t[:, None] ** np.arange(12), t="n")
    assert all(node.op != "pow" for node in g.walk(unroll_powers(f._definition.program.outputs)))
    t = np.random.default_rng(0).uniform(-3, 3, 40)
    assert_array_equal(f(t), [[float(Fraction(x) ** k) for k in range(12)] for x in t])
    edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1e200, -1e-200])
    with np.errstate(all="ignore"):
        expected = edges[:, None] ** np.arange(12)
    assert_array_equal(f(edges), expected)
    assert_array_equal(np.signbit(f(edges)[:2]), np.signbit(expected[:2]))


def test_a_vandermonde_matrix_has_its_slopes_at_zero():
    c, t = np.arange(1.0, 7), np.array([0.0, 0.5, -2])
    f = sg.trace(lambda t: np.sum(np.vander(t, 6) @ c), t="n")
    assert_allclose(f.grad()(t), np.polyval(np.polyder(c), t))
    assert_allclose(f.hvp()(t, np.ones(3)), np.polyval(np.polyder(c, 2), t))
