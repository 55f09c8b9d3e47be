"""A black box or a loop in a branch that is not taken does not run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from tests.exported import run_c, run_python


@pytest.fixture
def log():
    """A box that fails outside its domain."""

    def inside(x):
        assert np.all(x > 0), "it was called in a branch that is not taken"
        return x

    return sg.custom("()->()", lambda x: np.log(inside(x)), vjp=lambda x, ct: ct / inside(x))


def in_a_scan(log, x):
    return sg.scan(lambda _, item: (None, np.where(item > 0, log(item), 0)), None, x)[1]


@pytest.mark.parametrize(
    "code",
    [
        lambda log, x: np.where(x > 0, log(x), 0),
        lambda log, x: np.where(x <= 0, 0, log(np.exp(log(x)))),
        lambda log, x: np.stack([np.where(x[k] > 0, log(x[k]), 0) for k in range(4)]),
        lambda log, x: np.where(x.reshape(2, 2) > 0, log(x.reshape(2, 2)), 0).ravel(),
        in_a_scan,
    ],
)
def test_a_box_is_called_only_where_it_is_selected(code, log):
    x = np.array([2.0, -1, 0, 0.5])
    f = sg.trace(lambda x: code(log, x), x=4)
    assert_allclose(f(x), np.log([2, 1, 1, 0.5]))
    assert_allclose(f.vjp()(x, np.ones(4)), [0.5, 0, 0, 2])
    assert_allclose(f.jacobian()(x), np.diag([0.5, 0, 0, 2]))


def test_broadcasting_keeps_a_branch_lazy(log):
    f = sg.trace(lambda x: np.where(x > 0, np.sqrt(1 + log(x) ** 2), x))
    assert_allclose(f([1.0, -3.0]), [1, -3])
    assert_allclose(f.grad()([1.0, -3.0]), [0, 1])


def test_a_box_that_decides_its_own_branch_is_called(log):
    f = sg.trace(lambda x: np.where(log(x) > 0, log(x), log(2 * x)))
    assert_allclose(f([0.5, 3.0]), np.log([1, 3]))


def root_or_nothing(a):
    # For a negative number the loop would never end.
    root = sg.while_loop(lambda x: abs(x * x - a) > 1e-9, lambda x: (x + a / x) / 2, 1.3)
    return np.where(a > 0, root, 0)


def test_an_endless_loop_in_a_branch_that_is_not_taken_does_not_run():
    f = sg.trace(root_or_nothing, a=())
    assert f(-2.0) == run_python(f, -2.0) == run_c(f, -2.0) == 0
    assert_allclose(f([4.0, -2.0, 9.0]), [2, 0, 3])
    assert_allclose(f.grad()([4.0, -2.0, 9.0]), [1 / 4, 0, 1 / 6])


def test_a_scan_in_a_branch_is_right_on_both_sides():
    def code(x, c):
        last, ys = sg.scan(lambda u, _: (np.sin(u) * c, u @ u), x, length=3)
        return np.where(c > 0, np.sum(last) + np.sum(ys), np.sum(x) * c)

    f, x = sg.trace(code, x="n"), np.array([0.3, 0.8])
    states = [x, 2 * np.sin(x), 2 * np.sin(2 * np.sin(x))]
    expected = 2 * np.sin(states[2]).sum() + sum(u @ u for u in states)
    assert_allclose([f(x, 2.0), f(x, -1.0), run_c(f, x, 2.0)], [expected, -1.1, expected])
    assert_allclose(f.grad("x")(x, -1.0), [-1, -1])
