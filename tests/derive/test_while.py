"""Loops whose number of steps depends on the data."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from tests.exported import run_c, run_python
from tests.loops import PLAIN, assert_agrees, gradient, traced


def growth(s, v):
    step = lambda c: (c[0] * (1 + v[0] ** 2), c[1] + np.sin(c[0]) * v)
    return np.sum(s.while_loop(lambda c: c[0].real < 5, step, (v[1], v))[1] ** 2)


def no_steps(s, v):
    return np.sum(s.while_loop(lambda u: np.sum(u.real) > 100, lambda u: np.log(-u), v) ** 3)


def nested(s, v):
    def outer(carry):
        x, k = carry
        inner = lambda c: (np.sin(c[0]) + v[c[1] % 3], c[1] + 1)
        return s.while_loop(lambda c: c[1] <= k, inner, (x, 0))[0] * v[0], k + 1

    return s.while_loop(lambda c: c[1] < 4, outer, (v[2], 0))[0]


def ragged(s, v):
    def row(total, x):
        last = s.while_loop(lambda y: y.real < 3, lambda y: y * y + x + 0.5, x)
        return total * 0.5 + last, last

    total, lasts = s.scan(row, 0.0, v)
    return total + np.sum(lasts * v)


def with_a_scan(s, v):
    sweep = lambda u: s.scan(lambda c, x: (c + x * x, c + x), 0.1, u)[1]
    return np.sum(s.while_loop(lambda u: np.sum(u.real) < 10, sweep, v))


CODES = [growth, no_steps, nested, ragged, with_a_scan]
POINT = np.array([0.7, 0.4, 0.9])


@pytest.mark.parametrize("code", CODES)
def test_a_while_has_the_derivatives_of_the_steps_it_took(code):
    assert_agrees(code, traced(code, "n"), POINT)


@pytest.mark.parametrize("code", [growth, nested])
def test_reverse_mode_nests_to_third_order(code):
    slope = traced(code, 3).grad()
    second = sg.trace(lambda v: slope(v) @ POINT, v=3).grad()
    third = sg.trace(lambda v: second(v) @ POINT, v=3).grad()
    at = lambda t: gradient(code, POINT * (1 + t))
    assert_allclose(second(POINT), (at(1e-6) - at(-1e-6)) / 2e-6, rtol=1e-6)
    assert_allclose(third(POINT), (at(1e-4) - 2 * at(0) + at(-1e-4)) / 1e-8, rtol=1e-3)


def test_each_row_of_a_batch_takes_its_own_steps():
    points = POINT * np.array([[1.0], [0.3], [6.0], [20.0]])
    f = traced(growth, 3)
    expected = [gradient(growth, p) for p in points]
    assert_allclose(f.batch("v")(points), [growth(PLAIN, p) for p in points])
    assert_allclose(f.grad().batch("v")(points), expected)
    assert_allclose(f.batch("v").vjp()(points, np.ones(4)), expected)
    assert_allclose(np.einsum("iij->ij", f.batch("v").jacobian()(points)), expected)


@pytest.mark.parametrize("code", [growth, nested])
def test_every_way_of_running_it_agrees(code):
    slope, expected = traced(code, "n").grad(), gradient(code, POINT)
    assert_allclose(slope.kernel(POINT), expected)
    assert_allclose(pickle.loads(pickle.dumps(slope))(POINT), expected)
    assert_allclose(slope(POINT.astype(np.float32)), expected, rtol=1e-3)
    assert_allclose(
        traced(code, "n").hessian(sparse=True)(POINT).toarray(), slope.jacobian()(POINT)
    )
    assert_allclose(run_python(slope, POINT), expected)
    assert_allclose(run_c(slope, POINT), expected)


def test_a_loop_that_runs_off_its_array_raises_and_ends():
    search = lambda a: sg.while_loop(lambda i: a[i] < 5, lambda i: i + 1, 0)
    f = sg.trace(search, a="n")
    assert f([1, 2, 7, 1]) == 2
    for a in [1, 2, 3], []:
        with pytest.raises(sg.ShapeError, match="out of range"):
            f(a)


def test_forward_mode_stores_no_steps():
    def stored(f):
        scans = [n for n in g.walk_steps(f._definition.program.outputs) if n.op is g.Op.SCAN]
        return [scan for scan in scans if len(scan.step.outputs) > scan.step.carries]

    run = lambda u, k: sg.scan(lambda u, _: (np.sin(k[0] * u) + k[1], None), u, length="steps")[0]
    f = sg.function(
        [u := sg.array("u", "n"), k := sg.array("k", 2), sg.array("steps", (), int)], run(u, k)
    )
    assert stored(f.vjp("k"))
    assert not stored(f.jvp("k")) and not stored(f.jacobian("k"))


@pytest.mark.parametrize(
    ("loop", "error", "words"),
    [
        (lambda v: sg.while_loop(lambda u: u > 0, lambda u: u - 1, v), sg.ShapeError, "np.any"),
        (lambda v: sg.while_loop(np.sum, lambda u: u - 1, v), sg.ShapeError, "one Boolean"),
        (lambda v: sg.while_loop(lambda u: True, lambda u: u, v), sg.InputError, "never end"),
        (
            lambda v: sg.while_loop(lambda u: u[0] > 0, lambda u: u[1:], v),
            sg.ShapeError,
            "while_loop",
        ),
        (
            lambda v: sg.while_loop(lambda u: u[0] > 0, lambda u, x: u, v),
            sg.InputError,
            r"step\(carry\)",
        ),
        (lambda v: sg.while_loop(v, np.sin, v), sg.InputError, "two functions"),
    ],
)
def test_a_wrong_loop_is_refused_with_the_way_out(loop, error, words):
    with pytest.raises(error, match=words):
        sg.trace(loop, v=3)
