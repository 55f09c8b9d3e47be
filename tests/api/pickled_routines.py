"""A Function for each routine and for its derivatives, with the same results by NumPy alone.

`fixtures/routines_*.pickle` hold `functions()` as earlier versions stored them.
"""

import numpy as np
import scipy.special

import symgrad as sg
from tests.api.pickled import cube

MATRIX = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, -1.0], [0.5, -1.0, 6.0]])
VECTOR = np.array([0.3, 2.0, 1.1])
_WEIGHTS = np.arange(1.0, 10.0).reshape(3, 3)


def _symmetric(A):
    return A + A.T


def _weighted(A):
    return np.sum(A[:3, :3] * _WEIGHTS)


#: Scalar functions of one array. Each is stored with its gradient and its Hessian.
CODE = {
    "solve": (lambda A: np.sum(np.linalg.solve(A, A[0] ** 2) ** 2), MATRIX),
    "inv": (lambda A: _weighted(np.linalg.inv(A)), MATRIX),
    "slogdet": (lambda A: np.linalg.slogdet(A)[1], MATRIX),
    "det": (lambda A: np.linalg.det(A), MATRIX),
    "cholesky": (lambda A: _weighted(np.linalg.cholesky(_symmetric(A))), MATRIX),
    "eigh": (lambda A: _weighted(np.linalg.eigh(_symmetric(A))[1] ** 2), MATRIX),
    "sort": (lambda u: np.sum(np.cumsum(np.sort(u) ** 3)), VECTOR),
    "interp": (lambda u: np.sum(np.interp(u, [0, 1, 4], [1, 3, 2]) ** 2), VECTOR),
    "special": (lambda u: np.sum(scipy.special.gammainc(u, 1.5) * scipy.special.i0(u)), VECTOR),
    "stable": (
        lambda u: np.log(np.sum(np.exp(u))) + np.sum(np.abs(u) ** 3 * np.sin(u) / u),
        VECTOR,
    ),
}


def functions():
    found = {}
    for name, (code, point) in CODE.items():
        f = _traced(code, point)
        found[name] = f, f.grad(), f.hessian()
    box = sg.custom("(n)->(n)", cube, finite_difference=True)
    found["differences"] = sg.trace(lambda u: np.sum(box(u)), u="n").grad()
    return found


def _traced(code, point):
    return sg.trace(lambda u: code(u), u=("n",) * point.ndim)
