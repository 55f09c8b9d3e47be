"""Each fact is checked for an unrolled matrix (a small fixed size) and for LAPACK (a named one)."""

import itertools
import pickle
import shutil

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.frontend.array import wrap
from symgrad.frontend.lifting import as_node
from symgrad.graph import Op
from symgrad.routines.solve_triangular import SolveTriangular
from tests.exported import SANITIZED, run_c, run_python

KINDS = list(itertools.starmap(SolveTriangular, itertools.product([True, False], repeat=3)))
#: Every pair of options has all four of its settings among these.
SOME = [kind for kind in KINDS if kind.lower ^ kind.transpose ^ kind.unit_diagonal]
both = pytest.mark.parametrize("n", [3, "n"])


def solved(kind, a, b):
    """A matrix with fewer axes than the sides serves their whole batch."""
    a, b = as_node(a), as_node(b)
    leading = [tuple(range(len(x.shape) - 2)) for x in (a, b)]
    return wrap(g.call(kind, [a, b], b.shape[:-2], leading)[0])


def every_kind(a, b):
    return tuple(solved(kind, a, b) for kind in KINDS)


def by_scipy(kind, a, b):
    options = int(kind.transpose), kind.lower, kind.unit_diagonal
    return scipy.linalg.solve_triangular(a, b.T, *options, check_finite=False).T


def problem(n, sides, *batch):
    rng = np.random.default_rng([n, sides])
    a = rng.normal(size=(*batch, n, n)) / max(n, 1) + 2 * np.eye(n)
    return a, rng.normal(size=(*batch, sides, n))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-5)])
@pytest.mark.parametrize(("n", "sizes"), [(1, [1]), (4, [4]), ("n", [1, 5, 40])])
def test_values_agree_with_scipy_across_a_batch(n, sizes, dtype, tolerance):
    code = lambda a, b: (every_kind(a, b), every_kind(a[0], b))
    f = sg.trace(code, a=("k", n, n), b=("k", "m", n))
    for size, sides in itertools.product(sizes, [1, 30]):
        a, b = (x.astype(dtype) for x in problem(size, sides, 2))
        for kind, own, shared in zip(KINDS, *f(a, b)):
            for found, matrices in [
                (own, a),
                (shared, a[[0, 0]]),
                (kind.evaluate((2,), [a, b])[0], a),
            ]:
                assert found.dtype == dtype
                expected = [by_scipy(kind, *pair) for pair in zip(matrices, b)]
                assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_no_rows_or_no_sides_give_an_empty_result(capfd):
    f = sg.trace(lambda a, b: solved(KINDS[0], a, b), a=("n", "n"), b=("m", "n"))
    for n, sides in [(0, 2), (3, 0)]:
        assert f(*problem(n, sides)).shape == (sides, n)
    assert capfd.readouterr() == ("", "")


@both
def test_what_it_does_not_read_may_be_nan_and_has_slope_zero(n):
    a, b = problem(3, 2)
    for kind in SOME:
        is_read = np.tri(3, k=-kind.unit_diagonal, dtype=bool)
        is_read = is_read if kind.lower else is_read.T
        f = sg.trace(lambda a, b, kind=kind: np.sum(solved(kind, a, b) ** 2), a=(n, n), b=(2, n))
        value, gradient = f.value_and_grad("a")(np.where(is_read, a, np.nan), b)
        assert_allclose(value, np.sum(by_scipy(kind, a, b) ** 2), rtol=1e-13)
        assert np.isfinite(gradient).all()
        assert_array_equal(gradient != 0, is_read)


@both
def test_a_zero_on_the_diagonal_is_nan_for_that_matrix_alone(n):
    a, b = problem(3, 2, 4)
    a[[1, 2, 3], [0, 1, 2], [0, 1, 2]] = 0
    for kind, x in zip(KINDS, sg.trace(every_kind, a=("k", n, n), b=("k", 2, n))(a, b)):
        for found in x, kind.evaluate((4,), [a, b])[0]:
            assert np.isfinite(found if kind.unit_diagonal else found[0]).all()
            assert kind.unit_diagonal or np.isnan(found[1:]).all()


