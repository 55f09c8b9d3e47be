"""A loop that converges has the derivatives of its limit, also where it starts at the answer."""

import mpmath
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import symgrad as sg


def by_while(is_far, step, start):
    return sg.while_loop(is_far, step, start)


def by_holding(is_far, step, start):
    return sg.scan(lambda x, _: (np.where(~is_far(x), x, step(x)), None), start, length=400)[0]


def by_flag(is_far, step, start):
    def turn(carry, _):
        x, done = carry
        done = done | ~is_far(x)
        return (np.where(done, x, step(x)), done), None

    return sg.scan(turn, (start, False), length=400)[0][0]


def by_zero_step(is_far, step, start):
    return sg.scan(lambda x, _: (x + np.where(is_far(x), step(x) - x, 0), None), start, length=400)[
        0
    ]


def with_a_cap(is_far, step, start):
    go_on = lambda c: is_far(c[0]) & (c[1] < 400)
    return sg.while_loop(go_on, lambda c: (step(c[0]), c[1] + 1), (start, 0))[0]


def newton(loop, e):
    residual = lambda x: x - e * np.sin(x) - 1
    return loop(
        lambda x: abs(residual(x)) > 1e-13, lambda x: x - residual(x) / (1 - e * np.cos(x)), 1.0
    )


def assert_derivatives(f, exact, points, orders):
    for order in range(orders + 1):
        for point in points:
            with mpmath.workdps(40):
                expected = float(mpmath.diff(exact, point, order))
            assert_allclose(f(point), expected, rtol=1e-8, atol=1e-10, err_msg=f"order {order}")
        f = f.grad()


def anomaly(e):
    return mpmath.findroot(lambda x: x - e * mpmath.sin(x) - 1, 1)


@pytest.mark.parametrize("loop", [by_while, by_holding, by_flag, by_zero_step, with_a_cap])
def test_newton_has_the_slopes_of_the_root_however_it_stops(loop):
    assert_derivatives(
        sg.trace(lambda e: newton(loop, e)), anomaly, [0.0, 0.4], 1 + 2 * (loop is by_while)
    )


def slow(p):
    step = lambda x: 0.9 * x + p * p
    return sg.while_loop(lambda x: abs(step(x) - x) > 1e-14, step, 0.0)


def series(x):
    step = lambda c: (c[0] + c[1], c[1] * x / c[2], c[2] + 1.0)
    return sg.while_loop(lambda c: abs(c[1]) > 1e-17, step, (1.0, x, 2.0))[0]


def with_carried_error(a):
    def step(carry):
        new = (carry[0] + a / carry[0]) / 2
        return new, abs(new - carry[0])

    return sg.while_loop(lambda c: c[1] > 1e-12 * c[0], step, (1.0, np.inf))[0]


def mean_of_means(a):
    step = lambda c: ((c[0] + c[1]) / 2, np.sqrt(c[0] * c[1]))
    return sg.while_loop(lambda c: abs(c[0] - c[1]) > 1e-14, step, (a, 1.0))[0]


def logarithm(x):
    root, count = sg.while_loop(
        lambda c: abs(c[0] - 1) > 1e-7, lambda c: (np.sqrt(c[0]), c[1] + 1), (x, 0)
    )
    return 2.0**count * np.log(root)


@pytest.mark.parametrize(
    ("code", "exact", "points"),
    [
        (slow, lambda p: 10 * p * p, [0.0, 0.5]),
        (series, mpmath.exp, [0.0, 1.5]),
        (with_carried_error, mpmath.sqrt, [1.0, 7.0]),
        (mean_of_means, lambda a: mpmath.agm(a, 1), [1.0, 3.0]),
        (logarithm, mpmath.log, [5.0]),
    ],
)
def test_other_iterations_have_the_derivatives_of_their_limits(code, exact, points):
    assert_derivatives(sg.trace(code), exact, points, 2)


def test_a_fit_through_the_recipe_leaves_a_start_that_is_the_root():
    def anomalies(e, M):
        def step(x, _):
            residual = x - e[0] * np.sin(x) - M
            return np.where(abs(residual) < 1e-14, x, x - residual / (1 - e[0] * np.cos(x))), None

        return sg.scan(step, M, length=30)[0]

    seen = np.linspace(0, 3, 7)
    f = sg.trace(anomalies, e=1, M="n").bind(M=seen - 0.3 * np.sin(seen))
    fit = scipy.optimize.least_squares(lambda e: f(e) - seen, [0.0], f.jacobian())
    assert_allclose(fit.x, [0.3])


def test_a_system_that_starts_at_its_solution():
    def jacobi(A, b, start):
        far = lambda x: np.linalg.norm(A @ x - b) > 1e-12
        return sg.while_loop(far, lambda x: x + (b - A @ x) / np.diag(A), start)

    A, x = np.array([[4.0, 1, 1], [1, 5, 2], [0, 1, 3]]), np.array([1.0, 2, 3])
    f = sg.trace(jacobi, A=("n", "n"), b="n", start="n")
    by_b, by_start = f.jacobian(("b", "start"))(A, A @ x, x)
    assert_allclose(by_b, np.linalg.inv(A), atol=1e-12)
    assert_allclose(by_start, 0, atol=1e-12)


@pytest.mark.parametrize(
    "loop",
    [
        lambda step: sg.while_loop(lambda c: c[1] < 1e-3, step, (1.0, 0.0))[0],
        lambda step: sg.while_loop(lambda c: 1e-3 - c[1] > 1e-12, step, (1.0, 0.0))[0],
        lambda step: sg.scan(lambda c, _: (step(c), None), (1.0, 0.0), length=8)[0][0],
    ],
)
def test_steps_in_time_keep_their_own_derivative_at_rest(loop):
    f = sg.trace(lambda p: loop(lambda c: (c[0] + 0.1 * (p - c[0]), c[1] + 1e-3 / 8)))
    assert_allclose(f.grad()(1.0), 1 - 0.9**8)


def test_a_loop_that_runs_out_of_steps_keeps_their_derivative():
    step = lambda a: lambda x, _: (np.where(abs(x - a) < 1e-12, x, (x + a) / 2), None)
    assert_allclose(
        sg.trace(lambda a: sg.scan(step(a), 0.0, length=10)[0]).grad()(3.0), 1 - 2.0**-10
    )


def test_conjugate_gradients_are_right_or_refuse_where_their_step_is_zero_over_zero():
    def solve(d, b):
        def step(carry):
            x, r, p = carry
            length = r @ r / (p @ (d * p))
            rest = r - length * d * p
            return x + length * p, rest, rest + (rest @ rest) / (r @ r) * p

        return np.sum(sg.while_loop(lambda c: c[1] @ c[1] > 1e-24, step, (0 * b, b, b))[0] ** 2)

    slope, b = sg.trace(solve, d="n", b="n").grad("d"), np.array([1.0, 2, 3])
    d = np.array([1.0, 2, 4])
    assert_allclose(slope(d, b), -2 * b**2 / d**3)
    for early in (np.full(3, 2.0), b), (d, 0 * b):
        with pytest.raises(sg.DerivativeError, match="fewer steps"):
            slope(*early)
