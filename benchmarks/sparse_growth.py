"""The measurements of sparse work behind `benchmarks.targets`. Each has a process of its own."""

import itertools
import time
from functools import partial

import numpy as np
import scipy.sparse
import sympy as sp

import symgrad as sg
from benchmarks.process import time_per_call, watch_memory


def _measured(jacobian, at, size: int, seconds: float) -> dict:
    """`at(size)` gives what to bind and the arguments. The first call only finds the pattern."""
    bound, args = at(max(size // 10, 30))
    jacobian.bind(**bound)(*args)
    bound, args = at(size)
    call, peak = partial(jacobian.bind(**bound), *args), watch_memory()
    start = time.perf_counter()
    count = call().nnz
    first = time.perf_counter() - start
    return {"first": first, "time": time_per_call(call, seconds), "memory": peak(), "nnz": count}


def stencil(steps: int, points: int, seconds: float) -> dict:
    step = lambda u, _: (u + 0.1 * (np.roll(u, 1) - u) ** 2, None)
    f = sg.trace(lambda u: sg.scan(step, u, length=steps)[0], u="n")
    at = lambda n: ({}, [np.linspace(0, 1, n)])
    return _measured(f.jacobian(sparse=True), at, points, seconds)


def diffusion(side: int, seconds: float) -> dict:
    """The points differ, since a solve with one of the latest matrices needs no factorisation."""
    from examples.diffusion import problem

    misfit, truth = problem(side)
    points = (truth * (1 + 1e-6 * k) for k in itertools.count())
    product = sg.jit(misfit).function(truth).hvp()
    calls = {"scipy": misfit, "value": sg.jit(misfit), "grad": sg.value_and_grad(misfit)}
    calls["hvp"] = lambda x: product(x, truth)
    for call in calls.values():
        call(next(points)), call(next(points))
    return {k: time_per_call(lambda f=f: f(next(points)), seconds) for k, f in calls.items()}


def interp(points: int, seconds: float) -> dict:
    f = sg.trace(lambda v, grid, at: np.interp(at, grid, v), v="n", grid="n", at="m")

    def at(n):
        grid = np.linspace(0, 1, n)
        return {"grid": grid, "at": 0.99 * grid}, [np.ones(n)]

    return _measured(f.jacobian("v", sparse=True), at, points, seconds)


def _pixels(cameras, points, seen_by, seen):
    rotation, translation, point = cameras[seen_by, :3], cameras[seen_by, 3:], points[seen]
    angle = np.linalg.norm(rotation, axis=1, keepdims=True)
    axis = rotation / angle
    along = axis * np.sum(axis * point, axis=1, keepdims=True)
    turned = along + (point - along) * np.cos(angle) + np.cross(axis, point) * np.sin(angle)
    moved = turned + translation
    return (800 * moved[:, :2] / moved[:, 2:]).ravel()


def bundle(observations: int, seconds: float) -> dict:
    indices = {name: sg.array(name, "n", int) for name in ("seen_by", "seen")}
    f, rng = (
        sg.trace(_pixels, cameras=("c", 6), points=("p", 3), **indices),
        np.random.default_rng(0),
    )

    def at(n):
        cameras = rng.normal([0, 0, 0, 0, 0, 6], 0.5, (n // 500 + 2, 6))
        bound = {"seen_by": rng.integers(len(cameras), size=n), "seen": np.arange(n) // 4}
        return bound, [cameras, rng.uniform(-1, 1, (n // 4 + 1, 3))]

    return _measured(f.jacobian(["cameras", "points"], sparse=True), at, observations, seconds)


def csr(rows: int, seconds: float) -> dict:
    """The sum of the sines of a banded matrix times a vector, with 1 to 9 entries in a row."""
    i, k, n, e = sp.symbols("i k n e", integer=True)
    val, x = sp.IndexedBase("val", shape=(e,)), sp.IndexedBase("x", shape=(n,))
    col = sp.IndexedBase("col", shape=(e,), integer=True)
    ptr = sp.IndexedBase("ptr", shape=(n + 1,), integer=True)
    row = sp.Sum(val[k] * x[col[k]], (k, ptr[i], ptr[i + 1] - 1))
    f = sg.function([val, x, col, ptr], sp.Sum(sp.sin(row), (i, 0, n - 1)))

    rng = np.random.default_rng(0)
    counts = rng.integers(1, 10, rows)
    columns = (np.repeat(np.arange(rows), counts) + rng.integers(20, size=counts.sum())) % rows
    values, vector, starts = (
        rng.normal(size=len(columns)),
        rng.normal(size=rows),
        np.cumsum([0, *counts]),
    )
    matrix = scipy.sparse.csr_array((values, columns, starts), shape=(rows, rows))
    f, gradient = f.bind(col=columns, ptr=starts), matrix.T @ np.cos(matrix @ vector)
    np.testing.assert_allclose(f.grad(x)(values, vector), gradient, atol=1e-9)
    calls = {
        "scipy": lambda: np.sin(matrix @ vector).sum(),
        "value": partial(f, values, vector),
        "grad": partial(f.grad((val, x)), values, vector),
        "hvp": partial(f.hvp(x), values, vector, vector),
    }
    for call in calls.values():
        call()
    return {name: time_per_call(call, seconds) for name, call in calls.items()}
