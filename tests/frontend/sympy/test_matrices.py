"""Lists, matrices, arrays and matrix algebra compile to what SymPy means by them."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sympy.codegen.matrix_nodes import MatrixSolve
from sympy.codegen.numpy_nodes import amax, amin, maximum
from sympy.matrices import expressions as me
from sympy.tensor.array.expressions import ArrayContraction, ArrayTensorProduct

import symgrad as sg

x, y = sp.symbols("x y")
i, j, n, m = sp.symbols("i j n m", integer=True)
A, B = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("B", n, m)
v = sp.MatrixSymbol("v", n, 1)
_rng = np.random.default_rng(0)
VALUES = (
    _rng.normal(size=(3, 3)) + 3 * np.eye(3),
    _rng.normal(size=(3, 2)),
    _rng.normal(size=3),
    0.7,
)
inv = np.linalg.inv

ALGEBRA = [
    (x * A * B - B, lambda A, B, v, x: x * A @ B - B),
    (B.T * A * v, lambda A, B, v, x: B.T @ A @ v),
    (v.T * A * B, lambda A, B, v, x: (v @ A @ B)[None]),
    (v * v.T + sp.Identity(n), lambda A, B, v, x: np.outer(v, v) + np.eye(3)),
    ((v.T * A * v)[0, 0], lambda A, B, v, x: v @ A @ v),
    (A**3 + A**-2, lambda A, B, v, x: A @ A @ A + inv(A @ A)),
    (A.I * v, lambda A, B, v, x: inv(A) @ v),
    (v.T * A.I * B, lambda A, B, v, x: (v @ inv(A) @ B)[None]),
    ((B.T * B).I, lambda A, B, v, x: inv(B.T @ B)),
    (A.I[0, 1] + A[-1, 0] + v[1, 0], lambda A, B, v, x: inv(A)[0, 1] + A[-1, 0] + v[1]),
    (
        sp.log(sp.Determinant(A)) * sp.Trace(B * B.T),
        lambda A, B, v, x: np.log(np.linalg.det(A)) * np.sum(B**2),
    ),
    (sp.HadamardProduct(A, A.T) + sp.HadamardPower(A, 2), lambda A, B, v, x: A * A.T + A**2),
    ((x * B).applyfunc(sp.sin) + sp.OneMatrix(n, m), lambda A, B, v, x: np.sin(x * B) + 1),
    (me.DiagMatrix(v) * me.DiagonalOf(A), lambda A, B, v, x: v * np.diag(A)),
    (A[1:, :2], lambda A, B, v, x: A[1:, :2]),
    (A[1::2, 1:], lambda A, B, v, x: A[1::2, 1:]),
    (
        sp.BlockMatrix([[A, B], [B.T, sp.ZeroMatrix(m, m)]]),
        lambda A, B, v, x: np.block([[A, B], [B.T, np.zeros((2, 2))]]),
    ),
    (sp.KroneckerProduct(A, B), lambda A, B, v, x: np.kron(A, B)),
    (sp.DotProduct(v, A * v), lambda A, B, v, x: v @ A @ v),
    (
        sp.FunctionMatrix(n, m, sp.Lambda((i, j), x * i + j)),
        lambda A, B, v, x: x * np.arange(3)[:, None] + np.arange(2),
    ),
    (
        sp.Sum(sp.Determinant(A + i * sp.Identity(n)), (i, 0, 2)),
        lambda A, B, v, x: sum(np.linalg.det(A + k * np.eye(3)) for k in range(3)),
    ),
    (
        sp.Sum(A[i, j] * v[j, 0], (j, 0, i), (i, 0, n - 1)),
        lambda A, B, v, x: np.sum(np.tril(A) @ v),
    ),
    (sp.Derivative(sp.Trace(B.T * A * B), B), lambda A, B, v, x: (A + A.T) @ B),
]


@pytest.mark.parametrize(("expr", "numpy"), ALGEBRA, ids=[str(e) for e, _ in ALGEBRA])
def test_matrix_algebra_has_the_value_and_slope_of_numpy(expr, numpy):
    tangents = [np.cos(7 * np.asarray(value)) for value in VALUES]
    value, slope = sg.function([A, B, v, x], expr).jvp(value=True)(*VALUES, *tangents)
    ends = [numpy(*[p + h * d for p, d in zip(VALUES, tangents)]) for h in (1e-6, -1e-6)]
    assert np.shape(value) == np.shape(ends[0])
    assert_allclose(value, numpy(*VALUES), rtol=1e-12, atol=1e-14)
    assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, rtol=1e-6, atol=1e-7)


def test_a_chain_that_ends_in_a_vector_forms_no_matrix():
    program = sg.function([A, v], A * A.T * A * v)._definition.program
    assert all(len(node.free) <= 2 for node in sg.graph.walk(program.outputs))


def test_each_container_has_its_shape():
    cube = sp.Array([[[x, 1], [y, 2]], [[x * y, 3], [0, 4]]])
    forms = [x, y], sp.Matrix([x, y]), sp.Matrix([[x, y]]), sp.ImmutableMatrix([[x, 1], [2, y]])
    forms += cube, sp.SparseMatrix(2, 2, {(0, 1): x}), sp.Matrix([x]), sp.zeros(0, 2), sp.Array(x)
    expected = [2, 3], [2, 3], [[2, 3]], [[2, 1], [2, 3]], [[[2, 1], [3, 2]], [[6, 3], [0, 4]]]
    expected += [[0, 2], [0, 0]], [2], np.zeros((0, 2)), 2
    for found, right in zip(sg.function([x, y], forms)(2, 3), expected, strict=True):
        assert_array_equal(found, np.array(right, float), strict=True)


def test_explicit_matrices_mix_with_symbols():
    C = sp.MatrixSymbol("C", 2, 2)
    turn = sp.ImmutableMatrix([[0, -x], [x, 0]])
    swap = sp.PermutationMatrix(sp.combinatorics.Permutation(1, 0))
    found = sg.function([C, x], (turn * C + C, swap * C))([[1, 2], [3, 4]], 2)
    assert_array_equal(found, [[[-5, -6], [5, 8]], [[3, 4], [1, 2]]])


def test_an_explicit_matrix_can_be_read_at_the_index_of_a_sum():
    table = sp.ImmutableMatrix([x, y, x * y])
    assert sg.function([x, y], sp.Sum(table[i, 0] * i, (i, 0, 2))).grad()(2, 3) == (6.0, 5.0)


def test_a_named_matrix_is_one_value():
    column = sg.name(sp.Matrix([x * y, x + y]), "column")
    assert_array_equal(sg.function([x, y], column.dot(column)).grad("column")(2, 3), [12, 10])
    image = sg.name(A * v, "image")
    f = sg.function([A, v], (image.T * sg.stop_gradient(v))[0, 0])
    assert_allclose(f.grad(("image", v))(VALUES[0], VALUES[2]), [VALUES[2], VALUES[2] @ VALUES[0]])


def test_matrices_that_cannot_be_compiled_are_named():
    with pytest.raises(sg.UnsupportedError, match="fixed number"):
        sg.function([A, sp.Symbol("p")], A ** sp.Symbol("p"))
    with pytest.raises(sg.InputError, match="applyfunc"):
        sg.function([A], sp.sin(A, evaluate=False))
    with pytest.raises(sg.ShapeError, match="Use a tuple"):
        sg.frontend.sympy.from_sympy([x, [x, y]])


def test_a_size_may_be_met_as_a_bound_before_it_is_met_in_a_shape():
    k = sp.Symbol("k", integer=True)
    short, (_, b, w, _) = sp.MatrixSymbol("s", k, 1), VALUES
    repeated = sg.function([B, v], sp.Sum(sp.DotProduct(v, B[:, :1]), (i, 0, n - 1)))
    assert_allclose(repeated(b, w), 3 * w @ b[:, 0])
    assert_allclose(sg.function([B, short], short.T * B[:k, :1])(b, w[:2]), [w[:2] @ b[:2, 0]])


def test_the_nodes_of_codegen_and_array_expressions_have_derivatives_at_any_size():
    size = sp.Symbol("size", integer=True)
    M, u = sp.MatrixSymbol("M", size, size), sp.MatrixSymbol("u", size, 1)
    matrix, vector = np.array([[1.0, 2], [7, 5]]), np.array([3.0, -1])
    slope = lambda formula, wrt: sg.function([M, u], formula).jacobian(wrt)(matrix, vector)
    assert slope(amax(M), M).tolist() == [[0, 0], [1, 0]]
    assert slope(amin(M, 1), M).sum(axis=0).tolist() == [[1, 0], [0, 1]]
    assert slope(maximum(u, 0), u).squeeze().tolist() == [[1, 0], [0, 0]]
    assert np.allclose(slope(MatrixSolve(M, u), u), np.linalg.inv(matrix))
    assert np.allclose(slope(ArrayContraction(ArrayTensorProduct(M, u), (1, 2)), u)[:, 0], matrix)
    with pytest.raises(sg.ShapeError, match="at least one"):
        sg.function([M], amax(M))(np.zeros((0, 0)))
    with pytest.raises(sg.UnsupportedError, match="one number"):
        sg.function([size], amax(size))
