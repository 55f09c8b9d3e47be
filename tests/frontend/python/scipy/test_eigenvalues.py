"""Riccati equations, roots of polynomials, and the eigenvalues of banded and sparse matrices."""

import numpy as np
import pytest
import scipy.linalg as la
import scipy.signal
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator, eigsh

import symgrad as sg
from symgrad.backends.interpreter import run
from tests.frontend.python.scipy.compare import assert_agrees

A, B, E = np.random.default_rng(0).normal(size=(3, 3, 3))
D = np.array([1.0, -2, 4, 0.5, 7])


@pytest.mark.parametrize("solve", [la.solve_continuous_are, la.solve_discrete_are])
def test_a_riccati_equation_has_its_implicit_derivatives(solve):
    def code(a, b, e):
        q, r = e @ e.T + np.eye(3), b.T @ b + np.eye(2)
        return solve(a, b, q, r, e + 3 * np.eye(3), b / 9), solve(a + 1j * e, b, q, r).imag

    assert_agrees(code, A, B[:, :2], E)
    line = lambda t: np.sum(E * solve(A + t * E, B[:, :1], np.eye(3), 1 + t))
    [found] = run(sg.trace(line, t=()).hessian()._definition.program, [0.0])
    assert found == pytest.approx((line(1e-4) + line(-1e-4) - 2 * line(0)) / 1e-8, 1e-4)


@pytest.mark.parametrize("a", [np.eye(3, k=1), la.companion([1, 3, 3, 1]), np.eye(3)])
def test_a_characteristic_polynomial_is_smooth_at_repeated_roots(a):
    assert_agrees(lambda a: (np.poly(a), *scipy.signal.ss2tf(a, B[:, :1], E[:1], 0)), a)


def test_roots_are_numpys_and_zeros_at_the_ends_keep_their_slopes():
    assert_agrees(lambda p: (np.roots(p).real, np.roots(p).imag), D)
    assert_agrees(lambda p: np.roots([0, *p, 0]).real, D[:3], is_compiled=True)
    # The roots of t*x**2 + x + 2 and of x**2 + 2*x + t, where t is 0.
    assert sg.grad(lambda t: np.roots([t, 1, 2])[-1].real)(0.0) == pytest.approx(-4)
    assert sg.grad(lambda t: np.roots([1, 2, t])[-1].real)(0.0) == pytest.approx(-0.5)


def squared(pairs):
    return pairs[0], pairs[1] ** 2


def chain(d):
    return scipy.sparse.diags([d[1:], d, d[1:]], [-1, 0, 1])


@pytest.mark.parametrize(
    "code",
    [
        lambda d: la.eigh_tridiagonal(d, d[1:], select="i", select_range=(1, 2)),
        lambda d: la.eigvalsh_tridiagonal(d, d[1:], "v", (0, 5)).sum(),
        lambda d: squared(la.eig_banded(np.array([d, d**2, -d]))),
        lambda d: la.eigvals_banded(np.array([d, d**2]), True),
        lambda d: squared(eigsh(chain(d), 2, sigma=0.3)),
        lambda d: eigsh(chain(d), 2, np.diag(D**2), which="SA", return_eigenvectors=False),
    ],
)
def test_banded_and_sparse_eigenvalues_are_scipys(code):
    assert_agrees(code, D)


def test_eigsh_refuses_what_it_cannot_make_dense():
    with pytest.raises(sg.Error, match="eigsh takes only matrices"):
        sg.grad(lambda d: eigsh(np.diag(d), 1, aslinearoperator(np.eye(5)))[0][0])(D)
