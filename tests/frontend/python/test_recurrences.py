"""Arrays that a loop fills in order are carried as a few entries, and mean what they did."""

import math

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.compile import closed_program, host, loops_for
from symgrad.graph.cost import guess
from symgrad.lower.schedule import without_tables
from symgrad.rewrite.changes import changed_carries
from symgrad.rewrite.simplify import simplify

N = 70


def two_back(x):
    h = np.cos(x)
    for t in range(2, N):
        h[t] += np.sin(h[t - 1]) * x[t - 2] - 0.3 * h[t - 2]
    return h


def backwards_and_ahead(x):
    h = x * x
    for t in range(N - 2, 0, -1):
        h[t] = np.tanh(h[t + 1] + h[t - 1])
    return h


def two_places(x):
    h = x + 1
    for t in range(1, N - 1):
        h[t + 1] -= 0.2 * h[t] * h[t - 1]
        if h[t] > 1.4:
            h[t] /= 1 + h[t + 1] ** 2
    return h


def window(x):
    e = np.zeros(N)
    for t in range(3, N):
        e[t] = x[t] - np.dot(x[:3], e[t - 3 : t][::-1]) / 3
    return e


def rows(x):
    U = np.ones((N, 3))
    for t in range(N - 1):
        U[t + 1, 0] = np.sin(U[t, 1] * x[t])
        U[t + 1, 2] = U[t].sum() / 3 + U[t + 1, 0]
    return U.ravel()


def table(x):
    R = np.outer(x[:13], x[20:32])
    for i in range(1, 13):
        for j in range(1, 12):
            R[i, j] = np.sin(R[i - 1, j] + R[i, j - 1] * R[i - 1, j - 1]) + x[i] * x[j] * R[i, j]
    return R.ravel()


