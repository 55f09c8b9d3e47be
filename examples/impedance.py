"""A battery's equivalent circuit, fitted to its impedance spectrum. The model is plain NumPy."""

import numpy as np
from scipy.optimize import least_squares

import symgrad as sg

NAMES = ["series resistance", "transfer resistance", "capacitance", "exponent", "diffusion"]
TRUTH = np.array([0.8, 20.0, 2e-4, 0.85, 5.0])
omega = 2 * np.pi * np.geomspace(0.01, 1e5, 80)


def impedance(series, transfer, capacitance, exponent, diffusion):
    """Randles' circuit, with a constant-phase element for the double layer."""
    faradaic = transfer + diffusion / np.sqrt(1j * omega)
    return series + 1 / (1 / faradaic + capacitance * (1j * omega) ** exponent)


noise = np.random.default_rng(0).normal(0, 0.01, (2, len(omega)))
measured = impedance(*TRUTH) * (1 + noise[0] + 1j * noise[1])


def residuals(logarithms):
    error = (impedance(*np.exp(logarithms)) - measured) / abs(measured)
    return np.concatenate([error.real, error.imag])


fit = least_squares(residuals, np.log([1, 10, 1e-3, 0.7, 1]), jac=sg.jacobian(residuals))
variance = 2 * fit.cost / (len(fit.fun) - len(fit.x))
values = np.exp(fit.x)
errors = values * np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
for name, value, error, truth in zip(NAMES, values, errors, TRUTH):
    print(f"{name} = {value:.4g} +/- {error:.2g}  (the data were drawn with {truth})")
