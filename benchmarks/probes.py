"""The measurements behind `benchmarks.targets`. Each runs in a process of its own."""

import time
from functools import partial

import numpy as np
import sympy as sp

import symgrad as sg
from benchmarks.measure import BY_NAME
from benchmarks.process import time_per_call, watch_memory
from benchmarks.tools import with_symgrad


def _function(name: str, size: int) -> tuple:
    workload = BY_NAME[name]
    data = workload.data(size)
    return with_symgrad.function(workload, size, data), data


def call_overhead(seconds: float) -> dict:
    import numba

    x, y = sp.symbols("x y")
    calls = {"ours": sg.function([x, y], x * y + x), "njit": numba.njit(lambda x, y: x * y + x)}
    assert calls["ours"](2.0, 3.0) == calls["njit"](2.0, 3.0)
    return {name: time_per_call(partial(f, 2.0, 3.0), seconds) for name, f in calls.items()}


def gradient_cost(name: str, size: int, seconds: float) -> dict:
    f, data = _function(name, size)
    both = with_symgrad.derivative(BY_NAME[name], f)
    np.testing.assert_allclose(both(*data)[0], f(*data), rtol=1e-10)
    calls = {"value": f, "both": both}
    return {label: time_per_call(partial(call, *data), seconds) for label, call in calls.items()}


def pair_memory(atoms: int) -> dict:
    peak = watch_memory()
    f, data = _function("lennard-jones", atoms)
    _, gradient = f.value_and_grad("r")(*data)
    memory = peak()
    np.testing.assert_allclose(gradient.sum(axis=0), 0, atol=1e-9 * atoms)  # Forces cancel.
    return {"memory": memory}


def hessian_memory(n: int) -> dict:
    peak = watch_memory()
    f, data = _function("rosenbrock", n)
    hessian = f.hessian("x", sparse=True)(*data)
    assert hessian.nnz == 3 * n - 2
    return {"memory": peak()}


def straight_line(operations: int) -> dict:
    """The first call of a random formula with that many operations, none repeated or unused."""
    rng = np.random.default_rng(0)
    inputs = list(sp.symbols("x:16"))
    live, done = list(inputs), 0
    while done < operations:
        # Each step replaces the value that it read, and keeps it between -1 and 1.
        i, j, k = rng.choice(len(live), 3, replace=False)
        weight = sp.Float(rng.uniform(0.2, 0.5))
        product = sp.Mul(live[i], live[j], evaluate=False)
        live[i] = sp.Mul(weight, sp.Add(product, live[k], evaluate=False), evaluate=False)
        done += 3
        if done % 60 == 0:
            live[i] = sp.sin(live[i], evaluate=False)
            done += 1
    start = time.perf_counter()
    values = sg.function([inputs], live)(np.full(len(inputs), 0.3))
    seconds = time.perf_counter() - start
    assert np.isfinite(values).all()
    return {"time": seconds}


def deep_chain(depth: int) -> dict:
    """The first call of the gradient of `e = sin(e)*e + x`, repeated."""
    e = x = sp.Symbol("x")
    for _ in range(depth):
        e = sp.sin(e) * e + x
    start = time.perf_counter()
    slope = sg.function([x], e).grad(x)(0.1)
    seconds = time.perf_counter() - start

    value, expected = 0.1, 1.0
    for _ in range(depth):
        expected = (np.cos(value) * value + np.sin(value)) * expected + 1
        value = np.sin(value) * value + 0.1
    np.testing.assert_allclose(slope, expected, rtol=1e-12)
    return {"time": seconds}


def torch_loss(n: int, seconds: float) -> dict:
    """Forward and backward through one loss: fused by `to_torch()`, and in eager PyTorch."""
    import torch

    def student_loss(m, mean, log_scale, y):
        z = (y - mean) * m.exp(-log_scale)
        return log_scale + 2 * m.log(1 + z**2 / 3)

    symbols = list(sp.symbols("mean log_scale y"))
    point = sg.function(symbols, student_loss(sp, *symbols))
    arrays = [sg.array(symbol.name, "n") for symbol in symbols]
    losses = {
        "ours": sg.function(arrays, np.mean(point(*arrays))).to_torch(),
        "eager": lambda *args: student_loss(torch, *args).mean(),
    }
    args = [torch.tensor(row) for row in np.random.default_rng(0).normal(size=(3, n))]
    leaves = [args[0].requires_grad_(), args[1].requires_grad_()]

    def step(loss):
        return torch.autograd.grad(loss(*args), leaves)

    torch.testing.assert_close(step(losses["ours"]), step(losses["eager"]), rtol=1e-9, atol=1e-15)
    return {name: time_per_call(partial(step, loss), seconds) for name, loss in losses.items()}
