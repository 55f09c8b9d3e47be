"""Booleans, integers, infinities and `dtype=` mean what they mean in NumPy."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.backends.interpreter import run
from symgrad.frontend.array import as_node
from symgrad.rewrite.requirements import discharge

inf, nan = np.inf, np.nan
FIRST = [[True, False, True, True], [3, -7, 0, 25], [2.5, -7.25, 0, 0.5]]
SECOND = [[True, True, False, True], [2, 2, 0, -4], [2, -0.5, 0, 4]]
CODE = [
    "np.less(a, b, dtype=bool)",
    "np.equal(a, b, dtype=bool)",
    "np.signbit(a / b, dtype=bool) & ~np.isnan(a / b, dtype=bool)",
    "np.add(a, b, dtype=float)",
    "np.sum(a, dtype=bool), np.prod(b, dtype=bool), np.sum(a, dtype=int)",
    "np.max(a, initial=False), np.min(a, where=b > 0, initial=True)",
    "np.max(a), np.nanmax(a), np.nanmin(b)",
    "np.maximum.accumulate(a), np.minimum.accumulate(b), np.cumsum(a)",
    "np.einsum('i,j->', a, b), np.einsum('i,j->i', b, a)",
    "np.einsum('ij,jk,k->i', a.reshape(2, 2), a.reshape(2, 2), b[:2])",
    "np.convolve(a, b), np.correlate(a, b, 'same')",
    "[np.linalg.matrix_power(a.reshape(2, 2), k) for k in (0, 1, 5)]",
    "np.linspace(a, b, 3, dtype=bool), np.linspace(a, b, 3, dtype=int)",
    pytest.param(
        "np.insert(a, np.array([True, False, True, False]), a[0])",
        marks=pytest.mark.skipif(
            np.lib.NumpyVersion(np.__version__) < "2.1.2", reason="NumPy reads the mask as 0 and 1"
        ),
    ),
    "np.nanvar(a / b, ddof=1), np.nanstd(a / 1, ddof=4)",
    "(a * 1) ** 3, (a * 1) ** abs(b * 1), np.square(a * 1), np.reciprocal(a + 10), np.prod(a)",
    "np.cumprod(a), np.polyval(a * 1, b * 1), np.vander(a, 3)",
    "np.pad(a, 1, constant_values=2.5), np.insert(a, 1, b[0] * 2.5)",
    "np.piecewise(a, [b > 0], [2.5, lambda u: u * 1.5])",
    "np.sum(a, initial=2.5), np.prod(a, initial=2.5), np.max(a, initial=30.5)",
]


def interpreted(code, *arguments):
    inputs = [sg.array(name, a.shape, a.dtype) for name, a in zip("ab", arguments)]
    outputs, checks = discharge([as_node(value) for value in code(*inputs)])
    return run(g.Program(tuple(a._node for a in inputs), tuple(outputs), tuple(checks)), arguments)


@pytest.mark.parametrize("text", CODE)
def test_the_value_and_its_kind_are_numpys(text):
    code = eval(f"lambda a, b: {text if text.startswith('[') else f'[{text}]'}")
    for a, b in itertools.product(map(np.array, FIRST), map(np.array, SECOND)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = code(a, b)
        for ours, theirs in zip(interpreted(code, a, b), expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-14)
            assert ours.dtype == theirs.dtype


def test_powers_and_products_of_integers_are_exact():
    code = lambda i: (i**2 % 7, np.prod(i), np.cumprod(i), np.polyval([1, 0, 1], i), 3 ** (i % 40))
    code_of_signs = lambda i: (i % 3 - 1) ** i
    i = np.array([10**9 + 1, 3 * 10**9 + 39, 3])
    f = sg.trace(lambda i: (*code(i), code_of_signs(i)), i=sg.array("i", "n", int))
    for ours, theirs in zip(f(i), (*code(i), code_of_signs(i)), strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("text", ["i**30", "10**i", "i**-i", "np.prod(i**9)", "np.cumprod(i**9)"])
def test_integers_that_overflow_are_refused_unless_they_become_real(text):
    declared, i = sg.array("i", "n", int), np.array([20, 30])
    with pytest.raises(sg.Error, match=r"of integers.*astype\(float\)"):
        sg.trace(eval(f"lambda i: {text}"), i=declared)(i)
    real = eval(f"lambda i: 0.5 / {text}")
    assert_allclose(sg.trace(real, i=declared)(i), real(i * 1.0), rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("given", [np.float64, np.float32])
def test_astype_rounds(dtype, given):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    ends = np.array([1, info.eps, info.smallest_subnormal, info.tiny, info.max], float)
    ties = np.outer(ends, [0.5, 1, 1.5, 2.5, *(1 + float(info.eps) * np.arange(8) / 4)]).ravel()
    spread = rng.normal(size=500) * 10.0 ** rng.integers(-12, 8, 500)
    with np.errstate(over="ignore"):
        v = np.hstack([ties, -ties, spread, 0, -0.0, inf, -inf, nan, 1e300]).astype(given)
        expected = v.astype(dtype).astype(given)
    f = sg.trace(lambda v: v.astype(dtype), v="n")
    assert_array_equal(f(v), expected, strict=True)
    assert_array_equal(np.signbit(f(v)), np.signbit(expected))
    assert f.vjp()([0.1], [2.0]) == 2


def test_check_knows_that_astype_rounds():
    assert sg.trace(lambda a: a.astype(np.float32) ** 2 - a.astype(np.float16)).check().ok


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i4"])
def test_narrow_integers_wrap(dtype):
    def code(i):
        narrow = i.astype(dtype)
        mixed = narrow[::-1] * 100 + narrow
        return narrow, mixed, -narrow // 3, np.diff(narrow), mixed.sum(), narrow + i, narrow / 2

    i = np.array([-1, 127, 128, 300, 2**31, -(2**40) - 5, 2**63 - 1])
    for ours, theirs in zip(sg.trace(code, i=sg.array("i", "n", int))(i), code(i), strict=True):
        assert_array_equal(ours, theirs)


def test_a_function_of_piecewise_that_needs_the_other_entries_is_refused():
    for piece in (lambda part: part - part.mean(), np.cumsum, lambda part: part / part.size):
        with pytest.raises(sg.UnsupportedError, match="each element alone"):
            np.piecewise(v := sg.array("v", "n"), [v < 0], [piece, 0])


def test_squeeze_refuses_to_keep_an_axis_that_numpy_drops():
    f = sg.trace(np.squeeze, a=("n", 1))
    assert f(np.ones((2, 1))).shape == (2,)
    with pytest.raises(sg.ShapeError, match=r"n is 1.*axis="):
        f(np.ones((1, 1)))
    assert sg.trace(lambda a: np.squeeze(a, 1), a=("n", 1))(np.ones((1, 1))).shape == (1,)


def test_the_order_of_a_norm_may_be_an_input():
    f, v = sg.trace(lambda v, p: np.linalg.norm(v, p), v="n"), [3.0, 0.5, -4.0]
    for order in (0, 1, 2, 3, -1, inf, -inf):
        assert_allclose(f(v, order), np.linalg.norm(v, order))


def test_interp_keeps_the_values_of_knots_and_spreads_infinite_ones():
    f = sg.trace(np.interp, x="n", xp=3, fp=3)
    x, knots = [-1, 0, 0.5, 1, 2, 3, 4, nan], [0, 1, 3]
    for values in [[2, 1, 1e-30], [-inf, 1, 2], [1, inf, 2], [inf, inf, -inf], [1, nan, 2]]:
        assert_array_equal(f(x, knots, values), np.interp(x, knots, values))


def test_geomspace_ends_on_its_stop():
    stops = np.linspace(2, 900, 50)
    f = sg.trace(lambda b: np.geomspace(0.3, b, 4), b="n")
    assert_array_equal(f(stops)[-1], stops)
    assert_allclose(f(stops), np.geomspace(0.3, stops, 4), rtol=1e-14)


def test_a_correlation_stays_within_one():
    rows = np.outer(np.linspace(-3, 3, 12), [3, -7, 0, 25, 15, 3])
    r = sg.trace(np.corrcoef, x=("m", "n"))(rows)
    assert np.abs(r).max() <= 1
    assert_allclose(r, np.corrcoef(rows))


def test_a_quantile_that_falls_on_a_value_has_the_slope_of_a_segment():
    f = sg.trace(np.quantile, a="n", q=()).value_and_grad("q")
    values, slopes = f([9, 1, 3], [0, 0.25, 0.5, 1])
    assert values.tolist() == [1, 2, 3, 9]
    assert slopes.tolist() == [4, 4, 12, 12]
    assert f([7], 0.5) == (7, 0)
    assert f([inf, 1, 3], 0.5)[0] == 3


@pytest.mark.parametrize("period", [None, 2.0])
@pytest.mark.parametrize("length", [0, "m"])
def test_interp_needs_knots_only_if_there_are_points(period, length):
    interp = lambda x, knots: np.interp(x, knots, knots, period=period)
    f = sg.trace(interp, x="n", knots=length)
    assert f([], []).shape == (0,)
    assert f.jacobian("knots")([], []).shape == (0, 0)
    with pytest.raises(sg.ShapeError, match="at least one point"):
        f([1.0], [])
