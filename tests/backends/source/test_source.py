"""Exported Python and C compute what the graph does, and are fit to be read."""

import contextlib
import itertools
import platform
import re
import shutil
from fractions import Fraction

import numpy as np
import pytest
import scipy.special as sc
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base.trees import flatten
from symgrad.interop.export import versions
from symgrad.program.plan import plan_for
from tests.exported import SANITIZED, load_python, run_all_in_c, run_c, run_python
from tests.graphs import GRAPHS, INPUTS, values_for
from tests.operations import OPERATIONS, SIZES

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
GROUPS = 8


def assert_same(actual, expected, note="", rtol=1e-11):
    if isinstance(expected, Exception):
        assert isinstance(actual, IndexError if isinstance(expected, IndexError) else ValueError), (
            note
        )
        return
    assert not isinstance(actual, Exception), note
    for a, e in zip(flatten(actual)[0], flatten(expected)[0], strict=True):
        assert (np.shape(a), np.asarray(a).dtype) == (np.shape(e), np.asarray(e).dtype), note
        scale = np.abs(np.nan_to_num(1.0 * e, posinf=0, neginf=0)).max(initial=0)
        assert_allclose(1.0 * a, 1.0 * e, rtol, rtol * scale, err_msg=note)


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, IndexError) as error:
        return error


def interpreted(f, *args):
    sizes = {
        size.attr[0]: n.attr
        for size, n in plan_for(f._definition, list(map(np.asarray, args))).sizes().items()
    }
    return tuple(interpreter.run(f._definition.program, args, sizes))


def check_both(cases, flags=SANITIZED):
    """Cases are (Function, calls, outcomes) by name. The result names those that C refuses."""
    in_c = {}
    for name, (f, calls, expected) in cases.items():
        python = load_python(f)
        for args, wanted in zip(calls, expected):
            assert_same(outcome(python, *args), wanted, f"{name} in Python at {args}")
        with contextlib.suppress(sg.UnsupportedError):
            in_c[name] = f.source("c") and (f, calls)
    if shutil.which("cc"):
        for name, found in zip(in_c, run_all_in_c(list(in_c.values()), flags)):
            for actual, args, wanted in zip(found, *cases[name][1:], strict=True):
                assert_same(actual, wanted, f"{name} in C at {args}")
    return [name for name in cases if name not in in_c]


def with_gradient(operation):
    """The operation's value, and the gradient of the sum of its squares."""
    inputs = operation.inputs()
    value = operation.code(*inputs)
    reals = tuple(x for x, name in zip(inputs, operation.parameters) if name in operation.reals)
    gradient = sg.function(inputs, np.sum((1.0 * value) ** 2)).grad(reals)
    return sg.function(inputs, (value, gradient(*inputs)))


@pytest.mark.parametrize("group", range(GROUPS))
@pytest.mark.sample(3)
def test_python_and_c_agree_with_the_interpreter_on_every_operation(group, monkeypatch):
    if group:  # Careful functions are long, and the C compiler takes its time.
        monkeypatch.setattr(versions, "MOST_CAREFUL", 0)
    cases = {}
    for operation in OPERATIONS[group::GROUPS]:
        f = with_gradient(operation)
        calls = [operation.arguments(SIZES | sizes) for sizes in ({}, {"n": 1, "e": 0}, {"n": 0})]
        cases[operation.name] = f, calls, [outcome(interpreted, f, *args) for args in calls]
    refused = check_both(cases)
    assert all("i0" in name for name in refused)


def test_python_and_c_agree_with_the_interpreter_on_jacobians_of_every_kind_of_node():
    cases = {}
    x, picks = sg.array("x", "n"), sg.array("picks", "e", int)
    for name, make in GRAPHS.items():
        [output] = g.replace([make()], dict(zip(INPUTS, (x._node, picks._node))))
        f = sg.function([x, picks], sg.Array(output)).jacobian(x, value=True)
        calls = [list(values_for(n).values()) for n in (4, 9, 70)]
        cases[name] = f, calls, [interpreted(f, *args) for args in calls]
    assert not check_both(cases)


def by_kernel(f, *calls):
    return f, calls, [outcome(f, *args) for args in calls]


def by_interpreter(f, *calls):
    return f, calls, [outcome(interpreted, f, *args) for args in calls]


EXTREMES = [0.0, -0.0, 1e-310, 0.3, 1.0, -1.0, -2.5, 7.0, 30.0, -26.0, 800.0, 1e300, -1e300]
EXTREMES += [np.inf, -np.inf, np.nan]


