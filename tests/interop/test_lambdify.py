"""`sg.lambdify` gives the values, shapes and containers of `sympy.lambdify`."""

import inspect

import numpy as np
import pytest
import scipy.optimize
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sympy.utilities.lambdify import implemented_function

import symgrad as sg

x, y, z, t = sp.symbols("x y z t")
i, n = sp.symbols("i n", integer=True)
q = sp.Function("q")(t)
a, A, v = sp.IndexedBase("a"), sp.MatrixSymbol("A", 2, 2), sp.MatrixSymbol("v", 2, 1)
d = sp.DeferredVector("d")
ROW, COLUMN, SQUARE = np.array([0.5, 1, 2]), np.array([[1.0], [3]]), np.array([[1.0, 2], [3, 5]])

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
}


def assert_same(found, expected):
    if isinstance(expected, list | tuple):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize(("args", "expr", "values"), CALLS.values(), ids=CALLS)
def test_a_call_gives_what_sympy_gives(args, expr, values):
    assert_same(sg.lambdify(args, expr)(*values), sp.lambdify(args, expr, "numpy")(*values))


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
        sg.lambdify(x, x + 1)(1j)
    with pytest.raises(sg.ShapeError, match=r"\[x, y\] needs 2 items"):
        sg.lambdify([(x, y)], x + y)(ROW)
    with pytest.raises(sg.ShapeError, match="broadcast"):
        sg.lambdify((x, y), x + y)(ROW, np.ones(2))