def any_earlier(x):
    h = x.copy()
    for t in range(1, N):
        h[t] = np.sin(h[t // 2] + h[t - 1])
    return h


@pytest.mark.parametrize(
    "fill", [two_back, backwards_and_ahead, two_places, window, rows, table, any_earlier]
)
def test_value_and_slope_are_those_of_running_it(fill):
    x, way = np.random.default_rng(0).uniform(0.1, 1, (2, N))
    weights = np.cos(np.arange(len(fill(x))))
    total = lambda x: fill(x) ** 2 @ weights
    program = sg.trace(total, x=N).value_and_grad()._definition.program
    value, slope = interpreter.run(program, [x])
    assert_allclose(value, total(x), rtol=1e-12)
    assert_allclose(slope @ way, (total(x + 1e-6 * way) - total(x - 1e-6 * way)) / 2e-6, rtol=1e-6)
    steps = [n.step for n in g.walk_steps(simplify(program.outputs[:1])) if n.op is g.Op.SCAN]
    in_place = [changed_carries(step.inputs[: step.carries], step.outputs) for step in steps]
    assert steps
    assert any(in_place) == (fill is any_earlier)


def test_an_unused_step_with_an_infinite_slope_leaves_no_nan():
    def last_but_one(x):
        h, before = 1.0, 0.0
        for v in x:
            h, before = np.sqrt(h * v), h
        return before

    x = np.r_[np.ones(19), 0.0]
    assert_allclose(sg.grad(last_but_one)(x), np.r_[0.5 ** np.arange(19, 0, -1), 0], rtol=1e-13)


def test_solvers_for_each_point_give_the_same_bits_on_threads():
    def roots(a):
        found = []
        for c in a:
            x = step = 1.0
            for _ in range(60):
                step = (np.exp(x) + x - c) / (np.exp(x) + 1)
                x -= step
                if abs(step) < 1e-13:
                    break
            found.append(x)
        return np.array(found)

    a, f = np.linspace(1, 9, 5003), sg.jit(roots)
    results = []
    for count in 1, 3:
        with threadpoolctl.threadpool_limits(count, user_api="symgrad"):
            results.append(f(a))
    assert np.array_equal(*results)
    assert_allclose(np.exp(results[0]) + results[0], a, rtol=1e-14)


def shortened(x):
    S, V = x[:41] + 1, np.cos(x[:41])
    for _ in range(40):
        S = S[:-1] * 1.01
        V = np.maximum(x[0] * V[1:] + (1 - x[0]) * V[:-1], np.log(S))
    return V


def shortened_by_the_counter(x):
    V = np.sin(x)
    for i in range(N - 2, 9, -2):
        V = np.sqrt(V[:i] * V[2 : i + 2] + x[:i])
    return V


def lengthened(x):
    p = np.array([1.0])
    for v in x[:40]:
        p = np.append(p * (1 - v), 0) + np.append(0, p * v)
    return p * x[:41]


def overwritten_at_another_length(x):
    part, total = x[:30], 0.0
    for k in range(40):
        part = x[k : k + 29] * np.cos(total)
        total = np.sin(part.mean())
    return part


def soft_table(x):
    R = np.full((19, 21), np.inf)
    R[0, 0] = 0
    for i in range(1, 19):
        for j in range(1, 21):
            ways = -np.array([R[i - 1, j], R[i, j - 1], R[i - 1, j - 1]])
            R[i, j] = (
                (x[i] - x[30 + j]) ** 2 - ways.max() - math.log(np.exp(ways - ways.max()).sum())
            )
    return R[1:, 1:].ravel()


def two_soft_rows(x):
    row, gaps, total = x[:20].copy(), x[20:40], 0.0
    for i in range(17):
        new, opened, left = np.empty(20), np.zeros(20), row[0] * x[i]
        new[0], new[-1] = left + row[1], x[i] / 2
        for j in range(1, 19):
            opened[j] = np.logaddexp(gaps[j], row[j + 1] - x[j])
            left = np.tanh(left + row[j - 1] - new[j - 1] * opened[j])
            new[j], total = left * row[j], total + left**2
        row, gaps = new, opened
    return row + gaps * total


RESIZED = shortened, shortened_by_the_counter, lengthened, overwritten_at_another_length


@pytest.mark.parametrize("code", [*RESIZED, soft_table, two_soft_rows])
def test_changing_lengths_and_tables_of_dear_cells_are_one_loop(code):
    x, way = np.random.default_rng(1).uniform(0.1, 1, (2, N))
    weights = np.cos(np.arange(len(code(x))))
    total = lambda x: code(x) @ weights
    program = sg.trace(total, x=N).value_and_grad()._definition.program
    value, slope = interpreter.run(program, [x])
    assert_allclose(value, total(x), rtol=1e-12)
    assert_allclose(slope @ way, (total(x + 1e-6 * way) - total(x - 1e-6 * way)) / 2e-6, rtol=1e-6)
    assert sum(n.op is g.Op.SCAN for n in g.walk_steps(simplify(program.outputs[:1]))) == 1


def moving_mean(x):
    h = x.copy()
    for t in range(1, len(x)):
        h[t] += np.mean(np.tanh(h[max(0, t - 20) : t]))
    return h @ h


def overlapping_blocks(x):
    h = np.cos(x)
    for t in range(0, len(x) - 19, 3):
        h[t : t + 19] += 0.1 * np.sin(h[t : t + 19][::-1]) * x[t]
    return h @ x


def neighbours(x):
    n = len(x)
    return sum(
        np.sin(x[i] - x[j] ** 2) for i in range(n) for j in range(max(0, i - 3), min(n, i + 9))
    )


def elimination(x):
    n, B = len(x), np.outer(x, np.arange(27.0)) / 99 + np.eye(27)[13]
    for k in range(n - 1):
        for i in range(k + 1, min(k + 14, n)):
            if x[i] > 0.3:
                B[i, 13 + k - i] /= B[k, 13]
                for j in range(k + 1, min(k + 14, n)):
                    B[i, 13 + j - i] -= B[i, 13 + k - i] * B[k, 13 + j - k]
    return np.sum(B**2)


@pytest.mark.parametrize("code", [moving_mean, overlapping_blocks, neighbours, elimination])
def test_the_gradient_along_a_band_takes_linear_work(code):
    x, way = np.random.default_rng(2).uniform(0.1, 1, (2, N))
    slope = sg.grad(code)(x) @ way
    assert_allclose(slope, (code(x + 1e-6 * way) - code(x - 1e-6 * way)) / 2e-6, rtol=1e-6)

    def work(n):
        program = closed_program(sg.trace(code, x=n).grad()._definition.program)
        return guess(loops_for(without_tables(program)[0], host(False)).work)

    assert work(4000) < 12 * work(400)
