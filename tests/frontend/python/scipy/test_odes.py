"""SciPy's `solve_ivp` and `odeint` inside the kernel. Numbers written out are mpmath's."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy.integrate import odeint, solve_ivp
from scipy.linalg import expm
from scipy.optimize import brentq

import symgrad as sg
from tests.exported import load_python

TIGHT = {"rtol": 1e-11, "atol": 1e-13}


def assert_both(f, x, value, gradient, rtol=1e-7):
    found = sg.value_and_grad(f)(np.array(x))
    assert_allclose([found[0], *found[1]], [value, *gradient], rtol=rtol)


def differences(f, x, h=1e-5):
    return [(f(x + step) - f(x - step)) / (2 * h) for step in h * np.eye(len(x))]


def test_the_error_control_sees_the_derivative_of_a_solution_at_rest_or_easy():
    def f(x):
        def slopes(t, y):
            return [y[1], -4 * y[0] - 0.125 * y[1], t**2 + x[2] * np.cos(9 * t)]

        y = solve_ivp(slopes, (0, 20), [x[0], x[1], 0], t_eval=[4, 20], **TIGHT).y
        return y[0, 1] + y[2, 0]

    gradient = -0.18008434265311007, 0.10863830015951874, math.sin(36) / 9
    assert_both(f, [0.0, 0.0, 0.0], 64 / 3, gradient)


def test_the_ends_of_a_span_that_is_empty_backward_or_singular():
    def f(x):
        return solve_ivp(lambda t, y: x[0] * np.sqrt(t) * y, x[1:3], x[3:], **TIGHT).y[0, -1]

    both = sg.value_and_grad(f)
    for a, b in (0.0, 1.5), (1.0, 1.0), (2.0, 0.5):
        area = (b**1.5 - a**1.5) * 2 / 3
        y = 2 * math.exp(0.75 * area)
        value, gradient = both(np.array([0.75, a, b, 2]))
        exact = [y, y * area, -0.75 * a**0.5 * y, 0.75 * b**0.5 * y, y / 2]
        assert_allclose([value, *gradient], exact, rtol=1e-7)


def test_a_restart_after_an_event_in_code_with_no_source():
    code = """def f(x):
        def lands(t, y):
            return y[0]
        lands.terminal, lands.direction = True, -1
        fall = lambda t, y: [y[1], -x[0]]
        first = solve_ivp(fall, (0, 2), [x[1], 0.0], events=lands, **TIGHT)
        start = [0.0, -x[2] * first.y[1, -1]]
        return solve_ivp(fall, (first.t[-1], 2), start, **TIGHT).y[0, -1]"""
    exec(code, scope := dict(globals()))
    gradient = 0.18263347561813248, 0.30624304008045605, 8.449944320643649
    assert_both(scope["f"], [9.0, 7.0, 0.75], 3.7874025611263846, gradient, 1e-8)


def test_results_whose_length_data_decide_are_indexed_with_no_assumption():
    def crosses(t, y, w):
        return y[0]

    def f(w):
        sol = solve_ivp(lambda t, y, w: [y[1], -w * w * y[0]], (0, 9), [1, 0], **options(w))
        position, _ = sol.y
        return sol.t_events[0][-1], len(sol.t_events[0]), len(sol.t), position[-1], sol.sol(2.0)[0]

    def options(w):
        return {"events": crosses, "args": (w,), "dense_output": True}

    traced = sg.trace(f)
    for w in 1.0, 4.0:
        assert_allclose(traced(w), f(w), rtol=1e-9)


def test_a_stiff_problem_needs_no_asking():
    def f(x):
        def slopes(y, t):
            return [-(1e6 + 2 * x[0]) * y[0] + 1e6 * y[1] ** 2, y[0] - x[0] * y[1] - y[1] ** 2]

        return np.sum(odeint(slopes, [x[1] ** 2, x[1]], [0, 0.5, 1, 2], rtol=1e-10, atol=1e-13)[1:])

    assert_both(f, [0.75, 1.5], 3.7510674953495693, [-4.408401348296033, 3.618637335452342], 1e-6)


def test_switches_that_move_with_a_parameter_or_with_the_state():
    def f(x):
        def slopes(t, y):
            dose = 2.0 if x[0] < t < x[0] + 0.001 else 0.0
            return [dose * t, -np.where(y[1] > x[1], 3, x[2]) * y[1]]

        return np.sum(solve_ivp(slopes, (0, 2), [0, 1], **TIGHT).y[:, -1])

    def exact(x):
        return 0.002 * x[0] + 1e-6 + x[1] * np.exp(-x[2] * (2 + np.log(x[1]) / 3))

    x = np.array([1.5, 0.5, 0.25])
    assert_both(f, x, exact(x), differences(exact, x), 1e-6)


def test_many_parameters_take_the_adjoint_of_a_stiff_band():
    def f(rates):
        def slopes(t, y):
            return np.concatenate([[0], (rates * y)[:-1]]) - rates * y

        return solve_ivp(slopes, (0, 2), np.ones(30), "BDF", rtol=1e-8, atol=1e-10).y[-1, -1]

    def exact(rates):
        return np.sum(expm(2 * (np.diag(rates[:-1], -1) - np.diag(rates)))[-1])

    rates = np.geomspace(1e4, 0.3, 30)
    value, gradient = sg.value_and_grad(f)(rates)
    assert_allclose([value, *gradient], [exact(rates), *differences(exact, rates)], 1e-6, 1e-8)


def test_a_second_derivative_is_pickled_and_exported():
    def f(k):
        return solve_ivp(lambda t, y: -k * y**2, (0, 2), [1.0], rtol=1e-8, atol=1e-10).y[0, -1]

    second = pickle.loads(pickle.dumps(sg.trace(f).grad())).grad()
    for own in second, load_python(second):
        assert_allclose(own(0.5), 8 / (1 + 2 * 0.5) ** 3, rtol=1e-6)


def test_a_failure_is_reported_and_has_no_derivative():
    def f(k):
        def slopes(t, y):
            if y[0] < -1:
                raise KeyError
            return [k * y[0] ** 2]

        sol = solve_ivp(slopes, (0, 1), [1.0])
        return sol.t[-1] + sol.y[0, 0], sol.status

    both = sg.value_and_grad(f, has_aux=True)
    assert both(0.5) == ((2, 0), 0)
    (value, status), slope = both(2.0)
    assert status == -1 and abs(value - 1.5) < 1e-3 and math.isnan(slope)


def test_arguments_are_checked_as_scipy_does():
    decay = lambda t, y: -y
    for f, error in [
        (lambda a: solve_ivp(decay, (0, 1), [a], t_eval=[2]), "not within"),
        (lambda a: solve_ivp(decay, (0, 1), [a], t_eval=[1, 0.5]), "sorted"),
        (lambda a: solve_ivp(decay, (0, 1), [a], "Euler"), "must be one of"),
        (lambda a: solve_ivp(decay, (0, 1), [[a]]), "1-dimensional"),
        (lambda a: solve_ivp(lambda t, y: [1, 2, 3], (0, 1), [a, a]), "right-hand side"),
        (lambda a: odeint(decay, a, [0, 2, 1]), "monotonically"),
    ]:
        with pytest.raises(ValueError, match=error):
            sg.jit(f)(1.0)


def test_a_short_loop_of_solves_is_compiled_once():
    def f(dose):
        y = np.zeros(1)
        for k in range(6):
            y[0] += dose
            y = odeint(lambda y, t: -y, y, [k, k + 1])[-1]
        return y[0]

    assert "compiled as a loop" in sg.grad(f).explain(1.0)


def test_equations_in_sympy_are_solved_shown_and_checked():
    t, w = sp.symbols("t w")
    x = sp.Function("x")
    ics = {x(0): 1, x(t).diff(t).subs(t, 0): 0}
    swing = sg.odeint(sp.Eq(x(t).diff(t, 2), -(w**2) * x(t)), x(t), ics=ics, method="RK45")
    f = sg.function([t, w], swing * swing.subs(t, -1))
    exact = (sp.cos(w * t) * sp.cos(w)).diff(w).subs({t: 2, w: 1.5})
    assert_allclose(f.grad(w)(2.0, 1.5), float(exact), rtol=1e-8)
    shown = str(sg.function([t, w], swing).grad(w).formula())
    assert "df/dw = 2*w*s_x(t)" in shown and "ds_x'/dt = -s_x*w**2 - x" in shown
    for wrong in {x(0): 1}, {x(0): 1, x(1): 0}:
        with pytest.raises(sg.InputError, match="ics must"):
            sg.odeint(x(t).diff(t, 2) + x(t), ics=wrong)


def test_check_allows_the_error_that_the_tolerance_does_and_no_more():
    def f(k):
        rate = lambda y: brentq(lambda r: r + k * y, -9, 9)  # A solver inside the other.
        return solve_ivp(lambda t, y: rate(y[0]), (0, 2), [1.0], rtol=1e-4).y[0, -1]

    slope, k = sg.trace(f).grad(), sp.Symbol("k")
    assert slope.check(at=0.7).ok
    assert not slope.check(at=0.7, against=-2.001 * sp.exp(-2 * k)).ok


def test_a_solution_that_slides_along_a_switch_has_no_derivative():
    slopes = eval("lambda t, y, push: [push - 1] if y[0] > 0 else [push + 1]")  # With no source.

    def f(push):
        return solve_ivp(slopes, (0, 1.3), [1.0], args=(push,), rtol=1e-4).y[0, -1]

    slope = sg.grad(f)
    assert_allclose(slope(0.5), 1.3)
    assert math.isnan(slope(0.2))


def test_the_steps_of_an_explicit_method_move_as_scipys_do():
    def f(p):
        sol = solve_ivp(lambda t, y: p[0] * y * (1 - y), (0, 9), p[1:2], "RK23", max_step=p[2])
        return np.array([sol.t @ sol.y[0], sol.y.mean(), np.interp(3.0, sol.t, sol.y[0])])

    p = np.array([0.9, 0.05, 1.1])
    expected = np.transpose([(f(p + h) - f(p - h)) / 2e-7 for h in 1e-7 * np.eye(3)])
    assert_allclose(sg.jacobian(f)(p), expected, rtol=0.05, atol=2e-3)


def test_steps_that_are_not_scipys_have_derivatives_only_as_a_curve():
    def f(k, weights):
        sol = solve_ivp(lambda t, y: -k * y * (t < 5), (0, 2), [1.0], "RK23", max_step=0.05)
        return weights @ [np.trapezoid(sol.y[0], sol.t), sol.y[0, 3], sol.t @ sol.y[0]]

    slope, (integral, *others) = sg.grad(f), np.eye(3)
    assert_allclose(slope(1.0, integral), 3 * np.exp(-2) - 1, 1e-3)
    for weights in others:
        with pytest.raises(sg.DerivativeError, match=r"test_odes.py:\d+.*t_eval"):
            slope(1.0, weights)


def test_an_impulse_is_refused():
    t, y = sp.Symbol("t"), sp.Function("y")
    kicked = sp.Eq(y(t).diff(t), sp.DiracDelta(t - 1))
    with pytest.raises(sg.UnsupportedError, match="DiracDelta"):
        sg.function([t], sg.odeint(kicked, y(t), ics={y(0): 0}))


def test_a_pattern_for_the_jacobian():
    a = np.eye(24, k=1) + np.eye(24, k=-1) - 2 * np.eye(24)

    def f(k):
        return solve_ivp(lambda t, y: k * a @ y, (0, 1), a[0], "BDF", jac_sparsity=a != 0).y[:, -1]

    assert_allclose(sg.jit(f)(2.0), expm(2 * a) @ a[0], atol=1e-4)
