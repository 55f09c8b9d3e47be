"""Symbolic arrays in the hands of SciPy, and of the parts of NumPy that do not dispatch."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import symgrad as sg

x = sg.array("x", 3)
DENSE = np.array([[0, 2.0, 0], [0, 0, 0], [-1, 0, 3], [4, 0, 0]])


@pytest.mark.parametrize(
    "code",
    [
        lambda x: scipy.linalg.solve(2 * np.eye(3), x),
        lambda x: scipy.stats.norm.logpdf(x),
        lambda x: scipy.special.logsumexp(x),
        lambda x: scipy.special.polygamma(1, x[0]),
        lambda x: np.r_[0, x],
        lambda x: np.polynomial.polynomial.polyval(2, x),
        lambda x: np.vectorize(abs)(x),
        lambda x: np.eye(3).dot(x),
    ],
)
def test_what_a_symbolic_array_cannot_enter_is_read_in_a_function(code):
    with pytest.raises(sg.UnsupportedError, match=r"sg\.trace"):
        code(x)
    point = np.array([0.5, -1, 2])
    assert_allclose(sg.trace(code, x=3)(point), code(point))


def test_the_keyword_of_pytorch_is_answered_with_numpys():
    with pytest.raises(sg.UnsupportedError, match="Write axis="):
        x.sum(dim=0)


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "dia_array"])
def test_sparse_matrices_multiply_from_either_side(kind):
    def products(S, v, M):
        return S @ v, S.dot(M), v @ S.T, M.T @ S.T

    S, v, M = getattr(scipy.sparse, kind)(DENSE), np.arange(1.0, 4), np.arange(6.0).reshape(3, 2)
    f = sg.trace(lambda v, M: products(S, v, M), v="n", M=(3, "k"))
    for found, expected in zip(f(v, M), products(DENSE, v, M)):
        assert_allclose(found, expected)
    with pytest.raises(sg.ShapeError):
        f(np.ones(4), M)


def test_the_pattern_of_a_sparse_product_is_that_of_its_matrix():
    n = 20_000
    S = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()
    u = np.linspace(1, 2, n)
    J = sg.trace(lambda u: S @ u**2, u=n).jacobian(sparse=True)(u)
    H = sg.trace(lambda u: np.sum((S @ u) ** 2), u=n).hessian(sparse=True)(u)
    assert (J.nnz, H.nnz) == (3 * n - 2, 5 * n - 6)
    assert abs(J - S * (2 * u)).max() < 1e-12 and abs(H - 2 * S.T @ S).max() < 1e-12
    empty = scipy.sparse.csr_array((2, 3))
    assert sg.function([x], empty @ x)([1, 2, 3]).tolist() == [0, 0]


def test_a_product_with_pandas_is_read_in_a_function():
    pd = pytest.importorskip("pandas")
    for table in (pd.DataFrame(DENSE), pd.Series(DENSE[0])):
        with pytest.raises(sg.UnsupportedError, match=r"sg\.trace"):
            table @ x
        product = lambda x, table=table: table @ x
        assert_allclose(sg.trace(product, x=3)([1, 2, 3]), product(np.array([1, 2, 3])))


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("jax.numpy", ["sin", "sum", "asarray"]),
        ("jax.nn", ["relu", "softmax"]),
        ("torch", ["sin", "stack"]),
        ("torch.nn.functional", ["relu", "softmax"]),
    ],
)
@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_a_function_of_jax_or_pytorch_says_to_write_numpy(module, names):
    library = pytest.importorskip(module)
    for name in names:
        with pytest.raises(sg.UnsupportedError, match="but those of NumPy can"):
            sg.trace(lambda a, name=name: getattr(library, name)(a), a="n")
    # Their diagnostics about anything else arrive unchanged.
    with pytest.raises(TypeError) as caught:
        sg.trace(lambda a: getattr(library, names[0])("text"))
    assert not isinstance(caught.value, sg.Error)
