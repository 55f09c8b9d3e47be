"""Small programs stay small on their way to a kernel. Sizes are counted, and no clock is read."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import symgrad as sg
from symgrad import compile as passes
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.base import limits
from symgrad.frontend.solvers.integrals import PiecewiseIntegral
from symgrad.graph import Op
from symgrad.lower import fusion
from symgrad.lower import loops as ir
from symgrad.lower.schedule import without_tables
from symgrad.rewrite.careful import with_care
from symgrad.rewrite.solvers import write_out_solves


def program_of(f):
    return passes.closed_program(f._definition.program)


def loops_of(f):
    return passes.loops_for(without_tables(program_of(f))[0], passes.host(False))


def operations(f):
    nests = [s for s in ir.each(loops_of(f).body) if isinstance(s, ir.Nest)]
    return len(g.walk([store.value for nest in nests for store in nest.stores]))


def written(x):
    return functools.reduce(lambda y, _: (0.9 * y + 0.1) * x, range(40), x)


def test_a_long_formula_is_not_copied_for_each_place_on_short_axes():
    x = sg.array("x", (4, 4, 4, 3))
    f = sg.function([x], written(x))
    assert operations(f) < 300
    given = np.linspace(0, 1, 192).reshape(4, 4, 4, 3)
    assert_allclose(f(given), written(given), 1e-13)


def test_nor_for_each_entry_of_a_gradient_if_some_are_read_alone():
    def code(x):
        return np.sum(written(x)) + sum(x[k] ** 2 for k in range(0, 60, 3))

    x, given = sg.array("x", 60), np.linspace(0, 0.9, 60)
    f = sg.function([x], code(x)).grad()
    assert operations(f) < 1000
    assert_allclose(f(given), [code(given + 1e-30j * e).imag / 1e-30 for e in np.eye(60)], 1e-12)


def test_short_axes_beside_samples_are_still_written_out():
    x = sg.array("x", ("n", 4, 4, 4))
    nests = [
        s for s in ir.each(loops_of(sg.function([x], written(x))).body) if isinstance(s, ir.Nest)
    ]
    assert max(len(nest.loops) for nest in nests) == 1


def test_fusion_looks_at_each_computation_a_few_times(monkeypatch):
    legal, looks = fusion._Clustering._legal, []
    monkeypatch.setattr(fusion._Clustering, "_legal", lambda *a: looks.append(0) or legal(*a))
    p, t = sg.array("p", 20), sg.array("t", 96)
    terms = [np.exp(p[k] * t) for k in range(20)]
    mixture = sum(term / np.sum(term) for term in terms)
    loops_of(sg.function([p, t], sum(np.sum(term * np.log(mixture)) for term in terms)).grad(p))
    assert len(looks) < 600


def calls_of(f):
    return [node for node in g.walk_steps(program_of(f).roots) if node.op is Op.CALL]


@pytest.mark.parametrize(
    "density",
    [
        lambda z: stats.binom.pmf(3, 8, special.expit(z)),
        lambda z: stats.poisson.pmf(2, np.exp(np.tanh(z))),
    ],
)
def test_a_distribution_in_an_integrand_has_no_jumps_to_search_for(density):
    def mixed(a):
        return integrate.quad(lambda u: density(a + u) * stats.norm.pdf(u), -np.inf, np.inf)[0]

    routines = [type(call.site.routine) for call in calls_of(sg.trace(mixed, a=()))]
    assert routines and PiecewiseIntegral not in routines


def test_integrals_of_one_formula_share_their_loops():
    def parts(a):
        area = lambda low, high: integrate.quad(lambda t: np.exp(-a * t * t), low, high)[0]
        return area(0, 1 / a) + 2 * area(1 / a, 2 / a) + 3 * area(2 / a, area(0, 1 / a) + a)

    def whiles(f):
        nodes = g.walk_steps(write_out_solves(program_of(f).roots))
        return sum(node.op is Op.SCAN and node.step.carries > 12 for node in nodes)

    f = sg.trace(parts, a=())
    assert whiles(f) == 2
    assert f(0.7) == pytest.approx(parts(0.7), 1e-9)


def test_an_infinite_limit_with_a_scale_needs_no_careful_kernel():
    def area(s):
        return integrate.quad(lambda t: np.exp(-s * t), s, s * np.inf)[0]

    program = sg.trace(area, s=()).grad()._definition.program
    assert interpreter.run(program, [1.0])[0] == pytest.approx(-3 / np.e)


def test_nor_does_a_pole_under_a_root_that_is_not_selected():
    f = sg.trace(lambda x: np.where(x * x > 1e-10, np.sqrt(3 / (2 * x**2)), 1.0), x=())
    program, doubts = with_care(program_of(f), 0)
    doubt = g.Program(program.inputs, (program.checks[doubts.check].failed,))
    assert [bool(interpreter.run(doubt, [x])[0]) for x in (0.0, 1e-200)] == [False, True]


def test_a_kernel_that_would_take_minutes_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_KERNEL", 1000)
    x = sg.array("x", "n")
    assert loops_of(sg.function([x], written(x)))
    shifted = functools.reduce(lambda y, _: np.sin(y - np.mean(y)), range(12), x)
    for formula in functools.reduce(lambda y, _: written(y), range(5), x), shifted:
        with pytest.raises(sg.UnsupportedError, match=r"would take minutes.*1,000.*sg\.scan"):
            sg.function([x], formula)(np.ones(3))


def test_a_doubted_result_is_refused_if_its_careful_kernel_is_too_large(monkeypatch):
    slope = sg.trace(lambda x: np.sum(1.25 * x * np.log(x)), x="n").hessian()
    assert_allclose(slope([2.0]), [[0.625]])
    monkeypatch.setattr(limits, "LARGEST_KERNEL", 1)
    for _ in range(2):
        with pytest.raises(sg.UnsupportedError, match="ends of the range"):
            slope([1e200])
    assert_allclose(slope([1.0]), [[1.25]])
