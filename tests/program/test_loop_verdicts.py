"""`check` of loops that the data end."""

import numpy as np
import pytest

import symgrad as sg
from symgrad.compile import FORMULA_PASSES
from symgrad.derive.convergence import with_limits
from symgrad.program.arguments import DOUBLE
from symgrad.program.calling import Caller
from symgrad.program.checking.loops import TooManyStepsError, bounded
from tests.derive import test_convergence, test_while
from tests.loops import traced


def root(a, tolerance=1e-12):
    return sg.while_loop(lambda x: abs(x * x - a) > tolerance, lambda x: (x + a / x) / 2, 1.0)


@pytest.mark.parametrize("code", [test_while.ragged, test_while.nested])
def test_a_while_agrees_but_is_not_proved(code):
    report = traced(code, 3).grad().check(at=(test_while.POINT,))
    assert report.ok and not report.proved and report.max_error < 1e-13


def by_holding(is_far, step, start):
    return sg.scan(lambda x, _: (np.where(is_far(x), step(x), x), None), start, length=20)[0]


@pytest.mark.parametrize("loop", [sg.while_loop, by_holding])
def test_a_loop_that_starts_at_its_answer_is_judged_by_its_limit(loop):
    slope = sg.trace(lambda e: test_convergence.newton(loop, e)).grad()
    assert slope.check(at=0.0, against=lambda e: np.sin(1) + 0 * e).ok
    assert "Wrong" in str(slope.check(at=0.0, against=0))


def test_a_formula_is_allowed_the_tolerance_of_the_loop_and_no_more():
    slope = sg.trace(lambda a: root(a, 1e-5) ** 3).grad()
    assert slope.check(against=lambda a: 1.5 * np.sqrt(a)).ok
    assert "your formula" in str(slope.check(against=lambda a: 1.501 * np.sqrt(a)))


def test_a_kernel_that_lacks_the_limit_is_wrong(monkeypatch):
    passes = [own for own in FORMULA_PASSES if own.run is not with_limits]
    monkeypatch.setattr("symgrad.compile.FORMULA_PASSES", passes)
    assert "Wrong" in str(sg.trace(lambda a: root(a)).grad().check(at=1.0))


def test_steps_are_counted_as_floating_point_counts_them():
    step = lambda p: lambda c: (c[0] * p, c[1] + 0.1)
    f = sg.trace(lambda p: sg.while_loop(lambda c: c[1] < 1, step(p), (1.0, 0.0))[0])
    assert f.grad().check(against=lambda p: 11 * p**10).ok


def test_a_loop_that_never_ends_does_not_hang_the_check():
    slope = sg.trace(lambda a: root(a)).grad()
    assert "too many steps" in str(slope.check(at=-2.0))
    guarded = sg.trace(lambda a: np.where(a > 0, root(a), a * a)).grad()
    assert guarded.check(at=-2.0, against=lambda a: 2 * a).ok


def test_the_kernel_is_not_run_where_its_loop_would_not_end():
    f = sg.trace(lambda a: root(a))._definition
    run = bounded(f, Caller(f).run)
    assert run([4.0], DOUBLE)[0] == pytest.approx(2)
    with pytest.raises(TooManyStepsError):
        run([-2.0], DOUBLE)


def test_a_black_box_is_not_called_where_its_result_is_left_out():
    def log(x):
        assert x > 0
        return np.log(x)

    box = sg.custom("()->()", log, vjp=lambda x, ct: ct / x)
    slope = sg.trace(lambda x: np.where(x > 0, box(x), x * x)).grad()
    assert slope.check(against=lambda x: np.where(x > 0, 1 / x, 2 * x)).ok
    assert "Wrong" in str(slope.check(against=lambda x: np.where(x > 0, 1 / x, x)))


def test_a_kink_in_front_of_a_loop_is_passed_over():
    slope = sg.trace(lambda a: np.where(a > 1, root(a), a)).grad()
    report = slope.check(at=1.0, against=lambda a: np.where(a >= 1, 0.5 / np.sqrt(a), 1))
    assert "Could not be checked" in str(report)
