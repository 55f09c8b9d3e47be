"""SciPy code as its own reference: its values, and its differences for the slopes."""

import inspect

import numpy as np
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.derive.reverse import pullback
from symgrad.frontend.lifting import as_node
from symgrad.frontend.python.driver import read_symbolic


def flat(value):
    parts = value if isinstance(value, tuple | list) else [value]
    return np.concatenate([np.ravel(part) for part in parts])


def assert_agrees(code, *args, rtol=1e-9, step=1e-6, is_compiled=False):
    """In the values, and in the slope of a random sum of the finite ones along a random line."""
    rng = np.random.default_rng(0)
    args = [np.asarray(arg, float) for arg in args]
    with np.errstate(all="ignore"):
        expected = code(*args)
        is_finite = np.isfinite(flat(expected))
        weights = rng.uniform(0.5, 1.5, is_finite.shape) * is_finite
        lines = [rng.uniform(0.5, 1.5, arg.shape) * rng.choice([-1, 1], arg.shape) for arg in args]
        ends = [flat(code(*[x + h * v for x, v in zip(args, lines)])) for h in (step, -step)]
        slope = np.sum(weights * (ends[0] - ends[1]), where=is_finite) / (2 * step)

    def both(*given):
        value = code(*given)
        value = tuple(value) if type(value) is list else value
        return np.sum(np.where(is_finite, flat(value) * weights, 0)), value

    names = list(inspect.signature(code).parameters)[: len(args)]
    if is_compiled:
        every = tuple(range(len(args)))
        (_, got), gradients = sg.value_and_grad(both, every, has_aux=True)(*args)
    else:
        inputs = [sg.array(name, arg.shape) for name, arg in zip(names, args)]
        total, value = read_symbolic([], [], both, *inputs)
        parts = tuple(value) if isinstance(value, tuple | list) else (value,)
        nodes = [
            *map(as_node, parts),
            *pullback([as_node(total)], [g.ONE], [*map(as_node, inputs)]),
        ]
        found = interpreter.evaluate(nodes, dict(zip(map(as_node, inputs), args)))
        got, gradients = found[: len(parts)], found[len(parts) :]
    shapes = lambda x: [np.shape(part) for part in (x if isinstance(x, tuple | list) else [x])]
    assert shapes(got) == shapes(expected)
    assert_allclose(flat(got), flat(expected), rtol=rtol, atol=1e-13)
    found = sum(np.sum(gradient * v) for gradient, v in zip(gradients, lines))
    assert_allclose(found, slope, rtol=2e-6, atol=1e-7)