def extremes():
    def unary(x):
        plain = [np.exp, np.expm1, np.log, np.log1p, np.sin, np.tan, np.tanh, np.arctan, np.sqrt]
        plain += [np.arcsin, np.cosh, np.arcsinh, np.floor, np.rint, np.sign, np.sinc, np.cbrt]
        special = [sc.erf, sc.erfc, sc.erfcx, sc.gammaln, sc.digamma, sc.log_ndtr, sc.expit]
        return (*(function(x) for function in plain + special), 1 / x, x.astype(int), x**-3)

    def binary(x, y):
        functions = [np.power, np.arctan2, np.hypot, np.mod, np.fmod, np.maximum, np.logaddexp]
        return (*(function(x, y) for function in functions), x // y, x / y, x < y, np.isnan(x))

    points = [(x,) for x in EXTREMES]
    return {
        "unary": by_kernel(sg.trace(unary), *points),
        "binary": by_kernel(sg.trace(binary), *itertools.product(EXTREMES, repeat=2)),
    }


def hard_arrays():
    i, k = sg.array("i", "n", int), sg.array("k", "n", int)
    integers = sg.function([i, k], (i // k, i % k, i * k + 1, i.max(), i.sum(), np.argsort(i)))
    low, high = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    gather = sg.trace(lambda x, i: np.sum(x[i] ** 2), x="m", i=i).value_and_grad()
    guarded = sg.trace(lambda x, i: np.where((i >= 0) & (i < x.size), x[i], 0.0), x="m", i=i)
    order = sg.trace(
        lambda x, z: (x.max(), x.min(), np.argsort(x), np.searchsorted(np.sort(x), z, "right")),
        x="n",
        z=(),
    )
    untaken = sg.trace(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0)), x="n").grad()
    ties = np.random.default_rng(0).integers(0, 9, 60).astype(float)
    x = np.array([1.0, 2.0, 3.0])
    return {
        "integers": by_kernel(
            integers, ([7, -7, 7, -7, 5, 0], [2, 2, -2, -2, 0, -1]), ([high, low + 1], [3, -1])
        ),
        "gather": by_kernel(gather, *[(x, [0, at]) for at in (2, -3, 3, -4, low, high)], ([], [0])),
        "guarded": by_kernel(guarded, (x, [1, 10**12, low, high]), ([], [0, 1])),
        "order": by_kernel(
            order, ([1, np.nan, 0, np.nan], 1.0), (ties, 4.0), ([], 0.0), ([2], np.nan)
        ),
        "untaken": by_kernel(untaken, ([-1.0, 0.0, 4.0, np.nan],)),
        "infinite sum": by_kernel(
            sg.trace(lambda x: x.sum(), x="n"), ([1.0, np.inf, 1.0],), ([np.inf, -np.inf],)
        ),
    }


def linear_algebra():
    def factorised(A, b):
        solved = np.linalg.solve(A, b[..., None]).sum() + np.linalg.slogdet(A)[1].sum()
        return solved + np.linalg.cholesky(A @ A.mT).sum() + np.linalg.inv(A[0]).trace()

    def spectral(A):
        values, vectors = np.linalg.eigh(A)
        return np.sum(values**3) + np.sum(vectors[0] ** 2 * values**2)

    rng = np.random.default_rng(1)
    A, b = rng.normal(size=(2, 5, 5)), rng.normal(size=(2, 5))
    singular, spoilt = np.diag([1.0, 2.0, 0.0, 3.0]), np.full((2, 2), np.nan)
    square = {"A": ("n", "n")}
    f = sg.trace(factorised, A=("k", "n", "n"), b=("k", "n")).value_and_grad()
    values = sg.trace(
        lambda A: (np.linalg.det(A), np.linalg.inv(A), np.linalg.cholesky(A)), **square
    )
    det = sg.trace(lambda A: np.linalg.det(A), **square).grad()
    matrices = (A[0],), (singular,), (spoilt,), (np.zeros((0, 0)),)
    return {
        "factorised": by_interpreter(f, (A, b)),
        "values": by_interpreter(values, *matrices),
        "det": by_interpreter(det, *matrices),
        "eigh": by_interpreter(sg.trace(spectral, **square).value_and_grad(), *matrices),
    }


@pytest.mark.parametrize("make", [extremes, hard_arrays, linear_algebra])
def test_hard_points_give_what_the_function_gives(make):
    assert check_both(make(), flags=(*SANITIZED, "-O2")) in ([], ["eigh"])


@pytest.mark.parametrize("make", [extremes, hard_arrays, linear_algebra])
@pytest.mark.sample(3)
def test_numba_compiles_the_source_and_raises_nothing_at_hard_points(make, monkeypatch):
    monkeypatch.setattr(versions, "MOST_CAREFUL", 0)  # Numba is slow over careful functions.
    for name, (f, calls, expected) in make().items():
        python = load_python(f, jit=True)
        for args, wanted in zip(calls, expected):
            assert_same(outcome(python, *args), wanted, f"{name} at {args}")


@needs_cc
def test_a_long_sum_keeps_its_digits_in_every_arrangement_of_loops():
    def sums(A, w):
        return A.sum(), A.sum(axis=1), np.sum((w @ A) ** 2), np.sum(A[0] * np.sum(A * A, axis=0))

    A, w = np.full((2, 500_000), 0.1), np.ones(2)
    tenth, n = Fraction(0.1), A.shape[1]
    exact = [2 * n * tenth, n * tenth, n * Fraction(0.2 * 0.2), n * Fraction(0.1 * (0.1 * 0.1 * 2))]
    found = run_c(sg.trace(sums, A=("m", "n"), w="m"), A, w, flags=["-O2"])
    for actual, expected in zip(found, exact):
        assert_allclose(actual, float(expected), rtol=2e-15)


def test_integers_wrap_and_compare_as_in_numpy_at_the_ends_of_int64():
    low, high, odd = -(2**63), 2**63 - 1, 6364136223846793005

    def integers(x, p, q, steps):
        compared = p < q, p + q > 0, p < q + 1, p > high, q < low + 1, -p == low
        chosen = np.minimum(p, high) - np.maximum(q, low), np.stack([p, q]).max(0), p.min()
        picked = x[p % 5], x[(q * odd) % 5], x[(steps * odd) % 5]
        return *compared, *chosen, *picked, (p * 6 + q) // 3, p + high + high, p.sum() > 0

    ends = [low, low + 1, -(2**62) - 1, -1, 0, 3, 2**62, high - 1, high]
    args = np.arange(5.0), *np.array(list(itertools.product(ends, repeat=2))).T
    kinds = {name: sg.array(name, "m", int) for name in "pq"}
    f = sg.trace(lambda x, p, q: integers(x, p, q, sg.arange("n")), x="n", **kinds)
    found = [run_python(f, *args, jit=True)]
    found += [run_c(f, *args, flags=(*SANITIZED, "-O2"))] if shutil.which("cc") else []
    for results in found:
        for actual, expected in zip(results, integers(*args, np.arange(5)), strict=True):
            np.testing.assert_array_equal(actual, expected)


@needs_cc
def test_a_c_compiler_fuses_no_product_whose_rounding_matters():
    f = sg.trace(lambda x, y, z: np.sqrt(x * y - x * z), x="n", y="n", z="n")
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    native = ["-march=native"] * (platform.machine() == "x86_64")
    assert not run_c(f, x, y, y, flags=["-O2", "-std=gnu99", *native]).any()


def test_a_deep_formula_becomes_short_lines():
    def chain(x):
        y = x
        for _ in range(1500):
            y = np.sin(y) + x
        return y

    f = sg.trace(chain)
    assert run_python(f, 0.3) == pytest.approx(chain(0.3), rel=1e-14)
    for language in ("python", "c"):
        assert max(map(len, f.source(language).splitlines())) <= 100


def test_the_source_reads_like_the_formula():
    f = sg.trace(lambda signal, gain: np.exp(-gain) * (signal[1:] - signal[:-1]), signal="n")
    body = f.source().split("\n\n\n")[1]
    assert re.search(r"\n    t\d = np.exp\(-gain\)\n(    \S.*\n)*    for i in range", body)
    assert "(signal[i + 1] - signal[i])" in body
    assert " else " not in body


def test_functions_of_the_library_are_called_by_name():
    names = ["sinh", "cosh", "tanh", "arcsin", "arccos", "arcsinh", "arccosh", "arctanh", "log2"]
    f = sg.trace(lambda x: tuple(getattr(np, name)(x) for name in names), x="n")
    assert all(f"np.{name}(x[i])" in f.source() for name in names)
    x = np.array([-np.inf, -2, -1, 0, 1e-20, 0.5, 1, 710, np.nan])
    with np.errstate(all="ignore"):
        expected = [getattr(np, name)(x) for name in names]
    assert_allclose(run_python(f, x, jit=True), expected, rtol=1e-14)
    if shutil.which("cc"):
        assert_allclose(run_c(f, x), expected, rtol=1e-14)
