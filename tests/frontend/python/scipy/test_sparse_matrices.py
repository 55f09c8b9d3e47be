"""SciPy's sparse matrices with symbolic entries. Each function is its own reference."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse import linalg
from scipy.sparse.linalg import factorized, splu, spsolve, spsolve_triangular

import symgrad as sg
from symgrad.backends.interpreter import run

X, B = np.array([1.2, 0.7, 2.1, 1.6]), np.array([1.0, -2, 0.5, 3])
LAPLACIAN = sp.diags([-1.0, 2.5, -0.5], [-1, 0, 1], shape=(4, 4), format="csr")
FACTORS = splu(sp.csc_matrix(np.arange(16.0).reshape(4, 4) ** 2 % 7))
ROWS, COLUMNS = np.array([0, 1, 2, 3, 0, 3, 0, 1]), np.array([0, 1, 2, 3, 2, 1, 0, 0])


def diagonals(x):
    a = sp.diags([-x[1:], 3 + x, x[0]], [-1, 0, 1], shape=(4, 4), format="csc")
    a = a + sp.diags([[1, 0, 2], x], [-1, 0]) + sp.kron(np.eye(2), sp.diags(x[:2]))
    return spsolve(a, B) + sp.spdiags(np.stack([x, x**2]), [0, 1], 4, 4) @ B


def repeated_triplets(x):
    a = sp.coo_array((np.concatenate([x + 2, np.sin(x)]), (ROWS, COLUMNS)))
    return spsolve(a.tocsr(), x) + (a * a).sum(axis=0) + a.diagonal() + a.toarray()[0]


def compressed(x):
    a = sp.csr_matrix((LAPLACIAN.data * x[LAPLACIAN.indices], LAPLACIAN.indices, LAPLACIAN.indptr))
    return a * x + x * a + np.asarray(a.sum(axis=1)).ravel() + a.T.tocsr().data[:4] + a[1, 2]


def products_and_sums(x):
    a = LAPLACIAN.T @ sp.diags(x) @ LAPLACIAN + x[0] * sp.eye(4) - LAPLACIAN / x[1]
    a += LAPLACIAN.multiply(x)
    return spsolve(a.tocsc(), np.stack([B, x], 1))[:, 1] + (a**2).dot(B) + a.multiply(a).sum()


def blocks(x):
    a = sp.kron(sp.diags(x[:2]), LAPLACIAN) + sp.kronsum(sp.diags(x), sp.eye(2))
    both = sp.bmat([[a, None], [sp.csr_matrix(np.outer(x, np.ones(8))), LAPLACIAN]]).tocsr()
    free = np.array([0, 2, 9, 11])
    return spsolve(both[free][:, free], B) + sp.tril(both[8:, :4]) @ x


def steps(x):
    lu, u = splu(sp.csc_matrix(sp.identity(4) + x[0] * LAPLACIAN)), x
    for _ in range(30):
        u = lu.solve(np.sin(u) + 1, trans="T")
    return u + factorized((x[1] * LAPLACIAN).tocsc())(B)


def factors_of_numbers(x):
    lower = spsolve_triangular(sp.tril(x[0] * LAPLACIAN, format="csr"), B)
    return FACTORS.solve(x**2) + FACTORS.solve(x, "T") + spsolve(LAPLACIAN, x) + lower


def entry_by_entry(x):
    a, b = sp.lil_matrix((4, 4)), sp.dok_array((4, 4))
    b[1, 2] = x[0]
    a[0, 3] = 0.5
    for i in range(4):
        a[i, i] += 3 + x[i]
        a[i, i - 1] = -x[i] * a[i, i]
    a[0, :] = 0
    a[0, 0] = 1
    return spsolve(a.tocsr(), B) + b @ B


def changed_in_place(x):
    a, b, c, d = (LAPLACIAN.copy() for _ in range(4))
    other = c
    a.data *= x[0]
    b.setdiag(x)
    c *= x[1]
    d.data = d.data * x[2]
    return a @ B + a.T @ x + b @ B + other @ B + spsolve(d, B) + sp.issparse(x[0] * a)


def helmholtz(x):
    a = (LAPLACIAN - sp.diags(x + 0.3j * x[0])).tocsc()
    return np.abs(spsolve(a, B) + splu(a).solve(x + 1j, "T") + a @ x)


CODES = [diagonals, repeated_triplets, compressed, products_and_sums, blocks, steps]
CODES += [factors_of_numbers, entry_by_entry, changed_in_place, helmholtz]


def differences(code):
    return np.transpose([(code(X + 1e-6 * e) - code(X - 1e-6 * e)) / 2e-6 for e in np.eye(4)])


@pytest.mark.parametrize("code", CODES, ids=lambda code: code.__name__)
def test_the_value_is_scipys_and_the_jacobian_agrees_with_differences(code):
    program = sg.trace(code, x=4).jacobian(value=True)._definition.program
    value, jacobian = run(program, [X])
    assert_allclose(value, code(X), 1e-12)
    assert_allclose(jacobian, differences(code), 1e-6, 1e-6)


def test_one_factorisation_serves_the_value_the_gradient_and_a_hessian_product(monkeypatch):
    made = []
    loss = lambda x: np.sum(spsolve(LAPLACIAN + sp.diags(x), B) ** 2)
    gradient = sg.grad(loss)
    product = gradient.function(X).jvp()
    expected = differences(lambda x: gradient(x)) @ B
    monkeypatch.setattr(linalg, "splu", lambda *given: made.append(1) or splu(*given))
    assert_allclose(product(X + 1e-9, B), expected, 1e-6)
    assert len(made) == 1


def test_a_matrix_from_outside_is_read_anew_in_each_call():
    matrix = LAPLACIAN.copy()
    gradient = sg.grad(lambda x: np.sum((x[0] * matrix) @ B))
    for _ in range(2):
        assert gradient(X)[0] == pytest.approx(np.sum(matrix @ B))
        matrix.data[0] += 1


def test_where_no_derivative_goes_through_it_scipy_gets_the_numbers():
    def loss(x, data):
        a = sp.lil_matrix((4, 4))
        a.setdiag(data)
        return x[0] * (a.tocsr().max() + linalg.cg(a, B)[0][0] + (a.todense() * 2)[1, 1])

    for data in (X, X[::-1]):
        assert sg.grad(loss)(X, data)[0] == pytest.approx(loss(X, data) / X[0])


def test_a_singular_matrix_gives_nan():
    f = sg.trace(lambda x: spsolve(sp.diags(x, format="csc"), B), x=4)
    assert np.isnan(run(f._definition.program, [[1.0, 0, 1, 1]])[0]).all()
    assert "spsolve(" in str(f.formula())


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (lambda x: splu(sp.diags(x)).nnz * x, "use its solve"),
        (lambda x: sp.diags(x).todense() * 2, "np.asarray"),
        (lambda x: sp.diags(x).max(), "toarray"),
        (lambda x: LAPLACIAN.setdiag(x), "copy that first"),
    ],
)
def test_what_is_missing_is_refused_with_the_way_out(code, message):
    with pytest.raises(sg.Error, match=message):
        sg.trace(code, x=4)
