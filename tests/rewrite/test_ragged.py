"""Sums over ranges that data gives cost their terms, and not the whole axis for each range."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from symgrad.compile import closed_program, host, loops_for
from symgrad.graph import Op
from symgrad.lower import loops as ir
from symgrad.lower.machine import Machine
from symgrad.lower.schedule import without_tables
from tests.exported import SANITIZED, run_c, run_python
from tests.program.test_sparse import assert_matches, differences, entries  # noqa: F401


def arange(n):
    return np.arange(n) if isinstance(n, int) else sg.arange(n)


def features(x, count):
    return np.sin(x[:, None] * (1 + np.arange(count)))


def largest(mask, val, x, col):
    return np.max(np.where(mask, val * x[col] + x[:, None] * 0.3 + 1, -np.inf), axis=1, initial=-9)


ROWS = {
    "where": lambda mask, val, x, col: np.where(mask, val * x[col], 0).sum(axis=1),
    "both": lambda mask, val, x, col: np.sum(val * np.tanh(x[col] - x[:, None]), 1, where=mask),
    "matmul": lambda mask, val, x, col: mask @ (val * x[col]),
    "product": lambda mask, val, x, col: (mask * val * x[col]).sum(axis=1),
    "matrix": lambda mask, val, x, col: np.where(mask, val, 0) @ features(x, 24)[col],
    "transposed": lambda mask, val, x, col: np.where(mask, val * x[:, None], 0).sum(axis=0),
    "segments": lambda _, val, x, col: (col == arange(x.shape[0])[:, None]) @ val**2 * x,
    "dots": lambda mask, val, x, col: np.sum(
        val * np.tanh(features(x, 6) @ features(x, 6)[col].T), axis=1, where=mask
    ),
    "largest": largest,
}
SHAPES = {"val": "e", "x": "n"} | {
    name: sg.array(name, length, int) for name, length in [("col", "e"), ("a", "n"), ("b", "n")]
}


def rows(name):
    def model(val, x, col, a, b):
        k = arange(val.shape[0])
        return ROWS[name]((k >= a[:, None]) & (k < b[:, None]), val, x, col)

    return model


def csr(n, seed=0):
    rng = np.random.default_rng(seed)
    ptr = np.cumsum([0, *rng.integers(0, 6, n)])
    return rng.normal(size=ptr[-1]), rng.normal(size=n), rng.integers(0, n, ptr[-1]), ptr


def arguments(n, wild=False):
    val, x, col, ptr = csr(n)
    a, b = ptr[:-1].copy(), ptr[1:].copy()
    if wild:  # Ranges that overlap, run backwards, and leave the array.
        a[:4], b[:4] = [5, -(2**63), 2**63 - 1, 9], [2**63 - 1, 7, -(2**63), 2]
    return val, x, col, a, b


def joined(code, val, x, *others):
    split = lambda z: code(z[: len(val)], z[len(val) :], *others)
    return differences(split, np.concatenate([val, x]))


def assert_linear(f):
    """No array has two named axes, and no nest runs over two of them in full."""
    program = closed_program(f._definition.program)
    for machine in (host(False), Machine(False)):
        plan = loops_for(without_tables(program)[0], machine)
        for buffer in plan.scratch:
            named = [n for n in buffer.shape if n.op is Op.SIZE]
            assert len(named) < 2, buffer
        for nest in (s for s in ir.each(plan.body) if isinstance(s, ir.Nest)):
            long = [x for x in nest.loops if g.extent(x.index).op is Op.SIZE]
            assert sum(x.start.plain and x.stop.plain for x in long) < 2, ir.listing([nest])


@pytest.mark.parametrize("name", ROWS)
def test_values_and_derivatives_over_masked_rows_cost_the_terms(name):
    loss = lambda val, x, col, a, b: np.sum(np.sin(rows(name)(val, x, col, a, b)))
    f = sg.trace(loss, **SHAPES)
    both, hvp = f.grad(["val", "x"], value=True), f.hvp("x")
    assert_linear(both)
    assert_linear(hvp)
    for args in (arguments(12), arguments(12, wild=True)):
        value, gradient = both(*args)
        assert_allclose(value, loss(*args))
        assert_allclose(gradient, joined(loss, *args)[0], atol=1e-6)


@pytest.mark.parametrize("name", ROWS)
def test_a_sparse_jacobian_lists_just_the_terms(name, entries):  # noqa: F811
    jacobian = sg.trace(rows(name), **SHAPES).jacobian(["val", "x"], sparse=True)
    for args in (arguments(12), arguments(12, wild=True)):
        assert_matches(jacobian(*args), joined(rows(name), *args), tight=False)
    entries.clear()
    count = jacobian(*arguments(500)).nnz
    assert count <= 500 * 24 * 6 and sum(entries) <= 4 * count


def test_zero_times_nan_outside_the_mask_is_nan_as_in_numpy():
    val, x, *others = arguments(12)
    for name, bad in [("where", np.nan), ("product", np.nan), ("matmul", np.inf)]:
        val[7] = bad
        with np.errstate(invalid="ignore"):
            expected = rows(name)(val, x, *others)
        assert_allclose(sg.trace(rows(name), **SHAPES)(val, x, *others), expected)


def sum_over_rows():
    i, k, n, e = sp.symbols("i k n e", integer=True)
    val, x = sp.IndexedBase("val", shape=(e,)), sp.IndexedBase("x", shape=(n,))
    col = sp.IndexedBase("col", shape=(e,), integer=True)
    ptr = sp.IndexedBase("ptr", shape=(n + 1,), integer=True)
    row = sp.Sum(val[k] * x[col[k]], (k, ptr[i], ptr[i + 1] - 1))
    return sg.function([val, x, col, ptr], sp.Sum(sp.sin(row), (i, 0, n - 1)))


def test_a_sum_between_pointers_has_all_its_derivatives_in_every_back_end(entries):  # noqa: F811
    f, (val, x, col, ptr) = sum_over_rows(), csr(30)
    loss = lambda val, x: np.sum(np.sin(rows("where")(val, x, col, ptr[:-1], ptr[1:])))
    gradient, expected = f.grad(["val", "x"]), joined(loss, val, x)[0]
    for run in (lambda f, *args: f(*args), run_python, run_c):
        assert_allclose(run(gradient, val, x, col, ptr), expected, atol=1e-6)
    second = joined(gradient, val, x, col, ptr)
    hessian = f.hessian(["val", "x"], sparse=True)(val, x, col, ptr)
    assert_matches(hessian, second)
    assert sum(entries) <= 2 * hessian.nnz
    hvp = f.hvp(["val", "x"])
    assert_allclose(hvp(val, x, col, ptr, expected), second @ expected, atol=1e-5)
    for each in (f, gradient, hvp):
        assert_linear(each)


@pytest.mark.parametrize("pointer", [-1, 10**6, 2**63 - 1, -(2**63)])
def test_a_pointer_outside_the_array_is_refused(pointer):
    f, (val, x, col, ptr) = sum_over_rows(), csr(30)
    ptr[4] = pointer
    for each in (f, f.grad("val"), f.hessian("x", sparse=True)):
        with pytest.raises(IndexError, match="outside the array"):
            each(val, x, col, ptr)
    if pointer == -(2**63):
        with pytest.raises(IndexError):
            run_c(f.grad("val"), val, x, col, ptr, flags=SANITIZED)


def test_only_the_columns_inside_a_row_are_checked():
    f, (val, x, col, ptr) = sum_over_rows(), csr(30)
    val, col = np.append(val, 1.0), np.append(col, 99)
    assert np.isfinite(f(val, x, col, ptr))
    ptr[-1] += 1
    with pytest.raises(IndexError):
        f(val, x, col, ptr)