def by_sympy(kind, a, b):
    def entry(i, j):
        is_read = j <= i if kind.lower else i <= j
        return 1 if i == j and kind.unit_diagonal else a[i, j] * int(bool(is_read))

    matrix = sp.Matrix(*a.shape, entry)
    return (matrix.T if kind.transpose else matrix).LUsolve(b.T).T


@both
@pytest.mark.parametrize("kind", SOME, ids=repr)
def test_three_orders_of_derivative_agree_with_sympy(kind, n):
    (a, b), (da, db) = problem(3, 2), (np.cos(x) for x in problem(3, 2))
    f = sg.trace(lambda a, b: np.sum(solved(kind, a, b) ** 3), a=(n, n), b=(2, n))
    for_line = lambda t, a, b, da, db: f(a + t * da, b + t * db)
    line = sg.trace(for_line, t=(), a=(n, n), b=(2, n), da=(n, n), db=(2, n))
    first = line.grad("t")
    second = first.jvp("t")
    third = second.grad("t")

    t = sp.Symbol("t")
    x = by_sympy(kind, sp.Matrix(a + t * da), sp.Matrix(b + t * db))
    exact = sum(entry**3 for entry in x)
    at = 0.0, a, b, da, db
    for found in first(*at), second(*at, 1.0), third(*at, 1.0):
        exact = exact.diff(t)
        assert_allclose(found, float(exact.xreplace({t: sp.Float(0)})), rtol=1e-10)


@pytest.mark.parametrize("kind", SOME, ids=repr)
def test_it_has_a_formula_a_sympy_form_and_a_proof(kind):
    f = sg.trace(lambda a, b: solved(kind, a, b), a=("n", "n"), b=(1, "n"))
    assert "inv(" in str(f.formula())
    found = sp.Matrix(f.to_sympy(n=3))
    bases = {str(own.base): own.base for own in found.atoms(sp.Indexed)}
    a, b = (sp.Matrix(rows, 3, lambda *at, x=bases[x]: x[at]) for x, rows in [("a", 3), ("b", 1)])
    assert (found - by_sympy(kind, a, b)).applyfunc(sp.cancel).is_zero_matrix
    report = f.jacobian("a").check()
    assert report.ok and report.proved


def test_exported_source_and_a_pickle_agree_with_scipy():
    f = sg.trace(
        lambda a, b: tuple(solved(kind, a, b) for kind in SOME),
        a=("k", "n", "n"),
        b=("k", "m", "n"),
    )
    a, b = problem(5, 3, 2)
    a[1, 3, 3] = 0
    results = [
        run_python(f, a, b),
        run_python(f, a, b, jit=True),
        pickle.loads(pickle.dumps(f))(a, b),
    ]
    if shutil.which("cc"):
        results.append(run_c(f, a, b, flags=SANITIZED))
    for found in results:
        for kind, x in zip(SOME, found, strict=True):
            last = by_scipy(kind, a[1], b[1]) if kind.unit_diagonal else b[1] * np.nan
            assert_allclose(x, [by_scipy(kind, a[0], b[0]), last], rtol=1e-12)


def test_derivatives_of_cholesky_factorise_nothing_else():
    f = sg.trace(lambda a: np.sum(np.linalg.cholesky(a) ** 3), a=("n", "n"))
    for derivative in f.grad(), f.hessian():
        nodes = g.walk(derivative._definition.program.outputs)
        assert {n.site.name for n in nodes if n.op is Op.CALL} == {"cholesky", "solve_triangular"}


def test_pickles_store_it_under_names_that_must_stay():
    gradient = sg.trace(lambda a: np.sum(np.linalg.cholesky(a)), a=("n", "n")).grad()
    _, (_, state) = gradient.__reduce__()
    stored = [attr[0] for op, _, _, attr in state["nodes"] if op == "call"]
    assert [
        "solve_triangular",
        {"lower": True, "transpose": True, "unit_diagonal": False},
    ] in stored
