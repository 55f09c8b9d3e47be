"""Which calls read the function again."""

import collections
from unittest import mock

import numpy as np
import pytest
from scipy import stats

import symgrad as sg
from symgrad.transforms import transformed
from tests.fuzz.python.checking import interpreting

DATA = np.arange(24.0)


@pytest.fixture
def read():
    spy = mock.patch.object(transformed, "read_call", wraps=transformed.read_call)
    with interpreting(), spy as own:
        yield own


def test_an_integer_that_keeps_changing_becomes_an_input(read):
    def f(x, k):
        root = x
        for _ in range(k):  # It starts at its answer, but the count is not up to its values.
            root = (root + 1) / 2
        return root + x * DATA[2 * k : 2 * k + 2].sum()

    slope = sg.grad(f)
    for k in range(8, -1, -1):
        assert slope(1.0, k) == pytest.approx(0.5**k + 4 * k + 1)
    assert read.call_count <= 5
    assert slope.function(1.0, 2)(1.0) == pytest.approx(9.25)


@pytest.mark.parametrize("f", [lambda x, n: np.sum(x * np.ones(n)), lambda x, n: sum([x] * n)])
def test_an_integer_that_is_a_size_stays_a_constant(f, read):
    slope = sg.grad(f)
    assert [slope(1.0, n) for n in range(1, 8)] == list(range(1, 8))


def test_a_slow_path_is_read_again_only_if_its_value_changes(read):
    def delayed(x):
        line = collections.deque([0.0] * 9, maxlen=int(x))
        line.append(x)
        return line[-1] * len(line)

    slope = sg.grad(delayed)
    assert [slope(x) for x in (2.5, 2.6, 2.7, 3.5, 2.8)] == [2, 2, 2, 3, 2]
    assert read.call_count == 2


def test_a_slow_path_raises_at_its_first_call(read):
    with pytest.raises(np.linalg.LinAlgError):
        sg.jit(lambda x: np.linalg.cholesky(-x * np.eye(int(x))))(2.5)


@pytest.mark.parametrize("method", ["average", "min", "max", "dense", "ordinal"])
def test_ranks(method, read):
    ranks = sg.jit(lambda x: stats.rankdata(x, method, axis=1))
    for x in np.array([[[3.0, 1, 3, 2], [0, 0, 0, -1]], [[1, 2, 2, 5], [4, 3, 2, 1]]]):
        np.testing.assert_array_equal(ranks(x), stats.rankdata(x, method, axis=1))
    assert read.call_count == 1


def test_a_divisor_of_zero_in_a_step_that_is_not_taken_is_no_convergence(read):
    def f(x):
        s, k = x, 0
        while k < int(x):
            s, k = x / float(max(s - 1, 0.0)), k + 1
        return s

    assert sg.grad(f)(0.5) == 1


def test_the_overflow_of_int_can_be_caught(read):
    def f(x):
        try:
            return x * int(np.exp(x))
        except OverflowError:
            return 3 * x

    with np.errstate(over="ignore"):
        assert [sg.grad(f)(x) for x in (1.0, 800.0)] == [2, 3]
