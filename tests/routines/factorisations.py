"""A row for each function of `np.linalg` and `scipy.linalg` that factorises or builds a matrix.

A row is its own reference. Its parameters' names give their shapes.
"""

import inspect
import linecache

import numpy as np
import scipy.linalg as la

from tests.operations import flat

nl = np.linalg
#: S is any matrix, P is positive definite but not symmetric, and B is a band of four diagonals.
SHAPES = {"S": "nn", "P": "nn", "T": "mn", "W": "nm", "K": "knn", "B": (4, "n"), "x": "n", "y": "m"}
ROWS = {}


def row(code):
    line = linecache.getline(__file__, code.__code__.co_firstlineno)
    ROWS[line.strip().partition(": ")[2][:-1]] = code


def shapes(code, sizes):
    names = inspect.signature(code).parameters
    return {name: tuple(sizes.get(n, n) for n in SHAPES[name]) for name in names}


def arguments(code, sizes):
    rng, values = np.random.default_rng(5), []
    for name, shape in shapes(code, sizes).items():
        a = rng.normal(size=shape)
        values.append(a @ a.T + np.eye(len(a)) + 0.05 * a if name == "P" else a)
    return values


def parts(*results):
    return flat(np.real(flat(*results)), np.imag(flat(*results)))


def gram(vectors):
    """Without the signs of the vectors."""
    return vectors * vectors[:1]


row(lambda S: flat(*nl.svd(S)))
row(lambda T, W: flat(*nl.svd(T, full_matrices=False), *nl.svd(W, full_matrices=False)))
row(lambda T: flat(*nl.svd(T), *la.svd(T.T, lapack_driver="gesvd")))
row(lambda K: flat(nl.svdvals(K), la.svdvals(K[0]), nl.svd(K, compute_uv=False, hermitian=True)))
row(lambda T: flat(*nl.qr(T), *nl.qr(T.T)))
row(lambda T: flat(*nl.qr(T, "complete"), *la.qr(T, mode="r"), *la.qr(T, mode="economic")))
row(lambda K: nl.qr(K, "r"))
row(lambda T, W: flat(nl.pinv(T), la.pinv(W)))
row(lambda P: flat(nl.pinv(P, 0.4), la.pinvh(P, lower=False)))
row(lambda T, y: flat(*nl.lstsq(T, y), *la.lstsq(T, y)))
row(lambda W, S: flat(*nl.lstsq(W, S, rcond=None)))
row(lambda T: flat(*[nl.norm(T, own) for own in (2, -2, "nuc")], la.norm(T, 1)))
row(lambda K: nl.norm(K, "nuc", (2, 0), keepdims=True) * nl.matrix_norm(K, ord=2)[:, None, None])
row(lambda S: flat(nl.cond(S), nl.cond(S, 1), nl.matrix_rank(S)))
row(lambda S, x: flat(nl.tensorinv(S[None], 2), nl.tensorsolve(S[:, None], x)))
row(lambda P, x: flat(la.cho_solve(la.cho_factor(P), x), la.cholesky(P, lower=True)))
row(lambda P, W: la.cho_solve(la.cho_factor(P, lower=True, check_finite=False), W))
row(lambda P, W: flat(la.solve_triangular(P, W), la.solve_triangular(P, W, "T", True, True)))
row(lambda S, x: flat(la.lu_solve(la.lu_factor(S), x), la.lu_solve(la.lu_factor(S), S.T, 1)))
row(lambda S: flat(*la.lu_factor(S)))
row(lambda S, x: flat(*[la.lu_solve((S, la.lu_factor(S)[1]), x, own) for own in (0, 1)]))
row(lambda P, x: flat(*[la.solve(P, x, assume_a=own) for own in ("gen", "sym", "pos")]))
row(lambda S, x: flat(la.solve(S, x, transposed=True), la.inv(S), la.det(S)))
row(lambda B, x, W: flat(la.solve_banded((1, 2), B, x), la.solve_banded((2, 1), B, W)))
row(lambda B, x: la.solveh_banded(np.stack([B[0], B[1] + 9]), x))
row(lambda B, x: la.solveh_banded(np.stack([B[0] + 9, B[1], B[2]]), x, lower=True))
row(lambda x, W: la.solve_toeplitz((x, x[::-1]), W))
row(lambda S: flat(*la.eigh(S), *la.eigh(S, lower=False), *nl.eigh(S, "U")))
row(lambda S, P: flat(la.eigvalsh(S, P), gram(la.eigh(S, P, subset_by_index=[0, 1])[1])))
row(lambda S, P: flat(*[gram(la.eigh(S, P, type=own, lower=False)[1]) for own in (2, 3)]))
row(lambda S: parts(*nl.eig(S), la.eigvals(S)))
row(lambda S, P: parts(*la.eig(S + 1j * P)))
row(lambda S, P: parts(la.expm(1j * S), la.sqrtm(P + 1j * S), la.block_diag(1j * S, P)))
row(lambda T: flat(*la.polar(T), *la.polar(T.T, "left")))
row(lambda T: flat(*la.orthogonal_procrustes(T, np.sin(T))))
row(lambda K: la.expm(K))
row(lambda P: flat(la.logm(P), la.sqrtm(P)))
row(lambda P: flat(la.fractional_matrix_power(P, 0.3), la.fractional_matrix_power(P, -2)))
row(lambda P, T: la.solve_sylvester(T @ T.T, P, T))
row(lambda P, S: la.solve_continuous_lyapunov(P, S))
row(lambda P, S: la.solve_discrete_lyapunov(0.2 * S, P))
row(lambda x, y: flat(la.toeplitz(x), la.toeplitz(x, y), la.hankel(x), la.hankel(x, y)))
row(lambda x, y: flat(la.circulant(x), la.companion(y), la.diagsvd(x, x.shape[0] + 1, x.shape[0])))
row(lambda T, x, S: la.block_diag(T, x, 2.0, S))
