"""Functions go into SciPy's solvers with no wrapper."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.integrate import solve_ivp

import symgrad as sg

rosenbrock = sg.trace(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), x="n")


@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("L-BFGS-B", {}),
        ("trust-exact", {"hess": rosenbrock.hessian()}),
        ("Newton-CG", {"hessp": rosenbrock.hvp()}),
        ("trust-constr", {"hess": rosenbrock.hessian(sparse=True)}),
    ],
)
def test_minimize_finds_the_minimum(method, second):
    both, start = rosenbrock.value_and_grad(), [1.3, 0.7, 0.8, 1.9]
    found = optimize.minimize(both, start, jac=True, method=method, tol=1e-10, **second)
    assert_allclose(found.x, 1, rtol=1e-4)


def test_curve_fit_counts_the_parameters_and_least_squares_passes_arguments():
    t, y, a, k = sp.symbols("t y a k")
    times = np.linspace(0, 4, 20)
    data = 2.5 * np.exp(-1.3 * times)
    model = sg.function([t, a, k], a * sp.exp(-k * t))
    assert_allclose(
        optimize.curve_fit(model, times, data, jac=model.jacobian([a, k]))[0], [2.5, 1.3]
    )
    residuals = sg.function([[a, k], t, y], a * sp.exp(-k * t) - y)
    found = optimize.least_squares(
        residuals, [1, 1], residuals.jacobian([a, k]), args=(times, data)
    )
    assert_allclose(found.x, [2.5, 1.3])


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root_takes_the_value_and_the_jacobian_from_one_call(method):
    x, y = sp.symbols("x y")
    both = sg.function([[x, y]], [x**2 + y**2 - 4, x - y]).jacobian(value=True)
    assert_allclose(optimize.root(both, [1, 2], jac=True, method=method).x, np.sqrt(2))


@pytest.mark.parametrize(("method", "sparse"), [("Radau", False), ("LSODA", False), ("BDF", True)])
def test_solve_ivp_takes_a_jacobian(method, sparse):
    rates = sg.trace(lambda t, u, k: -k * t * u**2, u="n")
    jacobian, start = rates.jacobian("u", sparse=sparse), np.array([1.0, 2.0])
    path = solve_ivp(rates, (0, 1), start, method, jac=jacobian, args=(6,), rtol=1e-8, atol=1e-10)
    assert_allclose(path.y[:, -1], 1 / (1 / start + 3), rtol=1e-6)
