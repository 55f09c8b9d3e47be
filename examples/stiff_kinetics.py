"""Fits the rate constants of Robertson's stiff reactions to noisy data, with standard errors."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import symgrad as sg

times = np.geomspace(1e-4, 1e5, 40)
#: The standard deviation of each species' measurements. The second is a trace.
noise = np.array([[0.01], [5e-7], [0.01]])


def rates(t, y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [back - slow, slow - fast - back, fast]


def concentrations(log_k):
    """Plain SciPy. The constants span nine decades, so the fit is of their logarithms."""
    span, k = (0, times[-1]), np.exp(log_k)
    return solve_ivp(rates, span, [1, 0, 0], "Radau", times, args=(k,), rtol=1e-7, atol=1e-12).y


truth = np.array([0.04, 3e7, 1e4])
measured = np.random.default_rng(0).normal(concentrations(np.log(truth)), noise)


def residuals(log_k):
    return ((concentrations(log_k) - measured) / noise).ravel()


fit = least_squares(sg.jit(residuals), np.log([0.1, 1e7, 3e3]), sg.jacobian(residuals))

constants = np.exp(fit.x)
errors = constants * np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
for number, (found, error, true) in enumerate(zip(constants, errors, truth), 1):
    print(f"k{number} = {found:.4g} +/- {error:.2g} (true: {true:g})")
print(f"chi-squared: {2 * fit.cost:.0f} with {measured.size - 3} degrees of freedom")
