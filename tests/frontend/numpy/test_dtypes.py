"""Booleans, integers, infinities and `dtype=` mean what they mean in NumPy."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.frontend.array import as_node
from symgrad.rewrite.requirements import discharge
from tests.interpreter import run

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
