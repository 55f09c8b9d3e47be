"""Large formulas work, and those past a limit are refused with the way out."""

import itertools
import sys

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import graph as g
from symgrad.base import limits
from symgrad.rewrite.simplify import simplify
from tests.hardening.process import run

x, y = sp.symbols("x y")


def repeated(step, value, times):
    for _ in range(times):
        value = step(value)
    return value


def test_long_python_loop_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_CHAIN", 1000)
    for shape in [(), "n"]:
        assert repeated(np.sin, sg.array("u", shape), 900).ndim == len(shape)
        with pytest.raises(sg.UnsupportedError, match=r"1,000 operations.*sg\.scan"):
            repeated(np.sin, sg.array("u", shape), 10**9)


def test_too_many_nodes_are_refused_and_nothing_is_left_behind(monkeypatch):
    u = sg.array("u", 70)
    f = sg.function([u], [np.cos(k * sum(np.sin(u))) for k in range(70)])
    monkeypatch.setattr(limits, "MOST_NODES", 2000)
    with pytest.raises(sg.UnsupportedError, match=r"sg\.scan"):
        sg.trace(lambda u: [u * k for k in itertools.count()])
    with pytest.raises(sg.UnsupportedError, match=r"jacobian .*vjp.*sparse=True"):
        f.jacobian()
    assert repeated(np.cos, sg.array("u"), 3000).shape == ()


@pytest.mark.parametrize(
    "unroll", [list, lambda u: np.diff(u, 10**9), lambda u: np.split(u, 10**9)]
)
def test_unrolling_is_refused_before_it_starts(unroll):
    with pytest.raises(sg.UnsupportedError, match=r"sg\.scan"):
        unroll(sg.array("u", 10**9))


def test_scans_nest_up_to_a_limit():
    def nested(value, depth):
        step = lambda carry, _: (nested(carry, depth - 1), None)
        return sg.scan(step, value, length=1)[0] if depth else np.sin(value)

    with pytest.raises(sg.UnsupportedError, match="nested more than 32 deep"):
        sg.trace(lambda v: nested(v, 50))
    assert sg.trace(lambda v: nested(v, 32))(0.5) == pytest.approx(np.sin(0.5))
    assert sg.trace(lambda v: nested(v, 6)).grad()(0.5) == pytest.approx(np.cos(0.5))


def test_many_axes_work_up_to_numpys_limit():
    assert sg.trace(lambda a: a * a, a=(1,) * 30).jacobian()(np.ones((1,) * 30)).item() == 2
    A, i, n = sp.IndexedBase("A"), *sp.symbols("i n", integer=True)
    corners = sg.function([A, n], sp.Sum(A[(i - 1,) * 30], (i, 0, n)))
    assert corners(np.full((1,) * 30, 3), 1) == 6
    with pytest.raises(sg.ShapeError, match="80 axes"):
        sg.trace(lambda a: a * a, a=(1,) * 40).jacobian()(np.ones((1,) * 40))


def test_high_derivatives_stay_small_and_right():
    formula = sp.exp(sp.sin(x * y)) / (1 + x**2)
    f = repeated(lambda f: f.grad(x), sg.function([x, y], formula), 12)
    assert len(g.walk(f._definition.program.roots)) < 20_000
    with mpmath.workdps(60):
        exact = mpmath.diff(sp.lambdify(x, formula.subs(y, 2), "mpmath"), 0.25, 12)
    assert f(0.25, 2) == pytest.approx(float(exact), rel=1e-11)


def test_high_derivatives_ignore_what_is_not_selected():
    def formula(v):
        return np.sqrt(np.maximum(v, 0)) + np.where(v > 1, np.log(v), v**4) * sg.stop_gradient(v)

    fourth = repeated(sg.Function.grad, sg.trace(formula), 4)
    assert_allclose(fourth([-2, 4]), [-48, -15 / 16 / 4**3.5 - 6 / 4**3])


def test_huge_exact_numbers_keep_their_meaning():
    ratio = sp.Rational(10**400 + 1, 10**400)
    f = sg.function([x], (x ** (10**100), x ** (10**100 + 1), x * 10**400, x * ratio))
    assert_array_equal(f([-1, -2]), [[1, np.inf], [-1, -np.inf], [-np.inf] * 2, [-1, -2]])
    assert sg.function([x], x ** (10**100)).grad()(-1) == -1e100
    assert sg.function([x], sp.Sum(x, (sp.Symbol("i"), 1, 10**12)))(2) == 2e12


@pytest.mark.parametrize("size", [-1, 10**30, 10**5000], ids=["negative", "large", "huge"])
def test_impossible_sizes_are_refused(size):
    n = sg.array("n", (), int)
    with pytest.raises(sg.ShapeError):
        sg.zeros(size)
    with pytest.raises(sg.Error, match=r"\bn\b"):
        sg.function([n], sg.zeros(n))(size)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_what_does_not_fit_in_memory_is_refused_under_a_cap():
    run("""
        import pytest, resource
        sg.set_num_threads(2)
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        n, v = sg.array("n", (), int), sg.array("v")
        slopes = sg.trace(lambda data: data**2, data="n").jacobian()
        ys = sg.scan(lambda c, _: (np.sin(c), c), v, length=n)[1]
        loop = sg.function([n, v], ys @ ys[::-1]).grad(v)
        for call, text in [
            (lambda: slopes(np.ones(10**6)), "sparse=True"),
            (lambda: slopes(np.ones(25_000)), "sparse=True"),
            (lambda: loop(10**9, 1.0), "intermediate"),
            (lambda: loop(2**47, 1.0), "intermediate"),
            (lambda: sg.function([n], np.sort(np.sin(sg.arange(n)))[0])(10**12), "intermediate"),
            (lambda: sg.function([n], sg.zeros((n, n)))(2**32), "4294967296, 4294967296"),
            (lambda: slopes(range(10**12)), "^data "),
            (lambda: slopes(np.broadcast_to(1.0, 10**12)), "^data "),
        ]:
            with pytest.raises(sg.ShapeError, match=text) as caught:
                call()
            assert isinstance(caught.value, MemoryError)
        assert slopes([3.0]) == [[6]] and loop(1, 0.5) == 1
    """)


@pytest.mark.parametrize(
    "step",
    [
        lambda u: u.at[1:-1].add(0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])),
        lambda u: u[1:] * u[:-1],
    ],
    ids=["linear", "shrinking"],
)
def test_the_gradient_of_many_stencil_steps_grows_linearly(step):
    def nodes(steps):
        slope = sg.trace(lambda u: np.sum(repeated(step, u, steps)), u="n").grad()
        return len(g.walk(simplify(slope._definition.program.roots)))

    assert nodes(50) < 3 * nodes(25)
