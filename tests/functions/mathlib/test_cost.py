"""What makes the routines fast, checked without a clock."""

import sys

import numpy as np
import pytest

from symgrad import graph as g
from symgrad.functions import mathlib
from symgrad.graph import Op
from tests.functions.mathlib.evaluator import trace

#: These cost nothing, or merge with a neighbour.
FREE = {"input", "const", "bits", "from_bits", "neg", "not"}


def operations(*outputs):
    return [node for node in g.walk(outputs) if node.op not in FREE]


def output(name, single=False):
    return mathlib.routine(name, single, True)[1]


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("name", sorted(mathlib.ROUTINES - {"lgamma", "digamma"}))
def test_routine_divides_at_most_once(name, single):
    assert sum(node.op is Op.DIV for node in operations(output(name, single))) <= 1


@pytest.mark.parametrize(
    ("name", "most"),
    [("exp", 26), ("log", 34), ("log1p", 37), ("sin", 29), ("erfc", 72)],
)
def test_common_routine_stays_short(name, most):
    assert len(operations(output(name))) <= most
    assert len(operations(output(name, single=True))) < len(operations(output(name)))


@pytest.mark.parametrize(
    ("first", "second", "most"), [("sin", "cos", 5), ("exp", "expm1", 10), ("pow", "log", 18)]
)
def test_related_routine_adds_little(first, second, most):
    together = operations(output(first), output(second))
    assert len(together) - len(operations(output(first))) <= most


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_function_holds_the_exponential_of_its_slope(name, single):
    [x], exponential = mathlib.routine("exp", single, True)
    [gaussian] = g.replace([exponential], {x: -(x * x)})
    own = output(name, single)
    assert len(operations(own, gaussian)) - len(operations(own)) <= 3


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("exp", -np.geomspace(1e-30, 700, 100)),
        ("exp", -np.geomspace(745.2, 1e300, 100)),
        ("expm1", -np.geomspace(1e-30, 1e300, 300)),
        ("log", np.geomspace(1e-300, 1e300, 100)),
        ("log1p", np.geomspace(1e-300, 1e200, 100)),
        ("erfc", np.geomspace(27.4, 1e9, 100)),
        ("erf", np.geomspace(27.4, 1e9, 100)),
    ],
)
def test_ordinary_arguments_never_underflow(name, x, fused):
    values = trace(name, [x], False, fused)
    for node in values:
        if node.op in (Op.MUL, "fma"):
            a, b, *rest = (values[arg] for arg in node.args)
            tiny = np.abs(values[node]) < sys.float_info.min
            exact_zero = (values[node] == 0) & ((a == 0) | (b == 0) | (sum(rest) != 0))
            assert not np.any(tiny & ~exact_zero), node.op


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", sorted(mathlib.ROUTINES))
def test_ordinary_arguments_never_call_the_c_library(name, fused):
    x = np.array([0, 1e-30, 0.5, 3, 1e6, np.nan])
    x = x if name == "lgamma" else np.concatenate([x, -x])
    values = trace(name, [x, x[::-1]], False, fused)
    assert not any(values[node.args[0]].any() for node in values if node.op is Op.COLD)
