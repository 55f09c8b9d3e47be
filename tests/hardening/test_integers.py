"""Integers from all over int64 give NumPy's result or an error, and never a stray read."""

import itertools

import numpy as np
import pytest

import symgrad as sg
from tests.fuzz.guards import guarded

LOW, HIGH = -(2**63), 2**63 - 1
EXTREMES = [LOW, LOW + 1, -(2**62) - 1, -1, 0, 1, 3, 2**32 - 1, 2**62, HIGH - 1, HIGH]
ODD = 6364136223846793005
X = np.arange(1.0, 6.0)


def steps(x):
    return sg.arange(x.shape[0]) if isinstance(x, sg.Array) else np.arange(len(x))


ELEMENTWISE = [
    "p < q",
    "p <= q",
    "(p == q) | (p > 3)",
    "p + q > 0",
    "p - q < q",
    "-p >= q",
    "(p == HIGH) | (q < LOW + 1) | (p > HIGH)",
    "np.minimum(p, q)",
    "np.maximum(p + 1, q * 3)",
    "np.minimum(p, HIGH) - np.maximum(q, LOW)",
    "np.clip(p, -2, 7) + np.abs(q) + np.sign(p)",
    "(p * ODD + q) % 7",
    "(p * 6 + q) // 3",
    "np.where(p > q, p, LOW)",
    "x[p % 5] + x[(q * ODD) % 5] + x[np.clip(q, 0, 4)]",
    "np.take(x, p, mode='clip') + x[(p - q) % 5]",
]
INDICES = [
    "x[np.minimum(np.maximum(p, 0) + np.maximum(q, 0), 4)]",
    "x[np.maximum(p, 0) * 2 + np.abs(q)]",
    "x[(p % 3) * 2**61 * q]",
    "x[p - q]",
    "np.pad(x, 2)[p % 9]",
]
OVER_POSITIONS = [
    "np.where(steps(x) >= p, x, 0)",
    "np.sum(np.where(steps(x) <= p, x, 0)) + np.sum(np.where(steps(x) > q, x * x, 0))",
    "np.sum(np.where((steps(x) < p) & (steps(x) + 1 >= q), x, 0))",
    "np.sum(np.where(steps(x) + p < q, x, 0))",
    "np.sum(np.where(steps(x) + p == q, x, 0))",
    "x[(steps(x) * ODD) % 5] + x[np.minimum(steps(x) * 2**62, 4) % x.shape[0]] * p",
    "x[steps(x) * 2**62]",
    "x[steps(x) + p - q]",
    "np.max(np.stack([p, q])[steps(x) % 2]) + np.argmin(np.stack([p, q])[steps(x) % 2])",
]


def formula(text):
    return eval(f"lambda x, p, q: {text}")


def agree(f, plain, p, q):
    try:
        with np.errstate(over="ignore"):
            expected = plain(X, p, q)
    except IndexError:
        for at_end in (False, True):
            with pytest.raises(IndexError, match="out of range"):
                f(*guarded([X, p, q], at_end))
    else:
        np.testing.assert_array_equal(f(*guarded([X, p, q], True)), expected, f"{p=}, {q=}")


def traced(text, length, shape):
    kinds = {name: sg.array(name, shape, dtype=int) for name in "pq"}
    return sg.trace(formula(text), x=length, **kinds)


@pytest.mark.parametrize("length", [5, "n"])
@pytest.mark.parametrize("text", ELEMENTWISE + INDICES + OVER_POSITIONS)
def test_scalars(text, length):
    f = traced(text, length, ())
    for p, q in itertools.product(np.array(EXTREMES), repeat=2):
        agree(f, formula(text), p, q)


@pytest.mark.parametrize("text", ELEMENTWISE + INDICES)
def test_arrays(text):
    f = traced(text, "n", "m")
    pairs = np.array(list(itertools.product(EXTREMES, repeat=2)))
    for some in pairs[:, None] if text in INDICES else [pairs]:
        agree(f, formula(text), *some.T.copy())


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "sort"])
def test_extrema_of_the_last_integers(name):
    f = sg.trace(lambda a: getattr(np, name)(a), a=sg.array("a", "n", dtype=int))
    for values in ([LOW], [HIGH], [HIGH, HIGH - 1], [LOW + 1, LOW], EXTREMES[::-1]):
        np.testing.assert_array_equal(f(values), getattr(np, name)(values))


@pytest.mark.parametrize("text", ["x[p:q]", "x[p : p + 3] * q", "np.tril(x * x[:, None], p) * q"])
def test_a_bound_that_arithmetic_could_wrap_is_right_or_refused(text):
    f, refused = traced(text, "n", ()), set()
    for p, q in itertools.product(EXTREMES, repeat=2):
        try:
            actual = f(*guarded([X, p, q], True))
        except sg.ShapeError as error:
            refused.add(max(abs(p), abs(q)))
            assert "2**48" in str(error)
        else:
            # NumPy's own np.tril wraps.
            near = max(-9, min(p, 9))
            np.testing.assert_array_equal(actual, formula(text)(X, near, q))
    assert min(refused, default=HIGH) > 2**48
