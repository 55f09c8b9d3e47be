"""Loops over and with tuples, dicts, objects and lists of numbers are read once."""

import bisect
import dataclasses
import functools
import itertools
import math
import statistics

import numpy as np
import pytest

import symgrad as sg
from symgrad import graph as g
from tests.fuzz.python.checking import interpreting
from tests.transforms.agreement import assert_agrees

N = 70
Y = np.random.default_rng(0).normal(size=N)
POINT = np.array([0.6, 0.35, 0.8])
ROWS = [{"y": y, "group": k % 3, "note": "text"} for k, y in enumerate(Y.tolist())]


@pytest.fixture(autouse=True)
def _without_compiling():
    with interpreting():
        yield


@dataclasses.dataclass
class State:
    x: float
    v: float


def rows(p):
    return sum((row["y"] - p[row["group"]]) ** 2 for row in ROWS)


def list_of_numbers(p):
    u = [0] * N
    for t in range(2, N):
        u[t] = p[0] * u[t - 1] - p[1] * u[t - 2] + Y[t]
    u[3] = p[2]
    return sum(v * v for v in u)


def dict_as_state(p):
    s, history = {"S": 0.9, "I": 0.1}, []
    for _ in range(N):
        new = 0.1 * p[0] * s["S"] * s["I"]
        s = {"S": s["S"] - new, "I": s["I"] + new - 0.1 * p[1] * s["I"]}
        history.append(s)
    return s["S"] + history[20]["I"]


def object_as_state(p):
    s = State(1.0, 0.0)
    for _ in range(N):
        s = State(s.x + 0.1 * s.v, s.v - 0.1 * p[0])
        if s.x < 0:
            s = State(-s.x, -p[1] * s.v)
    return s.x * s.v


def tuples_in_a_list(p):
    x, history = p, []
    for t in range(N):
        x = np.sin(x + Y[t])
        history.append((t, x[0] * x[1], x[2]))
    return np.sum(np.array(history) ** 2 / N) + history[-1][1]


def list_from_a_while(p):
    t, x, history = 0.0, 1.0, []
    while t < 3:
        t, x = t + 0.05, x + 0.05 * (p[0] - x * p[1])
        history.append(x)
    return np.trapezoid(history)


def choices(p):
    pairs = sum(abs(a - b) for a, b in itertools.combinations(Y[:12] * p[0], 2))
    K = np.empty((9, 8))
    for i, j in np.ndindex(K.shape):
        K[i, j] = np.exp(-p[1] * (Y[i] - Y[j]) ** 2)
    return pairs + K.sum() + sum(a * Y[i] for i, a in itertools.product(range(N), p))


def mapped(p):
    total = sum(map(lambda v: (v - p[0]) ** 2, Y))
    return total + functools.reduce(lambda a, b: a / 2 + b * p[1], Y, 0)


@pytest.mark.parametrize(
    "f",
    [
        *(rows, list_of_numbers, dict_as_state, object_as_state, tuples_in_a_list),
        *(list_from_a_while, choices, mapped),
    ],
)
def test_the_graph_does_not_grow_with_the_steps(f):
    assert_agrees(f, POINT)
    assert len(g.walk_steps(sg.jit(f).function(POINT)._definition.program.outputs)) < 2.5 * N


def changed_after_the_loop(p):
    s = best = State(1.0, 0.0)
    for t in range(20):
        s = State(s.x + p[0] * Y[t], s.v + p[1])
        best = s if s.x >= best.x else best
    s.v = best.v = s.v * p[2]
    best.x += 1
    return s.x * best.x + s.v


def changed_in_the_step(p):
    first = s = {"x": 1.0}
    for t in range(20):
        s["x"] *= p[0]
        s = {"x": s["x"] + Y[t]}
    return first["x"] * s["x"]


def changed_in_the_list(p):
    history = [[p[0] * y, y] for y in Y[:20]]
    history[-1][0] = p[1]
    for row in history:
        row[1] *= p[2]
    return np.sum(np.array(history) ** 2)


def copied_list(p):
    u = [1.0] * 20
    for t in range(1, 20):
        u[t] = u[t - 1] * p[0]
    v = list(u)
    v[2] = p[1]
    return np.dot(u, v)


def newton_with_a_history(p):
    x, errors = 1.0, []
    while abs(x * x - p[0]) > 1e-13:
        x = (x + p[0] / x) / 2
        errors.append(x)
    return x + 0 * len(errors)


def cached(p):
    @functools.lru_cache(None)
    def value(n):
        return p[0] if n < 2 else value(n - 1) / 2 + p[1] * value(n - 2)

    return value(40)


def standard(p):
    return math.dist(p, Y[:3]) + statistics.stdev(p) + p[bisect.bisect([0, 0.5, 1], p[0])]


def merged_with_its_view(p):
    a = np.ones(3)
    b = a[:] if p[0] > 0 else a
    a[0] = 5
    return b @ p


@pytest.mark.parametrize(
    "f",
    [
        *(changed_after_the_loop, changed_in_the_step, changed_in_the_list, copied_list),
        *(newton_with_a_history, cached, standard, merged_with_its_view),
    ],
)
def test_a_change_reaches_every_name(f):
    assert_agrees(f, POINT, is_compiled=False)


def test_a_loop_with_a_history_has_the_slope_of_its_limit_at_the_answer():
    assert sg.grad(newton_with_a_history)(np.ones(3))[0] == pytest.approx(0.5)


def test_a_change_of_a_row_is_seen():
    slope = sg.grad(rows)
    before = slope(POINT)
    ROWS[30]["y"] += 1
    assert slope(POINT) - before == pytest.approx([-2, 0, 0])


def test_a_list_has_each_calls_own_length():
    def f(p):
        x, history = 0.0, [p[0]]
        while x < 1:
            x += p[0]
            history.append(math.sqrt(x))
        return np.sum(history)

    compiled = sg.jit(f)
    for step in 0.3, 0.3, 0.3, 0.45, 0.15, 2.0:
        assert compiled([step]) == pytest.approx(f([step]))
