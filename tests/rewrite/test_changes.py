"""Writing one entry costs one entry: in a loop, in nested ones and in written-out ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symgrad import graph as g
from symgrad.compile import closed_program, host, loops_for
from symgrad.lower import loops as ir
from symgrad.lower.schedule import without_tables
from tests.loops import assert_agrees, gradient, traced


def recurrence(s, v):
    n = v.shape[0]
    step = lambda out, i: (s.set(out, i, np.sin(out[i - 1]) / 2 + v[i]), None)
    return np.sum(s.scan(step, s.zeros(n), s.arange(n))[0] ** 2)


def swaps(s, v):
    def step(a, i):
        j = (3 * i + 1) % v.shape[0]
        return s.set(s.set(a, i, a[j] * 0.9), j, np.cos(a[i])), a[i] * a[0]

    last, ys = s.scan(step, v, s.arange(v.shape[0]))
    return np.sum(last * v) + np.sum(ys)


def sometimes(s, v):
    def step(a, i):
        return np.where(i % 3 == 0, a, s.add(a, i // 2, a[i] * a[i - 1])), None

    return np.sum(np.sin(s.scan(step, v, s.arange(v.shape[0]))[0]))


def queue(s, v):
    def step(carry):
        a, i = carry
        return s.set(a, i + 1, a[i] * a[i + 1] + 0.3), i + 1

    return np.sum(s.while_loop(lambda c: c[1] < v.shape[0] - 1, step, (v, 0))[0] ** 2)


def table(s, v):
    n = v.shape[0]

    def row(T, i):
        corner = T[i - 1, 0]
        cell = lambda T, j: (
            s.set(T, (i, j), np.sin(T[i - 1, j] + T[i, j - 1]) + v[j] * corner),
            None,
        )
        T = s.scan(cell, s.set(T, (i, 0), v[i]), s.arange(1, n))[0]
        return s.add(T, (i, 0), T[i, -1]), T[i, 1]

    T, ys = s.scan(row, s.zeros((n, n)), s.arange(n))
    return np.sum(T**2) + np.sum(ys * v)


def triangle(s, v):
    def row(a, i):
        step = lambda c: (s.add(c[0], i, np.sin(c[0][c[1]]) * v[c[1]]), c[1] + 1)
        return s.while_loop(lambda c: c[1] < i, step, (a, 0))[0], None

    return np.sum(s.scan(row, v, s.arange(v.shape[0]))[0] ** 2)


def cube(s, v):
    n = v.shape[0]

    def over(count, step):
        return lambda T, *at: s.scan(lambda T, k: (step(T, *at, k), None), T, s.arange(count))[0]

    cell = lambda T, i, j, k: s.add(T, (i, j, k), np.sin(T[i, k, j] + T[k, j, i] + v[k]))
    return np.sum(over(n, over(n, over(n, cell)))(s.zeros((n, n, n))) ** 2)


def rows(s, v):
    n = v.shape[0]
    step = lambda U, t: (s.set(U, t, np.sin(U[t - 1]) + v * v[t]), None)
    return np.sum(s.scan(step, s.zeros((n, n)), s.arange(n))[0] ** 2)


def loops_inside_steps(f):
    """The most loops that a nest has in the step of a scan."""
    body = loops_for(without_tables(closed_program(f._definition.program))[0], host(False)).body
    steps = [s for s in ir.each(body) if isinstance(s, ir.For) and s.work is not None]
    steps = [s for s in steps if s.loop.index.op is not g.Op.SIZE]
    return max(len(n.loops) for s in steps for n in ir.each(s.body) if isinstance(n, ir.Nest))


@pytest.mark.parametrize("code", [recurrence, swaps, sometimes, queue, table, triangle, cube, rows])
def test_a_step_touches_only_what_it_writes(code):
    f = traced(code, "n")
    assert_agrees(code, f, np.linspace(0.2, 0.9, 5))
    for h in f, f.grad(), f.hvp():
        assert loops_inside_steps(h) == (code is rows)


def test_reverse_over_reverse_changes_in_place_too():
    f, v = traced(recurrence, "n"), np.linspace(0.2, 0.9, 5)
    twice = f.grad().vjp()
    assert loops_inside_steps(twice) == 0
    assert_allclose(twice(v, v), f.hvp()(v, v), rtol=1e-12)


def filled(s, v, n):
    out = s.zeros(n)
    for i in range(n):
        out = s.set(out, i, v[i] * v[i - 1] + np.sin(out[i - 1]))
    return np.sum(out**2)


def binned(s, v, n):
    out = v * 2
    for i in range(n):
        out = s.add(out, (7 * i) % (n // 2) * 2, v[i] * out[(3 * i) % n])
    return np.sum(out * v)


def trajectory(s, v, n):
    U = s.set(s.zeros((n, 3)), 0, v[:3])
    for t in range(1, n):
        U = s.set(U, t, U[t - 1] + np.cos(U[t - 1]) * v[t])
    return np.sum(U**2)


@pytest.mark.parametrize("code", [filled, binned, trajectory])
def test_written_out_updates_make_a_graph_of_linear_size(code):
    def size(n):
        f = traced(lambda s, v: code(s, v, n), n).grad()
        return sum(len(node.args) for node in g.walk(f._definition.program.outputs))

    assert size(400) < 5 * size(100)
    v, small = np.linspace(0.1, 0.5, 30), lambda s, v: code(s, v, 30)
    for shape in 30, "n":
        assert_allclose(traced(small, shape).grad()(v), gradient(small, v), rtol=1e-10)


def windows(s, v):
    step = lambda a, i: (s.set(a, slice(i, i + 2), np.sin(a[i + 1 : i + 3]) * v[i]), None)
    return np.sum(s.scan(step, v, s.arange(v.shape[0] - 2))[0] ** 2)


def pairs(s, v):
    def step(a, i):
        at = np.stack([i, (2 * i + 1) % v.shape[0]])
        return s.set(a, at, np.sin(a[at[::-1]]) + v[i]), None

    return np.sum(s.scan(step, v, s.arange(v.shape[0]))[0] ** 2)


@pytest.mark.parametrize("code", [windows, pairs])
def test_a_step_may_write_a_few_entries_at_once(code):
    f = traced(code, "n")
    assert_agrees(code, f, np.linspace(0.2, 0.9, 5))
    for h in f, f.grad():
        body = loops_for(without_tables(closed_program(h._definition.program))[0], host(False)).body
        steps = [s for s in ir.each(body) if isinstance(s, ir.For) and s.work is not None]
        assert all(g.fixed(s.work) for s in steps)
