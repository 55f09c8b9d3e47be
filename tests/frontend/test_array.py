"""What an Array mixes with, and what it refuses."""

import copy
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.special
import sympy as sp

import symgrad as sg
from symgrad import graph as g
from symgrad.graph import Op

a, b, k = sg.array("a"), sg.array("b"), sg.array("k", dtype=int)
x, y, u = sg.array("x", "n"), sg.array("y", "m"), sg.array("u", 3)
A, i = sg.array("A", ("n", "m")), sg.array("i", "e", int)
n, s = x.shape[0], sp.Symbol("s")


def test_fixed_sizes_are_ints_and_named_ones_print_as_names():
    R = sg.array("R", ("n", 3), int)
    assert (repr(R.shape), repr(R.size), R.ndim, R.dtype) == ("(n, 3)", "3*n", 2, np.int64)
    assert type(R.shape[1]) is int
    assert R.shape == np.shape(R) == (n, 3)
    assert len(u) == len(list(u)) == 3


def test_sympy_scalars_mix_on_either_side():
    def mixed(x, s, half):
        return s * x, x - s, s / x, s**x, half + x, s < x, x >= s, s == x, x != s, s % x

    values = np.array([1.0, 2.0, 3.0])
    results = sg.function([x, s], mixed(x, s, sp.S.Half))(values, 2)
    for result, expected in zip(results, mixed(values, 2.0, 0.5), strict=True):
        np.testing.assert_allclose(result, expected, 1e-15, strict=True)


def test_lists_and_object_arrays_of_scalars_are_arrays():
    pair = np.array([a, b])
    rotation = np.array([[np.cos(a), -np.sin(a), 0], [np.sin(a), np.cos(a), 0]])
    outputs = np.exp(pair), rotation @ u, u[:2] * [a, s], np.linalg.norm(pair), np.hypot(pair, b)
    results = sg.function([a, b, u, s], outputs)(0, 4, [1, 2, 3], 5)
    for result, expected in zip(results, [np.exp([0, 4]), [1, 2], [0, 10], 4, [4, 32**0.5]]):
        np.testing.assert_allclose(result, expected, 1e-15)


def test_numbers_of_every_kind_mix():
    f = sg.function([a], a * Fraction(1, 4) + np.float32(2) * a + np.array(True) + 10**30 / 10**30)
    assert f(4) == 11


def test_a_constant_is_copied():
    table = np.array([1.0, 2.0, 3.0])
    product = u @ table
    table[:] = 0
    assert sg.function([u], product)([1, 1, 1]) == 6


