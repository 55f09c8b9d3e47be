"""Recovers the conductivity of a plate from its temperature, through a sparse solve.

The model is ordinary SciPy. One factorisation serves the value, the gradient and each product with
the Hessian, so a gradient by all cells costs little more than the value.
"""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.sparse.linalg import spsolve

import symgrad as sg


def problem(n):
    """The misfit as a function of the log conductivity of n by n cells, and the true one."""
    line = sp.diags([1.0, -1.0], [0, -1], shape=(n + 1, n))
    difference = sp.vstack([sp.kron(line, sp.eye(n)), sp.kron(sp.eye(n), line)]).tocsr()
    mean = abs(difference) / 2  # from the cells to the faces between them
    x, y = np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j].reshape(2, -1)
    sources = np.stack([np.ones(n * n), x - 0.5, y - 0.5], axis=1)

    def temperature(log_k):
        matrix = difference.T @ sp.diags(np.exp(mean @ log_k)) @ difference * n**2
        return spsolve(matrix.tocsc(), sources)

    truth = np.exp(-((x - 0.4) ** 2 + (y - 0.6) ** 2) / 0.03)
    measured = temperature(truth)

    def misfit(log_k):
        roughness = np.sum((difference @ log_k) ** 2)
        return 1e6 * np.mean((temperature(log_k) - measured) ** 2) + 1e-5 * roughness

    return misfit, truth


if __name__ == "__main__":
    misfit, truth = problem(20)
    start = np.zeros_like(truth)
    gradient, curvature = sg.value_and_grad(misfit), sg.jit(misfit).function(start).hvp()
    found = minimize(gradient, start, jac=True, hessp=curvature, method="Newton-CG")
    error = np.abs(found.x - truth).max()
    print(f"{truth.size} unknowns, {found.nit} Newton steps, largest error {error:.3f}")
