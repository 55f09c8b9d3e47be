"""`sg.lambdify` gives the values, shapes and containers of `sympy.lambdify`."""

import inspect
import itertools

import numpy as np
import pytest
import scipy.optimize
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sympy.codegen.cfunctions import isinf, isnan
from sympy.codegen.matrix_nodes import MatrixSolve
from sympy.codegen.numpy_nodes import amax, amin, maximum, minimum
from sympy.matrices.expressions import DotProduct
from sympy.tensor.array import expressions as ae
from sympy.utilities.lambdify import implemented_function

import symgrad as sg

x, y, z, t = sp.symbols("x y z t")
i, n = sp.symbols("i n", integer=True)
q = sp.Function("q")(t)
a, A, v = sp.IndexedBase("a"), sp.MatrixSymbol("A", 2, 2), sp.MatrixSymbol("v", 2, 1)
d = sp.DeferredVector("d")
ROW, COLUMN, SQUARE = np.array([0.5, 1, 2]), np.array([[1.0], [3]]), np.array([[1.0, 2], [3, 5]])

ODD = np.array([0.5, np.nan, -np.inf, 7])

CALLS = {
    "one argument": (x, sp.sin(x), [0.5]),
    "plain numbers": ((x, z, y), [x - y, (y, 2)], [0.5, None, np.float64(3)]),
    "no arguments": ([], sp.pi, []),
    "broadcasting": ((x, y), x**y, [ROW, COLUMN]),
    "a constant stays a scalar": (x, [x, 2, sp.sqrt(2)], [ROW]),
    "each result has its own shape": ((x, y), (x, x * y, [y, (1,)]), [ROW, COLUMN]),
    "arguments that never meet": ((x, y), (x + 1, y + 1), [ROW, np.ones(7)]),
    "an unused argument": ((x, y), 2 * x, [ROW, None]),
    "no elements": ((x, y), (x * y, y), [np.zeros(0), 2.0]),
    "nested arguments": ([x, (y, [z])], x * y - z, [2.0, (ROW, [1.0])]),
    "rows of an array": ([(x, y)], x / y, [SQUARE]),
    "a matrix of arguments": (sp.Matrix([x, y]), x - y, [1.0, 3.0]),
    "a matrix as one argument": ([sp.Matrix([x, y])], x - y, [[1.0, 3.0]]),
    "a column": ((x, y), sp.Matrix([x, x * y]), [2.0, 3.0]),
    "a row": ((x, y), sp.Matrix([[x, x * y]]), [2.0, 3.0]),
    "a column of arrays": (x, sp.Matrix([x, x**2]), [ROW]),
    "a matrix of arrays": (x, sp.Matrix([[x, -x], [x**2, 1 / x]]), [ROW]),
    "an array": (x, sp.Array([[[x, 2 * x]], [[x**2, -x]]]), [ROW]),
    "a vector": (x, sp.Array([x, 2 * x]), [3.0]),
    "a Tuple": (x, sp.Tuple(x, sp.Matrix([x])), [3.0]),
    "strings": ("x, gamma", "sin(x) * gamma", [ROW, 2.0]),
    "a list of strings": (["x", "y"], x - y, [ROW, 2.0]),
    "a symbol of the same name": (sp.Symbol("x", real=True), x**2, [ROW]),
    "dummies": ((e := sp.Dummy("x"), x), e - 2 * x, [ROW, 2.0]),
    "a condition": (x, (x > 1, sp.Piecewise((x, x < 1), (0, True))), [ROW]),
    "dynamic symbols": ((t, q, q.diff(t)), t * q.diff(t) + q, [1.0, ROW, 3.0]),
    "an indexed base": ((a, n), sp.Sum(a[i] ** 2, (i, 0, n - 1)), [ROW, 2]),
    "rows of an indexed base": ((a, x), a[0] * a[1] + x, [SQUARE, COLUMN]),
    "an array of indices": ((a, i), a[i], [ROW, np.array([2, 0])]),
    "entries as arguments": ([[a[0], a[1]]], a[0] - a[1], [[2.0, ROW]]),
    "a deferred vector": (d, d[0] * d[2], [ROW]),
    "matrix symbols": ((A, v, x), (x * A * v, v.T * A, A[0, 1]), [SQUARE, COLUMN, 2.0]),
    "a column passed as a vector": ((A, v), A * v, [SQUARE, COLUMN[:, 0]]),
    "an implemented function": (x, implemented_function("f", lambda u: u + 1)(2 * x), [ROW]),
    "tests of floats": (x, (isnan(x), isinf(x), sp.Piecewise((0, isnan(x)), (x, True))), [ODD]),
    "extremes of entries": ((x, y), (maximum(x, y, 1), minimum(x, y)), [ODD, COLUMN]),
    "extremes of matrices": ((A, x), (maximum(A, A.T, x), isnan(A)), [SQUARE, 2.5]),
    "extremes of an array": (x, (amax(x**2), amin(x, 0), amin(x, axis=-1), x), [SQUARE]),
    "an extreme of a matrix": ((A, x), (amax(A * A, 1), amin(sp.Matrix([x, 1]))), [SQUARE, 2.0]),
    "an extreme inside": (x, minimum(x, amax(maximum(-x, amin(x)))), [ROW]),
    "a power that is an argument": ((A, n, v), A**n * v, [SQUARE, 3, COLUMN]),
    "an extreme of a list": ((x, y), amax([x, 2 * y], 0), [ROW, ROW[::-1]]),
    "a product of explicit vectors": (x, x * DotProduct(*[sp.Matrix([x, 2])] * 2), [3.0]),
}


