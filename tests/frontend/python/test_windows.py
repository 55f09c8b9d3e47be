"""Slices whose length differs from step to step, in loops that are read once."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from tests.fuzz.python.checking import interpreting
from tests.transforms.agreement import assert_agrees

N = 14
POINT = np.random.default_rng(0).uniform(0.5, 1.5, N)
MATRIX = np.random.default_rng(1).uniform(-1, 1, (N, N))


def self_exciting(x):
    t = np.cumsum(x)
    return sum(np.log(0.3 + np.sum(np.exp(t[:i] - t[i]))) for i in range(N))


def forward_substitution(x):
    y = np.zeros(N)
    for i in range(N):
        y[i] = (1 - MATRIX[i, :i] @ y[:i]) / (3 + x[i])
    return y @ y


def cholesky(x):
    A, L = MATRIX @ MATRIX.T + np.diag(x), np.zeros((N, N))
    for j in range(N):
        L[j, j] = np.sqrt(A[j, j] - np.sum(L[j, :j] ** 2))
        L[j + 1 :, j] = (A[j + 1 :, j] - L[j + 1 :, :j].dot(L[j, :j])) / L[j, j]
    return L.sum()


def elimination(x):
    A = MATRIX + np.diag(5 + x)
    for k in range(N - 1):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return np.log(np.diag(A)).sum() + A[-1, 0]


def moving_statistics(x):
    total = 0.0
    for i in range(1, N + 1):
        recent = x[max(0, i - 4) : i]
        total += recent.mean() * recent.max() + np.var(recent) * len(recent) + recent[-1]
    return total


def batches(x):
    return sum(np.prod(x[i : i + 3]) for i in range(N))


def renewal(x):
    y = np.ones(N)
    for i in range(1, N):
        y[i] = np.dot(y[:i][::-1], x[1 : i + 1]) / 4 + np.sum(x[i - 1 :: -1] * np.arange(i)) / 50
    return y[-1]


def tree(x):
    values = x.copy()
    for i in range(N - 1, 0, -1):
        live = values[: i + 1]
        live *= 0.99
        values[:i] = np.maximum(0.6 * live[1:] + 0.4 * live[:-1], 0.9 + np.diff(live) ** 2)
    return values[0]


def pairs(x):
    total = 0.0
    for i, a in enumerate(x):
        for b in x[i + 1 :]:
            total += np.sin(a * b)
    return total


def nested(x):
    return sum(np.sum(x[j:i]) ** 2 for i in range(N) for j in range(i))


@pytest.mark.parametrize(
    "f",
    [
        *(self_exciting, forward_substitution, cholesky, elimination, moving_statistics),
        *(batches, renewal, tree, pairs, nested),
    ],
)
def test_a_loop_with_such_slices_is_compiled_and_right(f):
    with interpreting():
        assert_agrees(f, POINT)


@pytest.mark.parametrize("f", [cholesky, tree])
def test_it_is_right_in_machine_code(f):
    assert_agrees(f, POINT)


@pytest.mark.parametrize(
    "use", [np.sort, np.cumsum, lambda w: np.zeros(N - len(w)) + 1, lambda w: np.array(list(w))]
)
def test_what_cannot_be_padded_is_still_right(use):
    def f(x):
        return sum(np.sum(use(x[:i]) ** 2 * x[0]) * use(x[:i])[-1] for i in range(1, N))

    with interpreting():
        assert_agrees(f, POINT, is_compiled=False)


def test_a_list_keeps_each_slice_at_its_own_length():
    def f(x):
        parts = [x[:i] for i in range(1, N)]
        return np.concatenate(parts) @ np.arange(N * (N - 1) // 2)

    with interpreting():
        assert_agrees(f, POINT, is_compiled=False)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_every_end_is_clipped_as_python_does(step):
    ends = [lambda i: None, lambda i: i, lambda i: 3 - i, lambda i: 2 * i - 9]
    for start, stop in itertools.product(ends, repeat=2):

        def f(x, start=start, stop=stop):
            y, total = np.arange(6.0) + x, 0.0
            for i in range(-7, 8):
                part = y[start(i) : stop(i) : step]
                total += np.sum(part * np.arange(len(part))) + i * len(part)
                part += 1
            return total + y @ y

        with interpreting():
            assert_allclose(sg.jit(f)(0.5), f(0.5))


def test_a_trace_has_them_at_named_sizes():
    def f(x):
        return sum(x[i] * np.sum(x[:i]) + x[i:].mean() for i in range(len(x)))

    traced = sg.trace(f, x="n")
    for n in 1, 5, N:
        assert_allclose(traced(POINT[:n]), f(POINT[:n]))
