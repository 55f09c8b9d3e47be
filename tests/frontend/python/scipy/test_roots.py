"""SciPy's root finders that run inside the kernel."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import symgrad as sg


def kepler(anomaly, mean, e):
    return anomaly - e * np.sin(anomaly) - mean


def kepler_slopes(anomaly, e):
    return np.array([np.ones_like(anomaly), np.sin(anomaly)]) / (1 - e * np.cos(anomaly))


@pytest.mark.parametrize("name", ["bisect", "brentq", "brenth", "ridder", "toms748"])
def test_of_several_roots_it_finds_that_of_scipy(name):
    method = getattr(optimize, name)

    def f(p):
        return method(lambda x: np.sin(3 * x) - p, -0.4, 9.2)

    both = sg.value_and_grad(f)
    for p in -0.3, 0.1, 0.55:
        assert_allclose(both(p), (f(p), 1 / (3 * np.cos(3 * f(p)))), rtol=1e-9)


@pytest.mark.parametrize(
    "solve",
    [
        lambda m, e: optimize.newton(kepler, m, args=(m, e), tol=1e-13),
        lambda m, e: optimize.newton(kepler, m, lambda x, m, e: 1 - e * np.cos(x), (m, e)),
        lambda m, e: optimize.root_scalar(kepler, (m, e), bracket=[0, 4]).root,
        lambda m, e: optimize.root_scalar(kepler, (m, e), x0=m).root,
        lambda m, e: optimize.fixed_point(lambda x: m + e * np.sin(x), m, xtol=1e-12),
    ],
)
@pytest.mark.parametrize("e", [0.0, 0.5])
def test_a_root_has_its_slopes_even_if_the_guess_is_right(solve, e):
    value, slopes = sg.value_and_grad(solve, (0, 1))(1.25, e)
    assert_allclose(kepler(value, 1.25, e), 0, atol=1e-12)
    assert_allclose(slopes, kepler_slopes(value, e), rtol=1e-11)


def test_a_root_for_each_element_of_a_loop_or_an_array():
    means = np.linspace(0.1, 3, 50)

    def each(e):
        return np.array([optimize.brentq(kepler, 0, 4, args=(m, e)) for m in means])

    def together(e):
        return optimize.newton(kepler, means, args=(means, e), tol=1e-12)

    for f in each, together:
        assert_allclose(sg.jacobian(f)(0.3), kepler_slopes(each(0.3), 0.3)[1], rtol=1e-9)


def test_a_traced_root_is_batched_and_pickled():
    f = sg.trace(lambda a: optimize.brentq(lambda x: x**3 - a, 0, 9), a=()).hessian()
    a = np.array([0.5, 8.0])
    assert_allclose(pickle.loads(pickle.dumps(f))(a), -2 / 9 * a ** (-5 / 3), rtol=1e-9)


def test_a_root_from_a_guess_is_traced():
    f = sg.trace(lambda a: optimize.newton(lambda x: x**3 - a, 1.0), a=()).grad()
    assert_allclose(f(8.0), 1 / 12)


def test_failures_are_those_of_scipy():
    def caught(p):
        try:
            return optimize.brentq(lambda x: x * x - p, 0, 2)
        except ValueError:
            return 7 * p

    slope = sg.grad(caught)
    assert_allclose([slope(1.0), slope(9.0), slope(0.25)], [0.5, 7, 1])
    with pytest.raises(RuntimeError, match="Failed to converge"):
        sg.grad(lambda p: optimize.newton(lambda x: x * x + p, 0.7))(1.0)


def test_what_is_no_root_has_no_derivative():
    def unfinished(p):
        result = optimize.root_scalar(lambda x: np.exp(x) - p, bracket=(0, 50), maxiter=2)
        return result.root, result.converged

    slope, converged = sg.grad(unfinished, has_aux=True)(3.0)
    assert np.isnan(slope)
    assert not converged
    assert np.isnan(sg.grad(lambda p: optimize.brentq(lambda x: np.sign(x - p) + 0.1, 0, 2))(0.7))


def test_a_solve_that_cannot_be_compiled_may_still_be_a_constant():
    def f(p, a):
        return p * optimize.brentq(lambda x: float(Fraction(x) ** 2) - a, 0, 9)

    assert_allclose(sg.grad(f)(2.0, 9.0), 3.0)
    with pytest.raises(sg.DerivativeError, match=r"test_roots\.py"):
        sg.grad(f, 1)(2.0, 9.0)
