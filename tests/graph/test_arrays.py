"""Equal formulas are one node, and substitution and batching keep their meaning."""

import subprocess
import sys

import numpy as np
import pytest

from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from tests.graphs import GRAPHS, PICKS, N, X, values_for


def test_sums_that_differ_in_their_index_alone_are_one_node():
    sums = [g.reduce("sum", [i], g.read(X, [i])) for i in (g.index(0, N), g.index(7, N))]
    assert sums[0] is sums[1]


def test_substitution_does_not_capture():
    i, j = g.axes([N, N])
    inner = g.reduce("sum", [j], g.read(X, [j]) * g.to_real(i))
    [found] = evaluate([g.build([N, N], g.substitute(inner, {i: j}))], {X: [1.0, 2.0, 4.0]})
    np.testing.assert_array_equal(found, [[0, 7, 14]] * 3)


def test_constants_are_told_apart_by_their_bits():
    assert g.real(0.0) is not g.real(-0.0)
    assert g.real(float("nan")) is g.real(float("nan"))


def test_a_huge_count_of_equal_terms_does_not_wrap_around():
    [found] = evaluate([g.reduce("sum", g.axes([N, N]), g.ONE)], {}, {"n": 2**32})
    assert found == 2.0**64


def test_zero_times_a_value_is_not_folded():
    [found] = evaluate([g.ZERO * g.read(X, [0])], {X: [np.inf]})
    assert np.isnan(found)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_batch_is_a_loop_over_rows(name):
    output, given = GRAPHS[name](), values_for(6)
    rows = g.variable("rows", g.REAL, [g.size("b"), N])
    data = np.random.default_rng(1).uniform(0.5, 1.5, (3, 6))
    [found] = evaluate(g.batch([output], {X: rows}, g.size("b")), {rows: data, PICKS: given[PICKS]})
    expected = [evaluate([output], given | {X: row})[0] for row in data]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_formula_gives_the_same_kernel_in_every_process():
    script = """if True:
        import hashlib, sys
        from symgrad import graph as g
        from symgrad.compile import llvm_for, loops_for, host
        from tests.graphs import GRAPHS, INPUTS, with_derivatives
        for name in sorted(GRAPHS, reverse=sys.argv[1] == "2"):
            program = g.Program(INPUTS, tuple(with_derivatives(GRAPHS[name]())))
            text = str(llvm_for(program, loops_for(program, host(False)), 2, False).module)
            print(name, hashlib.sha256(text.encode()).hexdigest())
    """
    runs = [
        subprocess.run([sys.executable, "-c", script, order], capture_output=True, check=True)
        for order in "12"
    ]
    first, second = (sorted(run.stdout.splitlines()) for run in runs)
    assert len(first) == len(GRAPHS)
    assert first == second
