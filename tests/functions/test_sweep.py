"""The compiled functions and their first two derivatives, against mpmath and at the extremes."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symgrad import graph as g
from symgrad.functions import FUNCTIONS
from symgrad.functions.table import load
from tests.functions.sweep import CASES, compiled, worst_errors

_TOGETHER = 12
#: Where the largest error is above the usual one: the value, the slope, the second derivative.
_LOOSER = {
    # A rounded difference or exponent is magnified by its own size.
    "logaddexp": (1e-13, 1e-13, 1e-13),
    "pow": (5e-16, 3e-14, 3e-14),
    # Third and later derivatives.
    **dict.fromkeys(["sinc_derivative", "exprel_derivative"], (1e-14, 1e-14, 1e-14)),
    "tail_ratio": (1e-13, 1e-12, 1e-11),
    # SciPy's recurrences, next to the zero that an odd degree has at 0.
    **dict.fromkeys(["gegenbauer", "jacobi"], (1e-11, 1e-11, 1e-11)),
    # Close to the branch point, where the slope is infinite.
    **dict.fromkeys(["lambertw", "lambertw_lower"], (1e-14, 1e-10, 1e-9)),
}


@functools.cache
def _own_kernel(case):
    return compiled([case])


def results_at(case, arguments):
    """From a kernel of its own, since a neighbour's NaN would call up the careful program."""
    return _own_kernel(case)([arguments])[0]


@functools.cache
def _shared_kernel(group):
    return compiled(CASES[group * _TOGETHER :][:_TOGETHER], 1)


def value_at(case, arguments):
    """Its neighbours in the kernel get NaN, which is quick."""
    group, place = divmod(CASES.index(case), _TOGETHER)
    given = [
        [np.full(len(arguments[0]), np.nan)] * len(c.inputs)
        for c in CASES[group * _TOGETHER :][:_TOGETHER]
    ]
    given[place] = list(arguments)
    return _shared_kernel(group)(given)[place][()]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_a_function_and_two_derivatives_agree_with_mpmath(case):
    is_slow = len(case.paths) >= 4 or case.name in ("bernoulli", "chebyu", "betaincinv")
    arguments = case.sample(24 if case.elementary else 2 if is_slow else 6)
    usual = (7e-16, 3e-15, 1e-14) if case.elementary else (1e-13, 1e-13, 1e-11)
    worst = worst_errors(case, arguments, results_at(case, arguments))
    for (error, where), limit in zip(worst, _LOOSER.get(case.name, usual)):
        assert error <= limit, where


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_nan_in_any_argument_reaches_the_value(case):
    arguments = case.sample(len(case.inputs))
    for k, argument in enumerate(arguments):
        argument[k] = np.nan
    assert np.isnan(value_at(case, arguments)).all()


_EXTREMES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-300, -1e-300, 1e300, -1e300, 1.0, -1.0, -2.0]
_WITH_UFUNC = [
    case
    for case in CASES
    if FUNCTIONS[case.name].ufuncs
    and not FUNCTIONS[case.name].by_recipe
    and len(case.inputs) == len(case.specs) <= (2 if case.elementary else 1)
]


@pytest.mark.parametrize("case", _WITH_UFUNC, ids=repr)
def test_extreme_arguments_give_what_numpy_and_scipy_give(case):
    if case.name == "rel_entr" and np.isinf(load("scipy.special.rel_entr")(1e300, 1e-300)):
        pytest.skip("this SciPy lets the ratio overflow")
    arguments = np.array(list(itertools.product(_EXTREMES, repeat=len(case.inputs)))).T
    with np.errstate(all="ignore"):
        expected = load(FUNCTIONS[case.name].ufuncs[0])(*arguments)
    if case.name == "lgamma":
        # At -inf SciPy has -inf, and C has +inf.
        expected[np.isinf(expected)] = np.inf
    assert_allclose(value_at(case, arguments), expected, rtol=1e-13)


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.elementary and len(c.inputs) == 1], ids=repr
)
def test_slopes_at_zero_and_infinity_are_the_limits(case):
    spec, ends = case.specs[case.inputs[0]], {}
    if spec.low < 0 < spec.high:
        ends[0.0] = 1e-200
    if case.name not in ["sin", "cos", "tan", "cot", "sec", "csc", "sinpi", "cospi"]:
        ends |= {
            np.sign(end) * np.inf: np.sign(end) * 1e200
            for end in (spec.low, spec.high)
            if abs(end) > 1
        }
    # Of a growing exponential, mpmath cannot hold the value so far out.
    near = {
        end: x for end, x in ends.items() if not np.isinf(end) or spec.high > 1e3 or spec.low < -1e3
    }
    got = results_at(case, [np.array([*near], float)])
    for k, x in enumerate(near.values()):
        for path in case.paths[:2]:
            limit = float(case.reference(path, [x]))
            if abs(limit) < 100:
                assert got[path][k] == pytest.approx(limit, rel=1e-14, abs=1e-20), (path, x)
    assert np.isnan([*results_at(case, [np.array([np.nan])]).values()]).all()


def test_every_smooth_row_is_in_the_sweep_or_is_the_slope_of_one():
    reached = set()
    for case in CASES:
        nodes = case.nodes([g.variable(f"x{k}") for k in case.inputs])
        reached |= {node.op for node in g.walk(nodes)}
    steps = "abs sign copysign floor ceil trunc rint heaviside dirac fmod mod floor_divide gammasgn"
    steps += " to_float32 to_float16 is_single"
    others = "maximum minimum fma rounded by_precision extern user shift detour"
    others += " seldom order derived exponent scaled series reach abs_from unknown haste"
    assert FUNCTIONS.keys() - reached <= {*steps.split(), *others.split()}
