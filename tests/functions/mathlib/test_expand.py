"""Expansion leaves only what emitters know, shares the slow parts, and suits float32."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symgrad import graph as g
from symgrad.functions import FUNCTIONS, make
from symgrad.functions.mathlib import ROUTINES
from symgrad.functions.mathlib.expand import PRIMITIVES, expand
from tests.functions.kernels import X, Y, computed, d
from tests.functions.sweep import CASES


def operations(*nodes):
    return Counter(node.op for node in g.walk(g.transform(nodes, expand)))


def test_only_primitives_and_routines_are_left():
    for case in CASES:
        nodes = case.nodes([g.variable(f"x{k}") for k in case.inputs])
        assert operations(*nodes).keys() & FUNCTIONS.keys() <= PRIMITIVES | ROUTINES, case


def test_the_arguments_are_not_looked_into():
    inner = make("sinh", X)
    assert inner in g.walk([expand(make("softplus", -inner))])


def test_softplus_and_the_sigmoids_of_an_argument_and_its_negative_share_one_exponential():
    loss = make("softplus", -X)
    counts = operations(loss, d(loss, X), d(loss, X, X), make("sigmoid", X))
    assert (counts["exp"], counts["div"], counts["log1p"]) == (1, 1, 1)


def test_tanh_and_its_slopes_share_one_exponential_and_one_division():
    f = make("tanh", X)
    counts = operations(f, d(f, X), d(f, X, X))
    assert (counts["expm1"], counts["div"], counts["exp"], counts["tanh"]) == (1, 1, 0, 0)


@pytest.mark.parametrize("exponent", [1.5, -0.5, -1.5, 2.5])
def test_a_half_whole_power_and_its_slope_need_only_one_root(exponent):
    f = make("pow", X, exponent)
    counts = operations(f, d(f, X))
    assert (counts["pow"], counts["sqrt"]) == (0, 1)


def test_a_function_of_constants_is_a_constant():
    assert expand(make("atan2", 1, 2)).value == np.arctan2(1, 2)


def test_float32_has_thresholds_of_its_own():
    x = np.float32([1e-36, 1e-25, 1e-8, 0.3, 1.5, 40, 89, 1e15, 1e25, 3e37])
    names = [
        "hypot",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "acsch",
        "cbrt",
        "softplus",
        "lambertw",
        "log2",
        "log_ndtr",
        "sinc",
    ]
    values = [make(name, X, Y) if name == "hypot" else make(name, X) for name in [*names]]
    nodes = [*values, *[d(f, X) for f in values], d(make("atan2", X, Y), X)]
    got = computed(nodes, x, x[::-1].copy()), computed(nodes, x, x)
    assert got[0].dtype == np.float32
    expected = (
        computed(nodes, x.astype(float), x[::-1].astype(float)),
        computed(nodes, *[x.astype(float)] * 2),
    )
    with np.errstate(over="ignore"):
        assert_allclose(got, np.float32(expected), rtol=1e-5, atol=1e-37)
