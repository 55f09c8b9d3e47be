"""Loops that the data end, and loops that the compiler rewrites, as they are shown."""

import itertools

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg
from tests.derive import test_convergence, test_while
from tests.loops import traced
from tests.rewrite import test_changes
from tests.show.test_formula import WORDS, read_aloud

POINT = test_while.POINT
# Any number of steps that is beyond those taken will do for infinity.
LOOP_WORDS = WORDS | {"count": itertools.count, "inf": 25, "n": 3, "batch": 3}


def assert_reads_as_it_runs(f, *args):
    assert_allclose(read_aloud(f, args, LOOP_WORDS), np.ravel(f(*args)), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("code", [*test_while.CODES, test_changes.triangle])
def test_the_text_of_a_while_and_its_derivatives_computes_what_the_kernel_does(code):
    f = traced(code, "n")
    assert_reads_as_it_runs(f, POINT)
    assert_reads_as_it_runs(f.grad(), POINT)
    assert_reads_as_it_runs(f.jvp(), POINT, POINT[::-1])


def test_that_holds_for_second_derivatives_batches_and_packs():
    f = traced(test_while.growth, "n")
    assert_reads_as_it_runs(f.grad().vjp(), POINT, POINT[::-1])
    assert_reads_as_it_runs(f.grad().vjp(), 20 * POINT, POINT)
    assert_reads_as_it_runs(f.batch("v").vjp(), np.outer([1, 2, 20], POINT), POINT)


def root(a):
    return sg.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, 1.0)


def test_a_while_is_a_recurrence_with_its_stopping_condition():
    assert str(sg.trace(root).formula()).splitlines() == [
        "f = s[N]",
        "where s[0] = 1",
        "      s[t + 1] = (a/s[t] + s[t])/2",
        "      N = next(i for i in count() if abs(s[i]**2 - a) <= 1e-12)",
    ]
    assert r"\min_{i=0" in sg.trace(root).formula().latex()


@pytest.mark.parametrize("loop", [test_convergence.by_while, test_convergence.by_holding])
def test_the_derivative_of_a_limit_is_short_and_says_what_it_is(loop):
    f = sg.trace(lambda e: test_convergence.newton(loop, e))
    for own in f.grad(), f.batch("e").vjp(), f.grad().batch("e"), f.pack(e=()).grad():
        text = str(own.formula())
        assert text.count("\n") < 20 and "converged" in text and "nan" not in text
    assert "converged" not in str(f.formula())


def test_a_name_after_a_limit_is_still_a_target():
    f = sg.trace(lambda a: np.sin(sg.name(root(a), "r")) * a)
    assert_reads_as_it_runs(f.grad("r"), 2.0)
    assert_reads_as_it_runs(f.grad("a", via="r"), 2.0)


def test_sympy_gets_no_while_but_can_carry_one():
    f, a = sg.trace(root), sp.Symbol("a")
    for own in f, f.grad(), f.batch("a"):
        with pytest.raises(sg.UnsupportedError, match=r"while_loop.*formula\(\)"):
            own.to_sympy(**{"batch": 2} if "batch" in repr(own) else {})
    assert_allclose(sg.function([a], f(a**2 + 1)).value_and_grad()(2.0), (5**0.5, 2 / 5**0.5))


def test_a_short_scan_that_stops_early_converts_and_keeps_its_limit_inside_sympy():
    step = lambda a: lambda x, _: (np.where(abs(x * x - a) < 1e-12, x, (x + a / x) / 2), None)
    f, a = sg.trace(lambda a: sg.scan(step(a), 1.0, length=2)[0]), sp.Symbol("a")
    slope = f.grad().to_sympy()
    assert_allclose(float(slope.subs(*slope.free_symbols, 3)), f.grad()(3.0))
    assert_allclose(sg.function([a], f(a)).grad()(1.0), 0.5)


@pytest.mark.parametrize("code", [test_changes.recurrence, test_changes.table])
def test_writes_in_place_are_shown_as_they_were_written(code):
    slope = traced(code, "n").grad()
    assert "floor" not in str(slope.formula()) and "rounded" not in str(slope.formula())
    entries = slope.to_sympy(n=2)
    values = {entry: POINT[entry.indices] for entry in entries.atoms(sp.Indexed)}
    assert_allclose(np.array(entries.xreplace(values), float).ravel(), slope(POINT[:2]))


def test_a_while_is_drawn_with_the_gradient_that_the_function_has():
    pytest.importorskip("graphviz")
    f = sg.trace(lambda a: 4 * sg.name(root(a), "r"))
    assert "r = while" in f.draw().source
    assert "∂ 2" in f.draw(1.0).source
    assert r"\n2" in f.grad().draw(1.0).source


def test_a_loop_with_a_limit_is_one_edge():
    f = sg.trace(lambda a: root(a) + np.sin(a))
    edges = {key: slope for key, slope in f.grad(by_edge=True)(1.0).items() if key != "-a"}
    assert edges == pytest.approx({"scan": 0.5, "sin(a)": np.cos(1)})