def assert_same(found, expected):
    if isinstance(expected, list | tuple):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(("args", "expr", "values"), CALLS.values(), ids=CALLS)
def test_a_call_gives_what_sympy_gives(args, expr, values):
    assert_same(sg.lambdify(args, expr)(*values), sp.lambdify(args, expr, "numpy")(*values))


def test_the_functions_that_only_scipy_prints():
    formulas, points = [sp.bernoulli(x), sp.factorial2(x)], np.arange(1, 9)
    assert_same(sg.lambdify(x, formulas)(points), sp.lambdify(x, formulas)(points))


def test_a_sparse_matrix_stays_sparse_with_scipy():
    matrix = sp.SparseMatrix(2, 3, {(0, 2): x, (1, 0): x - 2})
    found, expected = sg.lambdify(x, matrix)(2.0), sp.lambdify(x, matrix)(2.0)
    assert (type(found), found.nnz) == (type(expected), expected.nnz)
    assert_same(found.toarray(), expected.toarray())
    assert_same(sg.lambdify(x, matrix, "numpy")(2.0), expected.toarray())


def test_array_expressions_give_what_sympy_gives():
    T, U = ae.ArraySymbol("T", (2, 3, 2)), ae.ArraySymbol("U", (3, 2))
    formulas = [
        ae.ArrayTensorProduct(U, A),
        ae.ArrayContraction(ae.ArrayTensorProduct(T, U, A), (1, 3), (2, 4, 5)),
        ae.ArrayContraction(A, (0, 1)),
        ae.ArrayDiagonal(T, (0, 2)),
        ae.ArrayDiagonal(ae.ArrayTensorProduct(T, U), (1, 3), (2, 4)),
        ae.PermuteDims(T, [1, 2, 0]),
        ae.ArrayAdd(U, ae.PermuteDims(ae.ArrayDiagonal(T, (0, 2)), [0, 1])),
        ae.ZeroArray(2, 3),
        ae.OneArray(3),
    ]
    values = np.arange(12.0).reshape(2, 3, 2), np.arange(6.0).reshape(3, 2) - 2, SQUARE
    expected = sp.lambdify((T, U, A), formulas, "numpy", use_imps=False)(*values)
    assert_same(sg.lambdify((T, U, A), formulas)(*values), expected)
    others = ae.Reshape(T, (3, 4)), ae.ArrayElementwiseApplyFunc(sp.sin, U)
    expected = values[0].reshape(3, 4), np.sin(values[1])
    assert_same(sg.lambdify((T, U), others)(*values[:2]), expected)


w, r = sp.MatrixSymbol("w", 2, 1), sp.MatrixSymbol("r", 1, 2)
PRODUCTS = [A * v, A * w, v.T, v.T * A, r * A, A * r.T, v.T * A * w, r * v, 2 * v, A.I * v, A * A]
PRODUCTS += [MatrixSolve(A, v), DotProduct(v, w), A * sp.Matrix([1, 2]), sp.KroneckerProduct(v, w)]


def test_a_product_has_numpys_shape_however_its_vectors_are_passed():
    ours, theirs = sg.lambdify((A, v, w, r), PRODUCTS), sp.lambdify((A, v, w, r), PRODUCTS[:-1])
    for vectors in itertools.product(*[(m, m.ravel()) for m in (COLUMN, COLUMN + 1, COLUMN.T)]):
        assert_same(ours(SQUARE, *vectors)[:-1], theirs(SQUARE, *vectors))
    assert_same(ours(SQUARE, [1, 2], [3, 5], [0, 0])[-1], np.kron([1, 2], [3, 5]))


def test_where_numpy_would_misread_a_vector_the_formula_decides():
    outer, total = sg.lambdify((v, w), (v * v.T, v + w))([1, 3], COLUMN)
    assert_same(outer, COLUMN @ COLUMN.T)
    assert_same(total, 2 * COLUMN)


