"""Every call means what the function would mean at that moment."""

import collections
import contextlib
import functools
import math
import operator
import re
import warnings
import zlib

import numpy as np
import pytest
import scipy.ndimage
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad.frontend.python import library
from tests.fuzz.python.checking import interpreting
from tests.transforms.agreement import assert_agrees

X = np.array([0.5, -1.0, 2.0, 0.7, 1.3, -0.2])


@pytest.fixture(autouse=True)
def _without_compiling():
    with interpreting():
        yield


def test_nothing_is_frozen():
    data, settings = np.ones(6), {"gain": 1.0, "power": 2}

    def helper(x):
        return x

    def loss(x):
        return settings["gain"] * np.sum(np.sqrt(data) * helper(x) ** settings["power"])

    both = sg.value_and_grad(loss)
    for change in range(6):
        data[change] += 1
        settings["gain"] *= 2
        settings["power"] += change == 3
        if change == 4:
            helper = np.sin
        assert_allclose(both(X)[0], loss(X))


def test_a_random_draw_is_new_each_time():
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    slope = sg.grad(lambda x: x @ ours.normal(size=6))
    assert_allclose([slope(X) for _ in range(3)], theirs.normal(size=(3, 6)))


def test_effects_happen_once_for_each_call_with_numbers(capsys):
    history = []

    def loss(x):
        value = x @ x
        print(f"{value:.1f}")
        if value > 10:
            history.append(value)
        return value

    slope = sg.grad(loss)
    for k in 1, 2, 1, 3:
        assert_allclose(slope(k * X), 2 * k * X)
    assert_allclose(history, [4 * X @ X, 9 * X @ X])
    assert capsys.readouterr().out.split() == [f"{k * k * X @ X:.1f}" for k in (1, 2, 1, 3)]


def test_a_warning_that_is_not_reached_leaves_a_loop_compiled():
    def loss(x):
        level = 1.0
        for i in range(50):
            level = 0.5 * level + x[i % 6] + 1
            if level < 0:
                warnings.warn("negative", stacklevel=1)
                return 1e10
        return level

    assert_agrees(loss, X)
    both = sg.value_and_grad(loss)
    for _ in range(2):
        assert_allclose(both(X)[0], loss(X))
        with pytest.warns(match="negative") as caught:
            assert both(X - 5)[0] == 1e10
        assert len(caught) == 1


def test_errors_are_raised_and_caught_as_they_would_be():
    def loss(x):
        assert x[1] < 5, "too large"
        try:
            return math.log(x[0]) + np.linalg.cholesky(np.diag(x[2:4])).sum()
        except ValueError:
            return -x[0]

    slope = sg.grad(loss)
    assert [slope(x)[0] for x in (X, -X, X, X * [1, 1, -1, 1, 1, 1])] == [2, -1, 2, -1]
    with pytest.raises(AssertionError, match="too large"):
        slope(-10 * X)


def test_a_refusal_is_not_swallowed_and_names_the_users_line():
    def loss(x):
        try:
            return float(scipy.ndimage.zoom(x, 2, order=5, mode="grid-wrap").sum()) + zlib.crc32(x)
        except Exception:
            return 1e10

    line = loss.__code__.co_firstlineno + 2
    with pytest.raises(sg.DerivativeError, match=re.escape(f"{__file__}:{line}")):
        sg.grad(loss)(X)


@pytest.mark.parametrize("caught", [(), KeyError])
def test_a_fault_of_the_reader_is_no_result_and_no_error_of_the_users(caught, monkeypatch):
    def loss(x):
        try:
            return abs(x[0])
        except caught:
            return 1e10

    monkeypatch.setitem(library.RULES, abs, lambda *_: {}["fault"])
    with pytest.raises(sg.UnsupportedError, match=r"cannot read it|does not do what it does"):
        sg.grad(loss)(X)


