"""However an iteration is written, it has the derivatives of its limit, or none."""

import collections
import math
import warnings

import numpy as np
import pytest

import symgrad as sg
from tests.fuzz.python.checking import interpreting
from tests.transforms.agreement import assert_agrees


@pytest.fixture(autouse=True)
def _without_compiling():
    with interpreting():
        yield


def returning(a):
    x = 1.0
    for _ in range(50):
        f = x**3 - a
        if abs(f) < 1e-14:
            return x
        x -= f / (3 * x * x)
    raise RuntimeError


def returning_after_the_step(a):
    x = 1.0
    while True:
        step = (x**3 - a) / (3 * x * x)
        x -= step
        if abs(step) < 1e-14:
            return x


def returning_from_a_vector(a):
    x = np.ones(2)
    for _ in range(50):
        f = x**3 - a
        if np.linalg.norm(f) < 1e-14:
            return x.mean()
        x = x - f / (3 * x * x)
    raise RuntimeError


def damped(a):
    x, f = 1.0, lambda x: x**3 - a
    while abs(f(x)) > 1e-14:
        step, t = f(x) / (3 * x * x), 1.0
        while abs(f(x - t * step)) >= abs(f(x)) and t > 1e-4:
            t /= 2
        x -= t * step
    return x


def checked_first(a):
    x = 1.0
    if abs(x**3 - a) < 1e-14:
        return x
    while abs(x**3 - a) >= 1e-14:
        x -= (x**3 - a) / (3 * x * x)
    return x


def in_a_list(a):
    xs = [1.0]
    for _ in range(200):
        xs.append(xs[-1] - (xs[-1] ** 3 - a) / 5)
        if abs(xs[-1] - xs[-2]) < 1e-14:
            break
    return xs[-1]


def in_an_array(a):
    xs = np.ones(200)
    for i in range(199):
        xs[i + 1] = xs[i] - (xs[i] ** 3 - a) / 5
        if abs(xs[i + 1] - xs[i]) < 1e-14:
            break
    return xs[i + 1]


def recursive(a, x=1.0):
    new = x - (x**3 - a) / (3 * x * x)
    return new if abs(new - x) < 1e-14 else recursive(a, new)


class WarmStart:
    x = 1.0

    def __call__(self, a):
        while abs(self.x**3 - a) > 1e-13:
            self.x -= (self.x**3 - a) / (3 * self.x**2)
        return self.x


@pytest.mark.parametrize(
    "root",
    [
        *(returning, returning_after_the_step, returning_from_a_vector, damped, checked_first),
        *(in_a_list, WarmStart()),
    ],
)
def test_a_cube_root_has_its_slope_from_any_start(root):
    slope = sg.grad(root)
    for a in 1.0, 1.5, 1.5:
        assert slope(a) == pytest.approx(a ** (-2 / 3) / 3)


def test_where_the_limit_cannot_be_had_there_is_no_slope():
    for root in in_an_array, recursive:
        assert sg.grad(root)(1.5) == pytest.approx(1.5 ** (-2 / 3) / 3)
    assert math.isnan(sg.grad(in_an_array)(1.0))
    with pytest.raises(sg.DerivativeError, match="starts at its answer"):
        sg.grad(recursive)(1.0)


def test_a_simulation_that_stops_in_a_band_has_its_own_slope():
    def settle(k):
        x = 0.0
        while abs(1 - x) > 0.005:
            x += k[0] * (1 - x)
        return x

    assert_agrees(settle, [0.3])


def test_a_delay_line_and_an_early_end():
    def control(p):
        x, line, history = 0.0, collections.deque([0.0] * 3, maxlen=3), []
        for _ in range(400):
            line.append(max(-1.5, min(1.5, p[0] * (1 - x) + p[1])))
            x += 0.1 * (line[0] - x)
            history.append(x)
            if x > 0.95 and not math.isclose(x, 2):
                break
        return np.mean((np.array(history) - 1) ** 2)

    assert_agrees(control, [0.4, 1.0], is_compiled=False)


@pytest.mark.parametrize("is_same", [np.array_equal, np.allclose, lambda a, b: a[0] == b[0]])
def test_a_result_from_a_cache_is_not_taken_for_a_constant(is_same):
    class Model:
        last = None

        def __call__(self, p):
            if self.last is None or not is_same(p, self.last):
                self.last, self.value = p.copy(), np.sum(p**3)
            return self.value

    slope = sg.grad(Model())
    for p in np.array([1.0, 2.0]), np.array([3.0, 1.0]):
        assert slope(p) == pytest.approx(3 * p**2)
    with pytest.raises(sg.DerivativeError, match="cache"):
        slope(p)


def test_a_warning_that_is_made_an_error_is_caught():
    def guarded(a):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(a)
            except RuntimeWarning:
                return 5 * a

    assert [sg.grad(guarded)(a) for a in (2.0, -1.0)] == [0.5, 5]
