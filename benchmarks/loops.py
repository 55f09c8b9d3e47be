"""The measurements of loops behind `benchmarks.targets`. Each runs in a process of its own."""

import math
import time
from functools import partial

import numpy as np

import symgrad as sg
from benchmarks.process import time_per_call, watch_memory


def _recurrence(v):
    step = lambda out, i: (out.at[i].set(out[i - 1] / 2 + v[i]), None)
    return np.sum(sg.scan(step, sg.zeros(v.shape[0]), sg.arange(v.shape[0]))[0] ** 2)


def _table(v):
    n = v.shape[0]

    def row(T, i):
        cell = lambda T, j: (T.at[i, j].set(T[i - 1, j] / 2 + T[i, j - 1] * v[j]), None)
        return sg.scan(cell, T, sg.arange(1, n))[0], None

    return np.sum(sg.scan(row, sg.ones((n, n)), sg.arange(1, n))[0] ** 2)


def updates(nested: bool, steps: int, seconds: float) -> dict:
    f = sg.trace(_table if nested else _recurrence, v="n")
    v = np.full(math.isqrt(steps) if nested else steps, 0.3)
    slope, curvature = f.grad(), f.hvp()
    np.testing.assert_allclose(slope(v) @ v, (f(v * 1.00001) - f(v * 0.99999)) / 2e-5, rtol=1e-5)
    calls = {"value": partial(f, v), "grad": partial(slope, v), "hvp": partial(curvature, v, v)}
    return {name: time_per_call(call, seconds) for name, call in calls.items()}


def written_out(count: int) -> dict:
    def loss(v):
        out = sg.zeros(count)
        for i in range(count):
            out = out.at[i].set(v[i] * v[i - 1])
        return np.sum(out**2)

    start = time.perf_counter()
    slope = sg.trace(loss, v=count).grad()(np.ones(count))
    np.testing.assert_allclose(slope, 4)
    return {"time": time.perf_counter() - start}


def _reaction(rates, u, steps):
    """Fisher's equation on a ring, by the classical Runge-Kutta method."""

    def slope(u):
        return rates[0] * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + rates[1] * u * (1 - u)

    def step(u, _):
        a = slope(u)
        b = slope(u + 5e-4 * a)
        c = slope(u + 5e-4 * b)
        return u + 1e-3 / 6 * (a + 2 * b + 2 * c + slope(u + 1e-3 * c)), None

    return np.sum(sg.scan(step, u, length=steps)[0] ** 2)


def _reaction_at(states: int, steps: int) -> tuple:
    f = sg.trace(_reaction, rates=2, u="n", steps=sg.array("steps", (), int))
    return f, (np.ones(2), np.linspace(0, 1, states), steps)


def forward_memory(states: int, steps: int) -> dict:
    f, data = _reaction_at(states, steps)
    tangent = f.jvp("rates")
    tangent(*data[:2], steps // 10, np.ones(2))
    peak = watch_memory()
    tangent(*data, np.ones(2))
    return {"memory": peak()}


def reverse_cost(states: int, steps: int, seconds: float) -> dict:
    f, data = _reaction_at(states, steps)
    peak, both = watch_memory(), f.value_and_grad(("rates", "u"))
    np.testing.assert_allclose(both(*data)[0], f(*data), rtol=1e-10)
    calls = {"value": partial(f, *data), "both": partial(both, *data)}
    return {name: time_per_call(call, seconds) for name, call in calls.items()} | {"memory": peak()}


def ragged(rows: int, seconds: float) -> dict:
    """Newton's method for each of many numbers, as a `while` in a batch."""

    def root(a):
        return sg.while_loop(lambda x: abs(x * x - a) > 1e-12 * a, lambda x: (x + a / x) / 2, 1.0)

    f, a = sg.trace(root, a=()), np.linspace(0.5, 50, rows)
    np.testing.assert_allclose(f.grad()(a), 0.5 / np.sqrt(a))
    calls = {"value": partial(f, a), "grad": partial(f.grad(), a)}
    return {name: time_per_call(call, seconds) for name, call in calls.items()}