def flat(x):
    a, b, _, d = np.outer(x[:2], x[2:4]).flat
    return a * b + d + np.sum(np.array(x.flat)) + sum(i[0] * v for i, v in np.ndenumerate(x))


def delayed(x):
    line = collections.deque([0.0] * 3, maxlen=3)
    for v in x:
        line.append(v + line[0] * line[-1])
    return sum(line) + np.mean(line) * len(line)


def by_positions(x):
    y = x * 1
    low = np.where(y < 0.6)[0]
    y[low] = y[low] ** 2
    y[np.nonzero(x > 1)] *= 3
    return y @ y / len(low)


def matched(x):
    match ("power", 3), x[0] > 0:
        case ("root", _), _:
            return np.sqrt(x[0])
        case ("power" | "pow", int(n)), _ if x[1] < 0:
            return x[2] ** n
    return x[3]


def by_operator(x):
    y = x * 1
    operator.imul(y[:3], x[3:])
    operator.setitem(y, 5, y[0] * y[1])
    return y @ y


def written_by_a_library(x):
    y = np.zeros(6)
    if x[0] > 0:
        scipy.ndimage.maximum_filter1d(np.arange(6.0), 3, output=y)
    if x[0] < 0:
        scipy.ndimage.maximum_filter1d(np.arange(6.0), 5, output=y)
    return x @ y


def large_integers(x):
    code = 1
    for v in [*x, *x, *x]:
        code = code * 37 + bool(v > 0)
    return x[0] * (code % 7)


@functools.cache
def weights(n):
    return np.linspace(0, 1, n)


@contextlib.contextmanager
def quietly():
    with np.errstate(all="ignore"):
        yield


def managed(x):
    with quietly():
        return x @ weights(len(x)) * [x[k] for k in range(6) if x[k] > 0][-1]


@pytest.mark.parametrize(
    ("f", "is_compiled"),
    [
        *[(f, True) for f in (flat, delayed, by_positions, matched, by_operator)],
        *[(f, False) for f in (written_by_a_library, large_integers, managed)],
        (lambda x: scipy.optimize.rosen_hess(x).sum(), True),
        (lambda x: scipy.stats.skew(x) + scipy.stats.zscore(x)[0], True),
        (lambda x: scipy.stats.pearsonr(x, X**2)[0], False),
    ],
)
def test_code_as_libraries_write_it(f, is_compiled):
    assert_agrees(f, X, is_compiled)


def test_explain_names_the_slow_line():
    def loss(x):
        kept = x[x > 0]
        return np.cumsum(kept) @ kept

    slope = sg.grad(loss)
    assert f"{__file__}:{loss.__code__.co_firstlineno + 2} call: slow" in slope.explain(X)
    assert_agrees(loss, X, is_compiled=False)
    assert_agrees(loss, -X, is_compiled=False)


def test_a_return_after_a_loop_whose_test_has_a_branch():
    def f(x):
        y, k = np.zeros(5), 0
        while True:
            if k >= 15:
                break
            k += 1
            if x[0] > 0.9:
                y = y.copy()
            else:
                y[1] += x[2]
        if np.any(y > 1):
            return 100 * y.sum()
        return y.sum()

    assert_agrees(f, X)


def test_a_reading_that_starts_again_changes_an_array_once():
    state, log = np.zeros(2), []

    def f(x):
        state[:] += 1
        if x[0] > 0:
            log.append(x[0])
        return x[0] * state[0]

    assert [sg.grad(f)(X)[0] for _ in range(2)] == [1, 2] and log == [0.5, 0.5]


def test_a_write_reaches_an_array_from_outside_that_a_branch_has_chosen():
    state = np.zeros(6)

    def f(x):
        chosen = state[:] if x[0] > 0 else x * 1
        chosen[1] = 7
        return x[0]

    sg.grad(f)(-X)
    assert not state.any()
    sg.grad(f)(X)
    assert state[1] == 7
