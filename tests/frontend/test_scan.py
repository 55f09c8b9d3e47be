"""Each loop is compared with the same loop in Python, and with finite differences of that."""

from typing import NamedTuple

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from symgrad.base.trees import flatten, unflatten


def python_scan(step, init, xs=None, length=None):
    leaves, tree = flatten(xs)
    carry, rows = init, []
    for t in range(len(leaves[0]) if length is None else length):
        carry, y = step(carry, unflatten(tree, [None if a is None else a[t] for a in leaves]))
        rows.append(flatten(y))
    columns = zip(*[row for row, _ in rows])
    return carry, unflatten(rows[0][1], [None if c[0] is None else np.array(c) for c in columns])


class State(NamedTuple):
    position: float
    speed: float


def closure(scan, p, x):
    gain = np.sum(x**2) * p[0]
    last, ys = scan(lambda c, t: (np.sin(gain * c + t), c * p[1]), p[2], x)
    return last + np.sum(ys**2)


def structured(scan, p, x):
    def step(carry, row):
        state, total = carry["state"], carry["total"]
        force = row["push"] - p[0] * np.sin(state.position) * row["both"][1]
        state = State(state.position + 0.3 * state.speed, state.speed + 0.3 * force)
        return {"total": total + force**2, "state": state}, (state.position, {"none": None})

    init = {"state": State(p[1], p[2]), "total": 0}
    last, (positions, _) = scan(step, init, {"push": x, "both": (x, x[::-1])})
    return last["total"] + positions @ x


def vector_carry(scan, p, x):
    def step(u, _):
        return u + 0.1 * p[0] * (np.roll(u, 1) - u**2), u[0]

    last, firsts = scan(step, x, length=4)
    return np.sum(last**2) + np.prod(firsts)


def nested(scan, p, x):
    def outer(c, t):
        inner, ys = scan(lambda d, s: (np.tanh(d * p[0] + s * t), d), c, x)
        return inner, np.sum(ys)

    last, sums = scan(outer, p[1], x)
    return last * np.sum(sums)


def counter(scan, p, x):
    def step(carry, _):
        k, total = carry
        return (k + 1, total * p[0] + x[k] * np.sum(x[k : k + 2] ** 2)), None

    return scan(step, (0, 0), length=x.shape[0] - 1)[0][1]


def latch(scan, p, x):
    def step(carry, t):
        done, level = carry
        return (done | (t > 0.7), np.where(done, level, level * t + p[0])), None

    return scan(step, (False, p[1]), x)[0][1] ** 2


def no_carry(scan, p, x):
    return np.sum(scan(lambda _, t: (None, t * p**2), None, x)[1] ** 2)


LOOPS = [closure, structured, vector_carry, nested, counter, latch, no_carry]
P, X = np.array([0.7, -0.4, 0.2]), np.array([0.3, -0.5, 0.8, 0.1, 0.6])


def differences(function, point, step=1e-6):
    moves = step * np.eye(len(point))
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in moves])


def traced(loop):
    return sg.trace(lambda p, x: loop(sg.scan, p, x), p=3, x="n")


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_has_the_value_and_derivatives_of_the_python_loop(loop):
    f, direction = traced(loop), np.array([1.0, -2.0, 0.5])
    both = f.value_and_grad()
    value, (by_p, by_x) = both(P, X)
    assert value == pytest.approx(loop(python_scan, P, X), 1e-13)
    np.testing.assert_allclose(by_p, differences(lambda p: loop(python_scan, p, X), P), 1e-6, 1e-8)
    np.testing.assert_allclose(by_x, differences(lambda x: loop(python_scan, P, x), X), 1e-6, 1e-8)
    assert f.jvp("p")(P, X, direction) == pytest.approx(by_p @ direction, 1e-12)
    second = differences(lambda p: both(p, X)[1][0], P)
    np.testing.assert_allclose(f.hessian("p")(P, X), second, 1e-6, 1e-7)


@pytest.mark.parametrize("loop", [structured, nested, counter])
def test_a_batch_of_loops_is_each_loop(loop):
    gradient, rows = traced(loop).grad("p"), np.array([X, X[::-1], X / 2])
    expected = [gradient(P, row) for row in rows]
    np.testing.assert_allclose(gradient.batch("x")(P, rows), expected, 1e-12)