def test_integers_stay_integers_where_numpys_do():
    for value in (i + 1, i * i - k, i // 2, i % 2, abs(i), np.maximum(i, 0), i.sum(), i.cumsum()):
        assert value.dtype == np.int64
    for value in (i**2, 2**i, np.square(i), i.prod(), i.cumprod()):
        assert value.dtype == np.int64
    for value in (i / 2, i**-1, i + 0.5, i.mean()):
        assert value.dtype == np.float64


def test_a_real_formula_in_integers_does_not_overflow():
    outputs = 1 / (k * k * k), k * 10**18 * 100, k**3, k * k * k - (k * k * k - 1) + 0.5
    assert sg.function([k], outputs)(10**7) == pytest.approx((1e-21, 1e27, 1e21, 1.5), 1e-15)


def test_an_integer_input_is_a_size():
    f = sg.function([k], (sg.arange(1, k + 1).prod(), sg.ones(k**2).sum(), sg.eye(k).trace()))
    assert f(20) == (math.factorial(20), 400, 20)
    with pytest.raises(sg.ShapeError, match="k must not be negative"):
        f(-1)


@pytest.mark.parametrize("bounds", [(4,), (5, 0, -2), (3, 1), (0, 1, 0.25), (1.0, 4), (-3, 4, 3)])
def test_arange_is_numpys(bounds):
    np.testing.assert_array_equal(np.asarray(sg.arange(*bounds)), np.arange(*bounds), strict=True)


def test_an_array_with_no_inputs_has_a_value():
    total = np.sum(sg.arange(4) * sg.name(0.5, "half"))
    assert (float(total), bool(total > 2), int(total)) == (3.0, True, 3)


def test_an_array_is_a_key_and_can_be_copied():
    assert {x: 1, y: 2}[y] == 2
    assert copy.deepcopy({"x": x})["x"]._node is x._node
    assert (x == None, x != "x") == (False, True)  # noqa: E711


def test_item_takes_a_flat_index_or_a_position():
    def items(A):
        return A.item(4), A.item(-1), A.item(1, 0), A.item((0, 2)), A[:1, 1:2].item()

    values = np.arange(6.0).reshape(2, 3)
    assert sg.function([A], items(A))(values) == items(values)


def test_an_input_has_a_sympy_form():
    assert (a.to_sympy(), x.to_sympy()) == (sp.Symbol("a"), sp.IndexedBase("x"))


def test_sizes_that_may_be_equal_are_checked_at_the_call():
    f = sg.function([x], x * np.array([1, 2, 3]))
    assert f([1, 1, 2]).tolist() == [1, 2, 6]
    for wrong in ([1], [1, 2], []):
        with pytest.raises(sg.ShapeError, match=r"x of shape \(n,\).*n and 3"):
            f(wrong)


def test_three_operands_are_contracted_in_pairs_and_never_through_a_large_array():
    S = sg.array("S", ("n", "n"))
    for product in (np.einsum("ij,jk,k->i", S, S, x), np.einsum("i,j,ij", x, x, S)):
        nodes = g.walk([product._node])
        assert max(len(node.free) for node in nodes) == 2
        assert all(len(node.shape) == 1 for node in nodes if node.op is Op.BUILD)


def accumulate_in_place():
    total = np.zeros(3)
    total += u


def assign():
    x[0] = 1


REFUSED = [
    (lambda: x + y, sg.ShapeError, r"x of shape \(n,\) and y of shape \(m,\).*n and m"),
    (lambda: x + x[1:], sg.ShapeError, "must be equal"),
    (lambda: u + np.ones(4), sg.ShapeError, "3 and 4"),
    (lambda: A @ x, sg.ShapeError, "matrix product of A"),
    (lambda: u[:, None] @ np.ones((3, 2)), sg.ShapeError, "1 and 3"),
    (lambda: np.stack([x, y]), sg.ShapeError, "np.stack"),
    (lambda: np.concatenate([x, A]), sg.ShapeError, "same number of axes"),
    (lambda: u.reshape(2, 2), sg.ShapeError, "3 elements"),
    (lambda: x.sum(axis=1), sg.ShapeError, "Axis 1"),
    (lambda: np.max(u[:0]), sg.ShapeError, "empty"),
    (lambda: np.einsum("ij", x), sg.ShapeError, "rank 1"),
    (lambda: x.at[0].set(x), sg.ShapeError, "does not broadcast"),
    (lambda: u[0, 0], sg.ShapeError, "too many indices"),
    (lambda: sg.zeros(n / 2), sg.ShapeError, "cannot be a size"),
    (lambda: sg.arange(a), sg.ShapeError, r"start \+ step"),
    (lambda: sg.asarray([[1, 2], [3]]), sg.ShapeError, "2 and 1"),
    (lambda: x[a], sg.InputError, "dtype=int"),
    (lambda: x[1.0], sg.InputError, "must be an integer"),
    (lambda: x * {1}, sg.InputError, "not a real number"),
    (lambda: x + "1", sg.InputError, "not a real number"),
    (lambda: u + np.ma.array([1, 2, 3], mask=[0, 1, 0]), sg.InputError, "masked"),
    (lambda: sg.array([1, 2]), sg.InputError, "sg.asarray"),
    (lambda: bool(a > 0), sg.UnsupportedError, "np.where"),
    (lambda: float(a), sg.UnsupportedError, "np.exp for math.exp"),
    (lambda: math.exp(a), sg.UnsupportedError, "np.exp for math.exp"),
    (lambda: len(x), sg.UnsupportedError, r"a.shape\[0\]"),
    (lambda: list(x), sg.UnsupportedError, "fixed first size"),
    (lambda: range(n), sg.UnsupportedError, "sg.scan"),
    (lambda: np.zeros(n), sg.UnsupportedError, "sg.zeros"),
    (lambda: np.arange(n), sg.UnsupportedError, "sg.arange"),
    (lambda: [0.0] * n, sg.UnsupportedError, "sg.zeros"),
    (lambda: np.asarray(u), sg.UnsupportedError, "sg.asarray"),
    (lambda: np.array([u, u]), sg.UnsupportedError, "np.stack"),
    (lambda: np.mean([a, b]), sg.UnsupportedError, "sg.asarray"),
    (lambda: np.ones(5)[i], sg.UnsupportedError, r"sg.asarray\(table\)"),
    (lambda: scipy.special.logsumexp(x), sg.UnsupportedError, "for sg.trace"),
    (lambda: x[x > 0], sg.UnsupportedError, "np.where"),
    (lambda: x[: i[0]], sg.UnsupportedError, "depend on the data"),
    (lambda: np.unique(x), sg.UnsupportedError, "np.unique"),
    (lambda: np.packbits(x), sg.UnsupportedError, "np.packbits.*sg.custom"),
    (lambda: np.add.at(x, i, 1), sg.UnsupportedError, r"a.at\[index\]"),
    (lambda: np.sum(x, out=np.zeros(())), sg.UnsupportedError, "out="),
    (lambda: np.exp(x, where=x > 0), sg.UnsupportedError, "where="),
    (lambda: np.pad(x, 1, "mean"), sg.UnsupportedError, "mode='mean'"),
    (lambda: x.sort(), sg.UnsupportedError, "np.sort"),
    (lambda: 0 < x & x < 1, sg.UnsupportedError, "brackets"),
    (lambda: x.astype(object), sg.UnsupportedError, "object"),
    (lambda: sp.sin(a), sg.UnsupportedError, "np.sin"),
    (lambda: sp.eye(3) * u, sg.UnsupportedError, "@"),
    (lambda: np.eye(3).view(np.matrix) * u, sg.UnsupportedError, "np.matrix.*@"),
    (lambda: u * np.eye(3).view(np.matrix), sg.UnsupportedError, "np.matrix.*@"),
    (lambda: x.at[0].multiply(2), sg.UnsupportedError, "set and add, but no 'multiply'"),
    (lambda: sg.scan(lambda c, x: (c, x), 0.0, 10), sg.ShapeError, "init, xs.*length="),
    (lambda: pickle.dumps(x), sg.UnsupportedError, "Function"),
    (accumulate_in_place, sg.UnsupportedError, r"total = total \+ a"),
    (assign, sg.UnsupportedError, r"a.at\[index\].set"),
]


@pytest.mark.parametrize(("code", "error", "message"), REFUSED)
def test_a_refusal_names_the_cause_or_the_way_out(code, error, message):
    with pytest.raises(error, match=message):
        code()