def assert_same_labels(args, formulas, *values):
    pd = pytest.importorskip("pandas")
    for ours, theirs in zip(*[m.lambdify(args, formulas)(*values) for m in (sg, sp)], strict=True):
        if isinstance(theirs, pd.Series):
            pd.testing.assert_series_equal(ours, theirs, check_dtype=False)
        elif isinstance(theirs, pd.DataFrame):
            pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)
        else:
            assert not isinstance(ours, pd.Series | pd.DataFrame)
            assert_same(ours, theirs)


def test_series_and_frames_are_aligned_by_label():
    pd = pytest.importorskip("pandas")
    p = pd.Series([1.0, 2, 3], list("cab"), name="p")
    frame = pd.DataFrame(np.arange(6.0).reshape(2, 3), [7, 5], list("bca"))
    levels = pd.MultiIndex.from_product([list("ba"), [1, 2]], names=["key", "run"])
    pairs = [
        (p, p[::-1] * 10),
        (p, pd.Series([4, 5], list("bd"))),
        (p, pd.Series([4.0, 5, 6, 7], list("abba"), name="q")),
        (pd.Series([1.0, 2, 3, 4], levels), p.rename_axis("key")[1:]),
        (p, ROW),
        (2.0, p),
        (p[1:], frame),
        (frame, frame.iloc[::-1, 1:]),
        (frame, ROW),
    ]
    for pair in pairs:
        assert_same_labels((x, y), [x + y, sp.exp(x) * y, -y, x > 1, 2], *pair)
    assert_same_labels((x, y, z), [x * y + z, sp.Matrix([z, z**2])], p, p[1:], p[::-1])


def test_matrices_are_aligned_by_label():
    pd = pytest.importorskip("pandas")
    frame, p = pd.DataFrame(SQUARE, list("yx"), list("ab")), pd.Series([1.0, 4], list("ba"))
    assert_same_labels((A, v, w), [A * v], frame, p, p)
    assert_same_labels((A, v, w), [v.T * w, v + w], frame, p, p[::-1])
    assert_same_labels((A, v, w), [A.T, A * A.T, A * v], frame, COLUMN[:, 0], p)


def test_an_index_picks_from_a_series_by_label():
    pd = pytest.importorskip("pandas")
    assert_same_labels([a], [a[0] - 2 * a[2]], pd.Series(ROW, [2, 0, 1]))
    with pytest.raises(sg.InputError, match="to_numpy"):
        sg.lambdify([a], a[1])(pd.Series(ROW, [1, 2, 3]))


def test_a_constant_entry_of_a_matrix_is_broadcast():
    assert_array_equal(sg.lambdify(x, sp.Matrix([x, 4]))(ROW), [[ROW], [[4, 4, 4]]])


def test_a_dict_keeps_its_keys():
    assert sg.lambdify(x, {"twice": 2 * x, x: [x]})(2) == {"twice": 4, x: [2]}


def test_arguments_have_names():
    f = sg.lambdify((x, y, sp.Symbol("lambda")), x - y)
    assert list(inspect.signature(f).parameters) == ["x", "y", "arg2"]
    assert f(1, arg2=0, y=3) == -2
    with pytest.raises(TypeError):
        f(1)


def test_scipy_can_fit_with_it():
    found, _ = scipy.optimize.curve_fit(sg.lambdify((x, y, z), y * x + z), ROW, 3 * ROW + ROW**2)
    assert_allclose(found, np.polyfit(ROW, 3 * ROW + ROW**2, 1), rtol=1e-6)


def test_single_precision_stays_single():
    assert sg.lambdify(x, sp.exp(x))(ROW.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("modules", ["numpy", ["scipy", "numpy"], np, "math"])
def test_options_that_change_nothing_are_accepted(modules):
    assert sg.lambdify(x, x**2, modules, cse=True, dummify=True)(3) == 9


@pytest.mark.parametrize(
    "options",
    [
        {"modules": "mpmath"},
        {"modules": [{"sin": abs}, "numpy"]},
        {"printer": str},
        {"use_imps": False},
    ],
)
def test_options_that_cannot_be_honoured_are_refused(options):
    with pytest.raises(sg.UnsupportedError, match=r"sympy\.lambdify"):
        sg.lambdify(x, sp.sin(x), **options)


def test_mistakes_are_named():
    with pytest.raises(sg.InputError, match="y"):
        sg.lambdify(x, x + y)
    with pytest.raises(sg.InputError, match="twice"):
        sg.lambdify((x, x), x)
    with pytest.raises(sg.InputError, match="not a set"):
        sg.lambdify({x, y}, x)
    with pytest.raises(sg.InputError, match="cannot read"):
        sg.lambdify("x", "x +")
    with pytest.raises(sg.InputError, match="x"):
        sg.lambdify(x, x + 1)("1")
    with pytest.raises(sg.ShapeError, match=r"\[x, y\] needs 2 items"):
        sg.lambdify([(x, y)], x + y)(ROW)
    with pytest.raises(sg.ShapeError, match="broadcast"):
        sg.lambdify((x, y), x + y)(ROW, np.ones(2))
