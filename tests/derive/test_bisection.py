"""A bisection has the derivatives of its root, or refuses. It never has slope 0."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg

P = np.array([1.5, 2.0])
ROOT = next(x.real for x in np.roots([1, 0, P[0], -P[1]]) if x.imag == 0)


def cubic(x, p):
    return x**3 + p[0] * x - p[1]


def by_width(p):
    lo, hi = 0.0, 5.0
    while hi - lo > 1e-13:
        mid = (lo + hi) / 2
        if cubic(mid, p) > 0:
            hi = mid
        else:
            lo = mid
    return mid


def by_count_and_product(p):
    lo, hi = 0.0, 5.0
    for _ in range(50):
        mid = lo + (hi - lo) / 2
        if cubic(lo, p) * cubic(mid, p) <= 0:
            hi = mid
        else:
            lo = mid
    return (lo + hi) / 2


def by_carried_sign(p):
    a, b = 0.0, p[1] + 3
    fa = cubic(a, p)
    for _ in range(100):
        c = 0.5 * (a + b)
        fc = cubic(c, p)
        if fc == 0 or (b - a) / 2 < 1e-13:
            return c
        if np.sign(fc) == np.sign(fa):
            a, fa = c, fc
        else:
            b = c
    raise RuntimeError


def by_carried_residual(p):
    a, b = 0.0, 5.0
    m = (a + b) / 2
    fm = cubic(m, p)
    while abs(fm) > 1e-12:
        if fm < 0:
            a = m
        else:
            b = m
        m = (a + b) / 2
        fm = cubic(m, p)
    return m


def at_the_first_try(p):
    a, b = 0.0, 2 * ROOT
    for _ in range(200):
        m = (a + b) / 2
        fm = cubic(m, p)
        if (fm > 0) == (cubic(b, p) > 0):
            b = m
        else:
            a = m
        if abs(fm) < 1e-10:
            break
    return m


def by_geometric_mean(p):
    a, b = 1e-3, 1e3
    while b / a > 1 + 1e-13:
        m = math.sqrt(a * b)
        if cubic(m, p) < 0:
            a = m
        else:
            b = m
    return a


def side_by_side(p):
    a, b = np.zeros(7), np.full(7, 5.0)
    for _ in range(60):
        m = (a + b) / 2
        up = m**3 + p[0] * m < p[1] * np.linspace(1, 2, 7)
        a = np.where(up, m, a)
        b = np.where(up, b, m)
    return a[0]


def from_a_value_at_the_midpoint(p):
    a, b = 0.0, 5.0
    for _ in range(60):
        m = (a + b) / 2
        y = m**3
        if y + p[0] * m < p[1]:
            a = m
        else:
            b = m
    return (p[1] - y) / p[0]


def with_a_second_test(p):
    a, b = -5.0, 5.0
    while b - a > 1e-13:
        m = (a + b) / 2
        if m < 0.1 or cubic(m, p) < 0:
            a = m
        else:
            b = m
    return b


def nested(p):
    a, b = 0.0, 5.0
    while b - a > 1e-12:
        m = (a + b) / 2
        c, d = 0.0, 200.0
        while d - c > 1e-12:
            k = (c + d) / 2
            if k ** (1 / 3) < m:
                c = k
            else:
                d = k
        if c + p[0] * m < p[1]:
            a = m
        else:
            b = m
    return b


@pytest.mark.parametrize(
    "search",
    [
        by_width,
        by_count_and_product,
        by_carried_sign,
        by_carried_residual,
        at_the_first_try,
        by_geometric_mean,
        side_by_side,
        from_a_value_at_the_midpoint,
        with_a_second_test,
        nested,
    ],
)
def test_a_bisection_has_the_gradient_of_its_root(search):
    expected = np.array([-ROOT, 1]) / (3 * ROOT**2 + P[0])
    assert_allclose(sg.grad(search)(P), expected, rtol=1e-9)


def halved_in_one_array(a):
    def step(ends, _):
        middle = 0.5 * (ends[0] + ends[1])
        return np.where(
            middle**2 < a, np.stack([middle, ends[1]]), np.stack([ends[0], middle])
        ), None

    return sg.scan(step, np.array([0.0, 4.0]), length=60)[0][0]


def shrinking_steps(a):
    step = lambda c, _: ((c[0] + np.where(c[0] ** 2 < a, c[1], -c[1]), c[1] / 2), None)
    return sg.scan(step, (2.0, 1.0), length=60)[0][0]


@pytest.mark.parametrize("search", [halved_in_one_array, shrinking_steps])
def test_higher_orders_and_batches(search):
    f, a = sg.trace(search, a=()), np.array([2.0, 3.0])
    assert_allclose(f.grad().grad().grad()(a), 3 / 8 * a**-2.5)
    assert_allclose(f.jvp()(2.0, 1.0), 0.5 / 2**0.5)
    with pytest.raises(sg.DerivativeError, match="has not closed in"):
        f.grad()(20.0)


def onto_a_jump(p):
    a, b = 0.0, 5.0
    while b - a > 1e-13:
        m = (a + b) / 2
        if m + 10 * (m > p[0]) < 5:
            a = m
        else:
            b = m
    return b


def for_a_minimum(p):
    a, b = 0.0, 5.0
    while b - a > 1e-9:
        c, d = a + (b - a) / 3, b - (b - a) / 3
        if cubic(c, p) ** 2 < cubic(d, p) ** 2:
            b = d
        else:
            a = c
    return b


def from_its_history(p):
    a, b = 0.0, 5.0
    h = []
    for _ in range(60):
        m = (a + b) / 2
        h.append(m)
        if cubic(m, p) < 0:
            a = m
        else:
            b = m
    return h[-1]


@pytest.mark.parametrize("search", [onto_a_jump, for_a_minimum, from_its_history])
def test_a_search_for_no_root_refuses(search):
    assert_allclose(sg.jit(search)(P), search(P), rtol=1e-7)
    with pytest.raises(sg.DerivativeError, match="stop_gradient"):
        sg.grad(search)(P)
