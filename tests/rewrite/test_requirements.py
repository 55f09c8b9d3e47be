import numpy as np
import pytest

from symgrad import graph as g
from symgrad.backends.interpreter import evaluate
from symgrad.graph import Op
from symgrad.rewrite.requirements import discharge, impose
from symgrad.routines.cholesky import Cholesky

n, m = g.size("n"), g.size("m")
x, at = g.variable(0, g.REAL, [n]), g.variable(1, g.INT, [m])
keep = g.variable(2, g.BOOL, [m])
OUTSIDE = g.Diagnostic("index", "outside")
gathered = g.tabulate([m], lambda i: g.checked_read(x, [g.read(at, [i])], OUTSIDE))


def fails(output, indices, kept=None):
    outputs, checks = discharge([output])
    roots = [*outputs, *(check.failed for check in checks)]
    assert all(node.op is not Op.REQUIRE for node in g.walk_steps(roots))
    assert all(not check.failed.free and not check.failed.shape for check in checks)
    kept = [True] * len(indices) if kept is None else kept
    return any(evaluate(roots[1:], {x: [1.0, 2.0], at: indices, keep: kept}))


def masked(array):
    return g.tabulate([m], lambda i: g.select(g.read(keep, [i]), g.read(array, [i]), 0.0))


def total(array):
    return g.reduce("sum", g.axes(array.shape), g.element(array))


def running_sum(rows, step=lambda row, flag: row):
    carry, row = g.placeholder(g.REAL, ()), g.placeholder(rows.dtype, ())
    flag = g.placeholder(g.BOOL, ())
    following = carry + step(row, flag)
    return g.scan(m, [(carry, g.ZERO)], [(row, rows), (flag, keep)], [following, following])


def test_graph_without_requirements_is_left_alone():
    assert discharge([total(x)]) == ([total(x)], [])


def test_unguarded_requirement_fails_anywhere():
    assert not fails(total(gathered), [0, -2, 1])
    assert fails(total(gathered), [0, 2])
    assert fails(gathered, [-3])
    assert not fails(gathered, [])


def test_lane_that_a_mask_turns_off_is_not_out_of_range():
    for output in (masked(gathered), total(masked(gathered))):
        assert not fails(output, [0, 9], [True, False])
        assert fails(output, [0, 9], [False, True])
    assert fails(total(masked(gathered)) + total(gathered), [0, 9], [True, False])


def test_failure_follows_a_read_at_another_position():
    backwards = g.tabulate([m], lambda i: g.read(gathered, [m - 1 - i]))
    assert not fails(masked(backwards), [9, 0], [True, False])
    assert fails(masked(backwards), [0, 9], [True, False])


def test_untaken_branch_and_unchosen_item_do_not_fail():
    first = g.read(keep, [0])
    for output in (
        g.select(first, total(gathered), 0.0),
        g.choose(g.to_int(first), [g.ZERO, total(gathered)]),
    ):
        assert not fails(output, [9], [False])
        assert fails(output, [9], [True])


def test_condition_of_a_select_is_always_used():
    assert fails(g.select(total(gathered) > 0, 1.0, 2.0), [9])


def test_guard_that_keeps_a_read_in_range_leaves_no_check():
    def next_one(i):
        return g.checked_read(x, [i + 1], OUTSIDE)

    selected = g.tabulate([n], lambda i: g.select(i < n - 1, next_one(i), 0.0))
    joined = g.tabulate([n], lambda i: (i < n - 1) & (next_one(i) > 0))
    assert not fails(selected, [])
    assert not fails(joined, [])
    assert fails(g.tabulate([n], next_one), [])


def test_requirement_inside_a_step_fails_at_any_step():
    last, _ = running_sum(at, lambda row, _: g.checked_read(x, [row], OUTSIDE))
    assert not fails(last, [0, 1])
    assert fails(last, [0, 9, 1])


def test_requirement_may_depend_on_a_carry():
    position, value = g.placeholder(g.INT, ()), g.placeholder(g.REAL, ())
    outputs = [position + 1, value + g.checked_read(x, [position], OUTSIDE)]
    _, last = g.scan(m, [(position, g.integer(0)), (value, g.ZERO)], [], outputs)
    assert not fails(last, [0, 0])
    assert fails(last, [0, 0, 0])


@pytest.mark.parametrize(
    "last",
    [
        running_sum(gathered, lambda row, flag: g.select(flag, row, 0.0))[0],
        running_sum(at, lambda row, flag: g.select(flag, g.checked_read(x, [row], OUTSIDE), 0.0))[
            0
        ],
    ],
)
def test_select_inside_a_step_turns_a_failure_off(last):
    assert not fails(last, [0, 9], [True, False])
    assert fails(last, [9, 0], [True, False])


def test_failure_spoils_the_later_steps_of_a_scan():
    sums = masked(running_sum(gathered)[1])
    assert not fails(sums, [0, 9], [True, False])
    assert fails(sums, [9, 0], [False, True])


def test_failure_spoils_one_point_of_a_batched_call():
    matrices = g.tabulate([m, 1, 1], lambda i, *_: g.read(gathered, [i]))
    [factors] = g.call(Cholesky(), [matrices], (m,))
    roots = masked(g.tabulate([m], lambda i: g.read(factors, [i, 0, 0])))
    assert not fails(roots, [0, 9], [True, False])
    assert fails(roots, [0, 9], [False, True])


def test_imposed_checks_come_back():
    outputs, checks = discharge([total(gathered)])
    assert discharge(impose(checks, outputs)) == (outputs, checks)
    assert np.isclose(evaluate(outputs, {x: [1.0, 2.0], at: [1, -1]})[0], 4)
