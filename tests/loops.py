"""Code with loops, run on plain NumPy and differentiated there by complex steps."""

import types

import numpy as np
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.base.trees import flatten, unflatten


def _scan(step, carry, xs=None, length=None):
    leaves, tree = flatten(xs)
    ys = []
    for k in range(len(leaves[0]) if length is None else length):
        carry, y = step(carry, None if xs is None else unflatten(tree, [x[k] for x in leaves]))
        ys.append(y)
    return carry, np.array(ys)


def _while_loop(condition, step, carry):
    while condition(carry):
        carry = step(carry)
    return carry


def _changed(array, index, value, adds=False):
    array = np.array(array, np.result_type(array, value))
    array[index] = value + adds * array[index]
    return array


PLAIN = types.SimpleNamespace(
    scan=_scan,
    while_loop=_while_loop,
    zeros=np.zeros,
    arange=np.arange,
    set=_changed,
    add=lambda *args: _changed(*args, adds=True),
)
TRACED = types.SimpleNamespace(
    scan=sg.scan,
    while_loop=sg.while_loop,
    zeros=sg.zeros,
    arange=sg.arange,
    set=lambda array, index, value: array.at[index].set(value),
    add=lambda array, index, value: array.at[index].add(value),
)


def traced(code, shape):
    return sg.trace(lambda v: code(TRACED, v), v=shape)


def gradient(code, v):
    steps = 1e-30j * np.eye(v.size).reshape(-1, *v.shape)
    return np.array([code(PLAIN, v + step).imag for step in steps]).reshape(v.shape) * 1e30


def assert_agrees(code, f, v):
    """The value, the gradient, a tangent and a product with the Hessian."""
    u = np.cos(np.arange(v.size)).reshape(v.shape)
    slopes = gradient(code, v)
    assert_allclose(f(v), code(PLAIN, v), rtol=1e-12)
    assert_allclose(f.grad()(v), slopes, rtol=1e-10, atol=1e-12)
    assert_allclose(f.jvp()(v, u), np.sum(slopes * u), rtol=1e-10, atol=1e-12)
    curvature = (gradient(code, v + 1e-6 * u) - gradient(code, v - 1e-6 * u)) / 2e-6
    assert_allclose(f.hvp()(v, u), curvature, rtol=1e-5, atol=1e-6 * (1 + abs(slopes).max()))