def test_the_length_may_be_an_input_and_may_be_zero():
    def powers(r, count):
        return sg.scan(lambda c, _: (c * r, c), 1, length=count)

    f = sg.trace(powers, count=sg.array("count", dtype=int))
    for count in (0, 3):
        last, ys = f(2, count)
        assert (last, ys.tolist()) == (2**count, [1, 2, 4][:count])
    with pytest.raises(sg.ShapeError, match="count must not be negative"):
        f(2, -1)


def test_the_graph_does_not_grow_with_the_steps():
    def size(length):
        last, _ = sg.scan(lambda c, _: (np.sin(c), None), sg.array("a"), length=length)
        return len(g.walk_steps([last._node]))

    assert size(10) == size(10**9)


def test_a_python_int_that_grows_is_real_and_one_that_wraps_stays_exact():
    doubled, _ = sg.scan(lambda c, _: (2 * c, None), 1, length=100)
    (fibonacci, _), _ = sg.scan(lambda c, _: ((c[1], c[0] + c[1]), None), (0, 1), length=100)
    seed, _ = sg.scan(lambda c, _: (1103515245 * c % 2**31, None), 1, length=50)
    assert sg.function([], (doubled, fibonacci, seed))() == (
        2.0**100,
        pytest.approx(354224848179261915075, 1e-14),
        pow(1103515245, 50, 2**31),
    )


def test_a_name_in_the_step_has_a_gradient_for_each_step():
    def total(x):
        return sg.scan(lambda c, t: (sg.name(2 * c + t, "level"), None), 0, x)[0]

    assert sg.trace(total, x="n").grad("level")([1, 1, 1]).tolist() == [4, 2, 1]


def test_an_index_out_of_range_in_a_step_raises():
    f = sg.trace(lambda x: sg.scan(lambda k, _: (k + 1, x[k]), 0, length=3)[1], x="n")
    assert f([5, 6, 7]).tolist() == [5, 6, 7]
    with pytest.raises(IndexError):
        f([5, 6])


def test_lengths_that_may_be_equal_are_checked_at_the_call():
    f = sg.trace(lambda x: sg.scan(lambda c, t: (c + t[0] * t[1], None), 0, (x, [1, 2]))[0], x="n")
    assert f([10, 100]) == 210
    with pytest.raises(sg.ShapeError, match="n and 2"):
        f([1, 2, 3])


x, y = sg.array("x", "n"), sg.array("y", "m")


@pytest.mark.parametrize(
    ("step", "arguments", "error", "message"),
    [
        (lambda c, t: c + t, (0, x), sg.InputError, r"\(carry, y\)"),
        (lambda c, t: (c + x, None), (0, x), sg.ShapeError, r"turns \(\) into \(n,\)"),
        (lambda c, t: (c[1:], None), (x, x), sg.ShapeError, "keep its shape"),
        (lambda c, t: ([*c], None), ((0, 0), x), sg.ShapeError, r"like init, \(\*, \*\)"),
        (lambda c, t: (c, None), (0, (x, y)), sg.ShapeError, "n and m"),
        (lambda c, t: (c, None), (0, x[0]), sg.ShapeError, "first axis"),
        (lambda c, t: (c, None), (0,), sg.ShapeError, "length"),
        (lambda c, t: (c, sg.zeros(c)), (0, x), sg.ShapeError, "cannot be a size"),
        (0, (0, x), sg.InputError, "step first"),
    ],
)
def test_a_malformed_loop_is_refused(step, arguments, error, message):
    with pytest.raises(error, match=message):
        sg.scan(step, *arguments)


def test_a_remainder_of_a_carry_beyond_53_bits_is_exact():
    (fibonacci, _), _ = sg.scan(lambda c, _: ((c[1], c[0] + c[1]), None), (0, 1), length=85)
    assert float(fibonacci % 1000) == int(sp.fibonacci(85)) % 1000

    def collatz(start):
        step = lambda c: (np.where(c[0] % 2 == 0, c[0] // 2, 3 * c[0] + 1), c[1] + 1)
        return sg.while_loop(lambda c: c[0] != 1, step, (start, 0))[1]

    n, count = 2**58 + 1, 0
    while n != 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    assert sg.trace(collatz, start=())(2**58 + 1) == count


def test_a_real_counter_may_end_a_loop_by_an_equality():
    f = sg.trace(lambda a: sg.while_loop(lambda c: c % 7 != 0, lambda c: c + 1, a) - a, a=())
    assert f(2**60 + 1) == -(2**60 + 1) % 7
