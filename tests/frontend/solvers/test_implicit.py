"""A point that is handed to `as_root` has the derivatives of the root."""

import pickle

import numpy as np
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.frontend.solvers.implicit import as_root


def lambert(a):
    found = sg.scan(lambda x, _: ((x * x + a * np.exp(-x)) / (1 + x), None), 0 * a, length=20)[0]
    return as_root(lambda x: x * np.exp(x) - a, found, 1e-9)


def test_every_order_in_both_modes():
    a, f = sp.Symbol("a"), sg.trace(lambert, a=())
    for order in range(5):
        expected = float(sp.LambertW(a).diff(a, order).subs(a, 1.5))
        assert_allclose(f(1.5), expected, rtol=1e-12)
        f, last = f.grad(), f
    assert_allclose(last.jvp()(1.5, 2.0), 2 * f(1.5), rtol=1e-12)


def test_roots_side_by_side_need_no_matrix():
    f = sg.trace(lambda a: np.sum(lambert(a)), a="n").grad()
    a = np.linspace(0.1, 2, 100_000)
    w = sg.trace(lambert, a="n")(a)
    assert_allclose(pickle.loads(pickle.dumps(f))(a), w / (a * (1 + w)))


def test_a_system_of_any_size():
    def solved(a, b):
        return as_root(lambda x: a @ np.sinh(x) - b, np.arcsinh(np.linalg.solve(a, b)), 1e-9)

    def direct(a, b):
        return np.arcsinh(np.linalg.solve(a, b))

    def cubes(own):
        return sg.trace(lambda a, b: np.sum(own(a, b) ** 3), a=("n", "n"), b="n")

    a, b = np.random.default_rng(0).normal(size=(6, 6)), np.arange(6.0)
    ours, theirs = (cubes(own) for own in (solved, direct))
    assert_allclose(ours.grad("a")(a, b), theirs.grad("a")(a, b), rtol=1e-10)
    assert_allclose(ours.hessian("b")(a, b), theirs.hessian("b")(a, b), rtol=1e-9)


def test_a_point_that_is_no_root_has_no_derivative():
    f = sg.trace(lambda a, x: as_root(lambda x: x * x - a, x, 1e-6), a=(), x=()).value_and_grad("a")
    assert_allclose(f([4.0, 4.0], [2.0, 2.1]), ([2.0, 2.1], [0.25, np.nan]))
