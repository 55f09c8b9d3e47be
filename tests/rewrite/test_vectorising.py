"""Work moves out of a scan's steps, and loops run in lockstep, with the same results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from symgrad.compile import closed_program
from symgrad.graph import Op
from symgrad.rewrite.careful import with_care
from symgrad.rewrite.simplify import simplify
from symgrad.rewrite.vectorising import vectorise_scans


def scans_of(f):
    program, _ = with_care(closed_program(f._definition.program), 0)
    roots = vectorise_scans(simplify(program.roots))
    return [node for node in g.walk_steps(roots) if node.op is Op.SCAN]


def test_totals_and_rows_of_dear_functions_are_computed_after_the_loop():
    def step(carry, x):
        h, total = carry
        return (h / 2 + x * x, total + np.log(h)), np.sin(h * x)

    f = sg.trace(lambda xs: sg.scan(step, (1.0, 3.0), xs), xs="n")
    assert not {"log", "sin"} & {n.op for s in scans_of(f) for n in g.walk(s.step.outputs)}
    for n in 0, 1, 37:
        xs, carry, ys = np.linspace(1, 2, n), (1.0, 3.0), []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        last, rows = f(xs)
        assert_allclose([*last, *rows], [*carry, *ys], rtol=1e-13)


@pytest.mark.parametrize("n", [0, 1, 70])
def test_rows_in_lockstep_take_their_own_steps_through_several_loops(n):
    def steps(loop, a):
        x, count = loop(lambda c: c[0] < 50, lambda c: (c[0] + np.log1p(c[0]), c[1] + 1), (a, 0))
        return loop(lambda y: y > 3, lambda y: np.log(y) + 1, x) + count

    def plain(condition, step, carry):
        while condition(carry):
            carry = step(carry)
        return carry

    a = np.geomspace(0.1, 90, n)
    f = sg.trace(lambda a: steps(sg.while_loop, a), a=()).batch("a")
    assert all(s.step.inputs[-1].shape for s in scans_of(f) if s.step.control.exits)
    assert_allclose(f(a), [steps(plain, x) for x in a], rtol=1e-13)


def test_a_while_that_is_watched_for_overflow_runs_once():
    f = sg.trace(
        lambda a: sg.while_loop(lambda x: x < 9, lambda x: x + 1 / (np.exp(x) - a), 1.0), a=()
    )
    assert len(scans_of(f)) == 1
